//! Standard output and standard error: JSON, styled text, and the exit code.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use agent_session_bridge::Error;
use agent_session_bridge::export::escape_control_chars;
use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use serde::Serialize;

use super::report::Diagnostic;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const PLAIN: Style = Style::new();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();
pub const SUCCESS: Style = AnsiColor::Green.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const ERROR: Style = AnsiColor::Red.on_default().bold();

const OUTPUT_BUFFER_SIZE: usize = 64 << 10;

/// An error that ends a command.
pub enum CliError {
    Command(Error),
    /// Writing the output or reading the terminal failed.
    Console(io::Error),
}

impl From<Error> for CliError {
    fn from(error: Error) -> Self {
        Self::Command(error)
    }
}

impl From<io::Error> for CliError {
    fn from(error: io::Error) -> Self {
        Self::Console(error)
    }
}

/// The exit code of a command that has printed its output, or an error that is not printed yet.
pub type CliResult = Result<ExitCode, CliError>;

#[derive(Clone, Copy)]
pub enum OutputMode {
    Json,
    Text,
    /// Text if stdout is a terminal, else JSON.
    Auto,
}

pub struct Console {
    stdout: BufWriter<Stdout>,
    pub is_json: bool,
    pub has_color: bool,
    home_directory: PathBuf,
}

impl Write for Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stdout.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}

impl Console {
    pub fn new(mode: OutputMode) -> Self {
        let is_json = match mode {
            OutputMode::Json => true,
            OutputMode::Text => false,
            OutputMode::Auto => !io::stdout().is_terminal(),
        };
        // Creating the stream also enables escape sequences in a Windows console.
        let has_color = !is_json && AutoStream::auto(io::stdout()).current_choice() == ColorChoice::AlwaysAnsi;
        let stdout = BufWriter::with_capacity(OUTPUT_BUFFER_SIZE, io::stdout());
        Self { stdout, is_json, has_color, home_directory: PathBuf::new() }
    }

    /// Sets the directory that [`Self::format_path`] abbreviates.
    pub fn set_home_directory(&mut self, directory: &Path) {
        self.home_directory = directory.to_owned();
    }

    pub fn is_interactive(&self) -> bool {
        !self.is_json && io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal()
    }

    /// `None` if stdout is not a terminal.
    pub fn get_terminal_width(&self) -> Option<usize> {
        dialoguer::console::Term::stdout().size_checked().map(|(_, column_count)| column_count.into())
    }

    /// Escapes the control characters of `text`, and applies `style` if colour is enabled.
    pub fn style_text(&self, style: Style, text: &str) -> String {
        let escaped = escape_control_chars(text);
        if self.has_color { format!("{style}{escaped}{style:#}") } else { escaped }
    }

    /// `path` with `~` for the home directory.
    pub fn format_path(&self, path: impl AsRef<Path>) -> String {
        let path = path.as_ref();
        match path.strip_prefix(&self.home_directory) {
            Ok(relative) if relative.is_empty() => "~".into(),
            Ok(relative) if self.home_directory.parent().is_some() => {
                Path::new("~").join(relative).display().to_string()
            }
            _ => path.display().to_string(),
        }
    }

    pub fn print_json(&mut self, value: &impl Serialize) -> io::Result<()> {
        if self.stdout.get_ref().is_terminal() {
            self.stdout.write_all(&escape_json_for_stdout(serde_json::to_vec_pretty(value)?))?;
        } else {
            serde_json::to_writer_pretty(&mut self.stdout, value)?;
        }
        writeln!(self)
    }

    /// Prints a labelled line on stderr. A write error is ignored, since there is no other stream to report it on.
    pub fn print_diagnostic(&mut self, style: Style, label: &str, message: &str) {
        let _ = self.flush();
        let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", escape_control_chars(message));
    }

    pub fn print_warning(&mut self, message: &str) {
        self.print_diagnostic(WARNING, "warning", message);
    }

    pub fn print_hint(&mut self, hint: &str) {
        self.print_diagnostic(ACCENT, "hint", hint);
    }

    pub fn print_error(&mut self, error: &Diagnostic) {
        let message = match &error.source {
            Some(source) if !error.message.contains(source) => format!("{source}: {}", error.message),
            _ => error.message.clone(),
        };
        self.print_diagnostic(ERROR, "error", &message);
        self.print_hint(&error.hint);
    }

    /// Prints the error in `result`, if any, flushes stdout, and returns the exit code of the process.
    pub fn finish(mut self, result: CliResult) -> ExitCode {
        match self.flush_result(result) {
            Ok(exit_code) => exit_code,
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
            Err(error) => {
                self.print_diagnostic(ERROR, "error", &format!("cannot write the output: {error}"));
                ExitCode::FAILURE
            }
        }
    }

    fn flush_result(&mut self, result: CliResult) -> io::Result<ExitCode> {
        let exit_code = match result {
            Ok(exit_code) => exit_code,
            Err(CliError::Console(error)) => return Err(error),
            Err(CliError::Command(error)) => {
                let diagnostic = Diagnostic::from(error);
                if self.is_json {
                    self.print_json(&diagnostic)?;
                } else {
                    self.print_error(&diagnostic);
                }
                ExitCode::FAILURE
            }
        };
        self.flush()?;
        Ok(exit_code)
    }
}

/// If stdout is a terminal, escapes the control characters that JSON allows in a string.
pub fn escape_json_for_stdout(json: Vec<u8>) -> Vec<u8> {
    if !io::stdout().is_terminal() {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for character in String::from_utf8_lossy(&json).chars() {
        if is_unescaped_control(character) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped.into_bytes()
}

/// DEL, the C1 controls, the line and paragraph separators, and the bidirectional controls.
fn is_unescaped_control(character: char) -> bool {
    matches!(
        character,
        '\u{7f}'..='\u{9f}' | '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    )
}
