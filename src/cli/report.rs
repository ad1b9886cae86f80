//! The results, errors and warnings of a command, and their JSON form.

use std::io;
use std::process::ExitCode;

use agent_session_bridge::{Error, ErrorCode, ListError};
use serde::Serialize;

use super::console::{CliResult, Console};

/// The limit for text output. JSON output has every warning.
const MAX_PRINTED_WARNINGS: usize = 5;

/// An error or a warning in JSON output.
#[derive(Serialize)]
pub struct Diagnostic {
    /// The path or operation ID to which it applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(rename = "error")]
    pub message: String,
    pub code: ErrorCode,
    pub hint: String,
}

impl Diagnostic {
    pub fn new(source: impl Into<String>, error: Error) -> Self {
        Self { source: Some(source.into()), ..error.into() }
    }
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        Self { source: None, message: error.to_string(), code: error.code, hint: error.hint }
    }
}

impl From<ListError> for Diagnostic {
    fn from(list_error: ListError) -> Self {
        Self::new(list_error.path.to_string_lossy(), list_error.error)
    }
}

/// The output of a command that has several results.
pub struct CommandReport<T> {
    command: &'static str,
    is_apply: bool,
    pub results: Vec<T>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Serialize)]
struct ReportJson<'a, T> {
    command: &'static str,
    apply: bool,
    count: usize,
    results: &'a [T],
    errors: &'a [Diagnostic],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [Diagnostic],
}

impl<T: Serialize> CommandReport<T> {
    pub fn new(command: &'static str, is_apply: bool) -> Self {
        Self { command, is_apply, results: Vec::new(), errors: Vec::new(), warnings: Vec::new() }
    }

    /// Adds `error` if the report has neither results nor errors.
    pub fn fail_if_empty(&mut self, error: Error) {
        if self.results.is_empty() && self.errors.is_empty() {
            self.errors.push(error.into());
        }
    }

    /// Prints the report as JSON, or else the results through `print_text`, followed by the warnings and the errors.
    pub fn print(
        &self,
        console: &mut Console,
        print_text: impl FnOnce(&mut Console, &[T]) -> io::Result<()>,
    ) -> CliResult {
        if console.is_json {
            console.print_json(&ReportJson {
                command: self.command,
                apply: self.is_apply,
                count: self.results.len(),
                results: &self.results,
                errors: &self.errors,
                warnings: &self.warnings,
            })?;
        } else {
            if !self.results.is_empty() || self.errors.is_empty() {
                print_text(console, &self.results)?;
            }
            self.print_diagnostics(console);
        }
        Ok(if self.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn print_diagnostics(&self, console: &mut Console) {
        for warning in self.warnings.iter().take(MAX_PRINTED_WARNINGS) {
            console.print_warning(&warning.message);
        }
        let omitted_count = self.warnings.len().saturating_sub(MAX_PRINTED_WARNINGS);
        if omitted_count > 0 {
            console.print_warning(&format!("and {omitted_count} more; --json lists them all"));
        }
        for error in &self.errors {
            console.print_error(error);
        }
    }
}
