//! What the browser does with the chosen sessions, through the code of the commands.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use agent_session_bridge::catalog::SessionList;
use agent_session_bridge::convert::Options;
use agent_session_bridge::export::{self, ExportFormat, ExportOptions};
use agent_session_bridge::resume::Candidate;
use agent_session_bridge::{Agent, Env, Error, Session, Transaction, native};

use crate::cli::console::{CliResult, Console};
use crate::cli::format::format_count;
use crate::cli::resume::{self, AgentSwitch, ResumeMode};
use crate::cli::{convert, prompts, recovery};

/// Relative to the current directory.
pub const EXPORT_DIRECTORY: &str = "asb-export";

/// Runs after the browser has closed. One session is resumed, and several are copied.
pub fn continue_sessions(
    env: &Env,
    candidates: &[Candidate],
    agent: &'static Agent,
    console: &mut Console,
) -> CliResult {
    let [candidate] = candidates else { return copy_sessions(env, candidates, agent, console) };
    let session = &candidate.session;
    let mode = ResumeMode { is_apply: false, should_start_client: true };
    if agent == session.agent {
        return resume::resume_in_place(env, candidate, mode, console);
    }
    let mut switch = AgentSwitch::new(session, agent, mode);
    if let Some(cwd) = &session.cwd
        && !Path::new(cwd).is_dir()
    {
        console.print_warning(&format!("working directory {cwd} does not exist; using the current directory"));
        switch.options.cwd = Some(env.cwd().to_owned());
    }
    switch.run(env, console)
}

fn copy_sessions(env: &Env, candidates: &[Candidate], agent: &'static Agent, console: &mut Console) -> CliResult {
    let options = Options::new(agent);
    let convert_all = |transaction, console: &mut Console| {
        let sessions =
            candidates.iter().map(|candidate| candidate.session.clone()).filter(|session| session.agent != agent);
        let selected = SessionList { sessions: sessions.collect(), ..SessionList::default() };
        convert::convert_sessions(env, selected, &options, transaction, console)?
            .print_report("convert", &options, console)
    };
    let (exit_code, conversions) = convert_all(None, console)?;
    if conversions.is_empty() {
        return Ok(exit_code);
    }
    writeln!(console)?;
    if !prompts::confirm_action(
        console,
        &format!("Copy {} to {}?", format_count(conversions.len(), "session"), agent.label),
    )? {
        return Ok(ExitCode::SUCCESS);
    }
    let transaction = recovery::begin_transaction(env, console)?;
    Ok(convert_all(Some(transaction), console)?.0)
}

/// One line for the sessions that failed; empty if there are none.
fn describe_errors(errors: &[&Error]) -> String {
    errors.first().map_or_default(|error| format!(" {} failed: {}; {}.", errors.len(), error.cause, error.hint))
}

/// Returns one line for the user.
pub fn export_sessions(env: &Env, sessions: &[Session], format: ExportFormat) -> String {
    let options =
        ExportOptions { includes_tools: true, ..ExportOptions::new(env.cwd().join(EXPORT_DIRECTORY), format) };
    match export::write_sessions(sessions, &options, true, &|| {}) {
        Ok(report) => {
            let errors = Vec::from_iter(report.outcomes.iter().filter_map(|(_, result)| result.as_ref().err()));
            let index_path = report.index_path.strip_prefix(env.cwd()).unwrap_or(&report.index_path);
            let count = format_count(sessions.len() - errors.len(), "session");
            format!("Exported {count} to {}.{}", index_path.display(), describe_errors(&errors))
        }
        Err(error) => format!("Cannot export: {error}; {}.", error.hint),
    }
}

/// Returns one line for the user, and for each of `sessions` whether it was deleted.
pub fn delete_sessions(env: &Env, sessions: &[Session]) -> (String, Vec<bool>) {
    let outcomes = match Transaction::begin(env, || {}) {
        Ok((mut transaction, _)) => {
            native::delete_sessions(env, sessions.to_vec(), false, Some(&mut transaction), &|| {})
        }
        Err(error) => return (format!("Cannot delete: {error}; {}.", error.hint), Vec::new()),
    };
    let errors = Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.result.as_ref().err()));
    let deleted_paths: HashSet<String> = outcomes
        .iter()
        .filter(|outcome| outcome.result.is_ok())
        .map(|outcome| outcome.session.display_path())
        .collect();
    let run_id =
        outcomes.iter().find_map(|outcome| Some(outcome.result.as_ref().ok()?.operation.as_ref()?.split_once('-')?.0));
    let summary = format_deletion_summary(deleted_paths.len(), run_id, &errors);
    let deleted_flags = sessions.iter().map(|session| deleted_paths.contains(&session.display_path())).collect();
    (summary, deleted_flags)
}

/// The undo command is last, so that no text can be mistaken for its arguments.
fn format_deletion_summary(deleted_count: usize, run_id: Option<&str>, errors: &[&Error]) -> String {
    let error_text = describe_errors(errors);
    let Some(run_id) = run_id else { return error_text.trim().into() };
    format!("Deleted {}.{error_text} Undo: asb undo {run_id} --apply", format_count(deleted_count, "session"))
}

#[cfg(test)]
mod tests {
    use agent_session_bridge::ErrorCode;

    use super::*;

    #[test]
    fn the_summary_of_a_partial_deletion_ends_with_the_undo_command() {
        let error = Error::new(ErrorCode::SessionOpen, "the session is open").hint("quit it");
        assert_eq!(
            format_deletion_summary(1, Some("5f3a9c1e"), &[&error]),
            "Deleted 1 session. 1 failed: the session is open; quit it. Undo: asb undo 5f3a9c1e --apply"
        );
    }
}
