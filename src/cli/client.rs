//! The command that resumes a session: formatted for the user's shell, or executed without a shell.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use agent_session_bridge::convert::Conversion;
use agent_session_bridge::{Error, ErrorCode, Result};
use serde::Serialize;

use super::console::{CliResult, Console};

/// PowerShell also treats the typographic single quotes as string delimiters.
const POWERSHELL_QUOTES: [char; 5] = ['\'', '‘', '’', '‚', '‛'];

#[derive(Debug, Clone, Copy, PartialEq)]
enum ShellSyntax {
    Posix,
    PowerShell,
    Cmd,
}

impl ShellSyntax {
    /// On Windows, Git Bash sets `MSYSTEM`, and of the other shells only cmd.exe sets `PROMPT`.
    fn from_environment() -> Self {
        if std::env::var("SHELL").is_ok_and(|shell| shell.ends_with("pwsh")) {
            Self::PowerShell
        } else if !cfg!(windows) || std::env::var_os("MSYSTEM").is_some() {
            Self::Posix
        } else if std::env::var_os("PROMPT").is_some() {
            Self::Cmd
        } else {
            Self::PowerShell
        }
    }

    fn quote_argument(self, argument: &str) -> String {
        let is_literal = !argument.is_empty()
            && argument.chars().all(|character| character.is_ascii_alphanumeric() || "-_./:\\".contains(character));
        match self {
            Self::Posix => shlex::try_quote(argument).unwrap_or_default().into_owned(),
            _ if is_literal => argument.to_owned(),
            Self::PowerShell => quote_powershell_string(argument),
            Self::Cmd => format!("\"{}\"", argument.replace('%', "\"^%\"")),
        }
    }

    fn format_command(self, cwd: &str, variables: &BTreeMap<String, String>, arguments: &[String]) -> String {
        let cwd = self.quote_argument(cwd);
        let mut command = match self {
            Self::Posix => format!("cd {cwd} && "),
            Self::PowerShell => format!("Set-Location -LiteralPath {cwd}; "),
            Self::Cmd => format!("pushd {cwd} && "),
        };
        for (name, value) in variables {
            command += &match self {
                Self::Posix => format!("{name}={} ", self.quote_argument(value)),
                Self::PowerShell => format!("$env:{name} = {}; ", quote_powershell_string(value)),
                Self::Cmd => format!("set {} && ", self.quote_argument(&format!("{name}={value}"))),
            };
        }
        let quoted_arguments: Vec<String> = arguments.iter().map(|argument| self.quote_argument(argument)).collect();
        command + &quoted_arguments.join(" ")
    }
}

fn quote_powershell_string(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if POWERSHELL_QUOTES.contains(&character) {
            escaped.push(character);
        }
        escaped.push(character);
    }
    format!("'{escaped}'")
}

/// The command that starts a client on a session, and its keys in JSON output.
#[derive(Serialize)]
pub struct ClientCommand {
    pub cwd: String,
    /// The program and its arguments; empty if no command opens the session.
    #[serde(rename = "resume")]
    pub arguments: Vec<String>,
    #[serde(rename = "resume_env", skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
}

impl From<&Conversion> for ClientCommand {
    fn from(conversion: &Conversion) -> Self {
        Self {
            cwd: conversion.manifest.target.cwd.clone(),
            arguments: conversion.resume.clone(),
            variables: conversion.resume_env.iter().cloned().collect(),
        }
    }
}

impl ClientCommand {
    /// The shell command that changes to the working directory and starts the client; `None` if there is no command.
    pub fn format_for_shell(&self) -> Option<String> {
        if self.arguments.is_empty() {
            return None;
        }
        Some(ShellSyntax::from_environment().format_command(&self.cwd, &self.variables, &self.arguments))
    }

    /// Fails if the program is not on the `PATH`. `alternative` is another next step, for the hint.
    pub fn check_installed(&self, alternative: &str) -> Result<()> {
        if let Some(program) = self.arguments.first()
            && which::which_global(program).is_err()
        {
            let hint = format!("install the client or add it to PATH; {alternative}");
            return Err(Error::new(ErrorCode::NotFound, format!("`{program}` is not on the PATH")).hint(hint));
        }
        Ok(())
    }

    /// Starts the client in the working directory. On Unix it replaces this process.
    pub fn start_client(&self, console: &mut Console) -> CliResult {
        let Some((program, arguments)) = self.arguments.split_first() else { return Ok(ExitCode::SUCCESS) };
        console.flush()?;
        let mut command = Command::new(resolve_program(program));
        command.args(arguments).current_dir(&self.cwd).envs(&self.variables);
        #[cfg(unix)]
        let error = std::os::unix::process::CommandExt::exec(command.env("PWD", &self.cwd));
        #[cfg(not(unix))]
        let error = match command.status() {
            Ok(status) => return Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
            Err(error) => error,
        };
        // The report is already on stdout, and a second JSON object would make that output invalid.
        console.is_json = false;
        let resume_command = self.format_for_shell().unwrap_or_default();
        let hint = format!("the session is stored; add `{program}` to PATH and run: {resume_command}");
        Err(Error::new(ErrorCode::NotFound, format!("cannot start `{program}`: {error}")).hint(hint).into())
    }
}

/// `argument` as one word of the user's shell.
pub fn quote_argument(argument: &str) -> String {
    ShellSyntax::from_environment().quote_argument(argument)
}

/// On Windows, npm installs a client as a `.cmd` file, and `Command` does not apply `PATHEXT`. Elsewhere `exec`
/// searches `PATH` itself.
fn resolve_program(program: &str) -> PathBuf {
    // A relative match would change its meaning in the client's working directory.
    if cfg!(windows)
        && let Ok(mut candidates) = which::which_all_global(program)
        && let Some(path) = candidates.find(|path| path.is_absolute())
    {
        return path;
    }
    program.into()
}

#[cfg(test)]
mod tests {
    use super::ShellSyntax;

    fn format_command(syntax: ShellSyntax, cwd: &str) -> String {
        let arguments = ["codex", "resume", "1-a"].map(String::from);
        syntax.format_command(cwd, &[("CODEX_HOME".into(), "h".into())].into(), &arguments)
    }

    #[test]
    fn the_working_directory_is_quoted_for_each_shell() {
        assert_eq!(format_command(ShellSyntax::Posix, "/a b/$(x)"), "cd '/a b/$(x)' && CODEX_HOME=h codex resume 1-a");
        assert_eq!(
            format_command(ShellSyntax::PowerShell, r"C:\it's ‘[x]’ $y"),
            r"Set-Location -LiteralPath 'C:\it''s ‘‘[x]’’ $y'; $env:CODEX_HOME = 'h'; codex resume 1-a"
        );
        assert_eq!(
            format_command(ShellSyntax::Cmd, r"D:\a&b %x%"),
            r#"pushd "D:\a&b "^%"x"^%"" && set "CODEX_HOME=h" && codex resume 1-a"#
        );
    }
}
