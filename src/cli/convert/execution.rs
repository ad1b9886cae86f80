//! Runs the conversions with a progress bar, and separates the results from the errors and the warnings.

use agent_session_bridge::catalog::SessionList;
use agent_session_bridge::convert::{self, Conversion, ConversionOutcome, Options};
use agent_session_bridge::{Env, Error, ErrorCode, Result, Session, Transaction};

use crate::cli::console::Console;
use crate::cli::progress::start_progress_bar;
use crate::cli::report::Diagnostic;

#[derive(Default)]
pub struct ConversionResults {
    pub is_apply: bool,
    pub conversions: Vec<Conversion>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

/// Converts the selected sessions, or previews them if `transaction` is `None`. Releases the lock before it returns.
pub fn convert_sessions(
    env: &Env,
    selected: SessionList,
    options: &Options,
    transaction: Option<Transaction>,
    console: &Console,
) -> Result<ConversionResults> {
    let mut results = ConversionResults { is_apply: transaction.is_some(), ..ConversionResults::default() };
    for list_error in selected.errors {
        if list_error.is_skippable() {
            results.warnings.push(list_error.into());
        } else {
            results.errors.push(list_error.into());
        }
    }
    if let Some(newer_session) = &selected.skipped_newer {
        results.warnings.push(describe_skipped_session(newer_session));
    }
    if selected.sessions.is_empty() {
        return Ok(results);
    }

    let is_batch = selected.sessions.len() > 1;
    let outcomes = run_with_progress(env, selected.sessions, options, transaction, console)?;
    for ConversionOutcome { session, result } in outcomes {
        match result {
            Ok(conversion) => results.conversions.push(conversion),
            Err(error) if is_batch && error.code == ErrorCode::Empty => {
                results.warnings.push(Diagnostic::new(session.display_path(), error));
            }
            Err(error) => results.errors.push(Diagnostic::new(session.display_path(), error)),
        }
    }
    Ok(results)
}

fn describe_skipped_session(session: &Session) -> Diagnostic {
    let cause = format!("--last skips the newer session {}, which is already in {}", session.id, session.agent.label);
    let hint = format!("to select that session, add --from {}", session.agent.name);
    Diagnostic::new(session.display_path(), Error::new(ErrorCode::NoMatch, cause).hint(hint))
}

fn run_with_progress(
    env: &Env,
    sessions: Vec<Session>,
    options: &Options,
    mut transaction: Option<Transaction>,
    console: &Console,
) -> Result<Vec<ConversionOutcome>> {
    let progress_bar = start_progress_bar(console, sessions.len());
    let outcomes = convert::run(env, sessions, options, transaction.as_mut(), &|| progress_bar.inc(1));
    progress_bar.finish_and_clear();
    outcomes
}
