//! Continuing a session in another agent: the preview, one question, the conversion, and the client.

use std::io::Write;
use std::process::ExitCode;

use agent_session_bridge::catalog::SessionList;
use agent_session_bridge::convert::{Conversion, ConversionStatus, DEFAULT_HANDOFF_TOKENS, Options, UpdateOptions};
use agent_session_bridge::{Agent, Env, ErrorCode, Result, Session, Transaction};

use super::{ResumeMode, suggest_relocation};
use crate::cli::client::{self, ClientCommand};
use crate::cli::console::{CliError, CliResult, Console};
use crate::cli::convert::{self, ConversionResults};
use crate::cli::{prompts, recovery};

pub struct AgentSwitch<'a> {
    session: &'a Session,
    pub options: Options,
    mode: ResumeMode,
}

impl<'a> AgentSwitch<'a> {
    pub fn new(session: &'a Session, to: &'static Agent, mode: ResumeMode) -> Self {
        let options = Options {
            handoff_tokens: Some(DEFAULT_HANDOFF_TOKENS),
            update: Some(UpdateOptions::default()),
            ..Options::new(to)
        };
        Self { session, options, mode }
    }

    /// Creates a new copy instead of updating a linked session.
    pub fn select_new_copy(&mut self) {
        self.options.update = None;
        self.options.again = true;
    }

    pub fn run(mut self, env: &Env, console: &mut Console) -> CliResult {
        // The preview also precedes `--apply`, so that nothing is written for a client that cannot be started.
        let mut preview = self.convert_session(env, None, console)?;
        let mut needs_confirmation = !self.mode.is_apply;
        let mut is_fallback_copy = false;
        if console.is_interactive()
            && let Some(error) = preview.errors.iter().find(|error| is_open_error(error.code))
        {
            let label = self.options.to.label;
            console.print_warning(&format!("the linked session in {label} cannot be updated: {}", error.message));
            console.print_hint("to update it, answer no, close it in its client, and run this again");
            self.select_new_copy();
            preview = self.convert_session(env, None, console)?;
            needs_confirmation = true;
            is_fallback_copy = true;
        }
        let Some(conversion) = preview.conversions.first() else { return Ok(self.print_report(preview, console)?.0) };
        if needs_confirmation && !console.is_interactive() {
            return self.print_preview_only(preview, console);
        }
        if self.mode.should_start_client {
            ClientCommand::from(conversion).check_installed(&self.format_convert_hint())?;
        }
        if needs_confirmation {
            let question = self.format_question(conversion, is_fallback_copy);
            // A preview that has a conversion has no error, so its exit code is 0.
            let _ = self.print_report(preview, console)?;
            writeln!(console)?;
            if !prompts::confirm_action(console, &question)? {
                return Ok(ExitCode::SUCCESS);
            }
            writeln!(console)?;
        }
        let transaction = recovery::begin_transaction(env, console)?;
        let results = self.convert_session(env, Some(transaction), console)?;
        let (exit_code, conversions) = self.print_report(results, console)?;
        match conversions.first() {
            Some(conversion) if self.mode.should_start_client => ClientCommand::from(conversion).start_client(console),
            _ => Ok(exit_code),
        }
    }

    /// Previews the conversion if `transaction` is `None`. The hints of its errors name the flags of `asb resume`.
    fn convert_session(
        &self,
        env: &Env,
        transaction: Option<Transaction>,
        console: &Console,
    ) -> Result<ConversionResults> {
        let selected = SessionList { sessions: vec![self.session.clone()], ..SessionList::default() };
        let mut results = convert::convert_sessions(env, selected, &self.options, transaction, console)?;
        for error in &mut results.errors {
            if is_open_error(error.code) {
                error.hint = error.hint.replace("omit --update", "add --again");
            } else if error.code == ErrorCode::BadCwd {
                error.hint = "specify the project directory with --cwd DIR".into();
                if let (None, Some(cwd)) = (&self.options.cwd, &self.session.cwd) {
                    error.hint += &format!("; or {}", suggest_relocation(cwd));
                }
            }
        }
        Ok(results)
    }

    fn print_report(
        &self,
        results: ConversionResults,
        console: &mut Console,
    ) -> Result<(ExitCode, Vec<Conversion>), CliError> {
        results.print_report("resume", &self.options, console)
    }

    fn print_preview_only(&self, preview: ConversionResults, console: &mut Console) -> CliResult {
        let (exit_code, _) = self.print_report(preview, console)?;
        if !console.is_json {
            writeln!(console, "\nNothing was written. Add --apply to continue in {}.", self.options.to.label)?;
        }
        Ok(exit_code)
    }

    fn format_convert_hint(&self) -> String {
        let path = client::quote_argument(&self.session.display_path());
        let command = format!("asb convert {path} --to {} --handoff --update --apply", self.options.to.name);
        format!("or only write the session, with: {command}")
    }

    fn format_question(&self, preview: &Conversion, is_fallback_copy: bool) -> String {
        let label = self.options.to.label;
        if preview.status == ConversionStatus::AlreadyCopied {
            return format!("Open that session in {label}?");
        }
        let action = if is_fallback_copy {
            "Create a new copy"
        } else if preview.is_update {
            "Append them"
        } else {
            "Copy it"
        };
        if preview.resume.is_empty() { format!("{action} for {label}?") } else { format!("{action} and open {label}?") }
    }
}

/// Whether the error means that a client is using the linked session.
fn is_open_error(code: ErrorCode) -> bool {
    matches!(code, ErrorCode::SessionOpen | ErrorCode::QueuedInput)
}
