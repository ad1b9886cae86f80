//! Running one of the commands with a progress bar, and its report.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use agent_session_bridge::catalog::{self, SessionList};
use agent_session_bridge::convert::SetAside;
use agent_session_bridge::manifest::Warning;
use agent_session_bridge::native::{self, Action, SessionChange, SessionOutcome};
use agent_session_bridge::{Error, ErrorCode, Result, Session};
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use serde::Serialize;

use crate::cli::console::{ACCENT, CliResult, Console, DIM, PLAIN};
use crate::cli::format::{abbreviate_ids, format_age, format_bytes, format_count};
use crate::cli::list::UNTITLED;
use crate::cli::progress::start_progress_bar;
use crate::cli::report::{CommandReport, Diagnostic};
use crate::cli::table::Table;

/// The limit for text output. JSON output has every session.
const MAX_PRINTED_SESSIONS: usize = 30;
const MAX_PRINTED_WARNINGS: usize = 5;

/// A session in JSON output.
#[derive(Serialize)]
struct ChangeItem {
    /// `preview`, or else the same as `action`.
    status: &'static str,
    action: Action,
    format: &'static str,
    session_id: String,
    source: String,
    target: Option<PathBuf>,
    cwd: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    operation: Option<String>,
    set_aside: Option<SetAside>,
    warnings: Vec<Warning>,
    #[serde(skip)]
    title: Option<String>,
    #[serde(skip)]
    updated: Option<Timestamp>,
}

/// The past participle, and the words for a preview.
fn describe_action(action: Action) -> (&'static str, &'static str) {
    match action {
        Action::Stored => ("stored", "to store"),
        Action::Unchanged => ("unchanged", "unchanged"),
        Action::Kept => ("kept", "kept"),
        Action::Restored => ("restored", "to restore"),
        Action::Updated => ("updated", "to update"),
        Action::Relocated => ("relocated", "to relocate"),
        Action::Deleted => ("deleted", "to delete"),
    }
}

fn is_change(action: Action) -> bool {
    !matches!(action, Action::Unchanged | Action::Kept)
}

pub struct NativeCommand {
    name: &'static str,
    is_apply: bool,
    selected: SessionList,
    no_match_error: Error,
}

impl NativeCommand {
    pub fn new(name: &'static str, is_apply: bool, selected: SessionList) -> Self {
        Self { name, is_apply, selected, no_match_error: catalog::new_no_match_error() }
    }

    /// Sets the error for an empty selection, which names `path`.
    pub fn with_no_match_hint(self, path: &Path, hint: &str) -> Self {
        let no_match_error = Error::at(ErrorCode::NoMatch, path, self.no_match_error.cause).hint(hint);
        Self { no_match_error, ..self }
    }

    /// Calls `execute` with the sessions that are covered and a callback for the progress, and prints the report.
    pub fn run(
        self,
        console: &mut Console,
        execute: impl FnOnce(Vec<Session>, &(dyn Fn() + Sync)) -> Result<Vec<SessionOutcome>>,
    ) -> CliResult {
        let Self { name, is_apply, selected: SessionList { mut sessions, errors, .. }, no_match_error } = self;
        let mut report = CommandReport::new(name, is_apply);
        let mut uncovered: Vec<Diagnostic> =
            native::remove_uncovered(&mut sessions).into_iter().map(Diagnostic::from).collect();
        // A corrupt backup is an error. A file in a store that is not a session does not fail a daily run.
        for list_error in errors {
            if name == "restore" && !list_error.is_skippable() { &mut report.errors } else { &mut report.warnings }
                .push(list_error.into());
        }
        let progress_bar =
            start_progress_bar(console, sessions.iter().filter(|session| session.parent_id.is_none()).count());
        let outcomes = if sessions.is_empty() { Ok(Vec::new()) } else { execute(sessions, &|| progress_bar.inc(1)) };
        progress_bar.finish_and_clear();
        for SessionOutcome { session, result } in outcomes? {
            match result {
                Ok(change) => report.results.push(ChangeItem::new(session, change, is_apply)),
                Err(error) if error.code == ErrorCode::Unsupported => {
                    uncovered.push(Diagnostic::new(session.display_path(), error))
                }
                Err(error) => report.errors.push(Diagnostic::new(session.display_path(), error)),
            }
        }
        if report.results.is_empty() {
            report.errors.extend(uncovered);
        } else {
            report.warnings.splice(..0, uncovered);
        }
        report.fail_if_empty(no_match_error);
        report.print(console, |console, items| print_changes(console, items, name, is_apply))
    }
}

impl ChangeItem {
    fn new(session: Session, change: SessionChange, is_apply: bool) -> Self {
        let SessionChange { action, target, cwd, byte_count, operation, set_aside, warnings } = change;
        Self {
            status: if is_apply { describe_action(action).0 } else { "preview" },
            action,
            format: session.agent.name,
            source: session.display_path(),
            session_id: session.id,
            target,
            cwd,
            bytes: byte_count,
            operation,
            set_aside,
            warnings,
            title: session.title,
            updated: session.updated,
        }
    }
}

fn print_changes(console: &mut Console, items: &[ChangeItem], command: &str, is_apply: bool) -> io::Result<()> {
    let describe = |action| if is_apply { describe_action(action).0 } else { describe_action(action).1 };
    let listed: Vec<&ChangeItem> = items.iter().filter(|item| item.action != Action::Unchanged).collect();
    let mut rows = Vec::new();
    for (item, short_id) in
        listed.iter().zip(abbreviate_ids(listed.iter().map(|item| item.session_id.as_str()))).take(MAX_PRINTED_SESSIONS)
    {
        rows.push([
            describe(item.action).into(),
            item.format.into(),
            short_id,
            format_age(item.updated),
            item.cwd.as_ref().map_or_default(|cwd| console.format_path(cwd)),
            item.title.as_deref().unwrap_or(UNTITLED).into(),
        ]);
    }
    if !rows.is_empty() {
        let columns = [
            ("ACTION", PLAIN),
            ("AGENT", ACCENT),
            ("ID", DIM),
            ("UPDATED", PLAIN),
            ("DIRECTORY", DIM),
            ("TITLE", PLAIN),
        ];
        Table { columns, shrinkable_columns: &[4, 5] }.print_with_optional_columns(console, rows, &[4, 3])?;
        if listed.len() > MAX_PRINTED_SESSIONS {
            writeln!(
                console,
                "{}",
                console.style_text(DIM, &format!("and {} more", listed.len() - MAX_PRINTED_SESSIONS))
            )?;
        }
        writeln!(console)?;
    }

    let mut counts: IndexMap<&str, usize> = IndexMap::new();
    for item in items {
        *counts.entry(describe(item.action)).or_default() += 1;
    }
    let totals =
        Vec::from_iter(counts.iter().map(|(label, &count)| format!("{} {label}", format_count(count, "session"))));
    let byte_count: u64 = items.iter().filter_map(|item| item.bytes).sum();
    let size = if byte_count > 0 { format!(" ({} written)", format_bytes(byte_count)) } else { String::new() };
    writeln!(console, "{}{size}.", totals.join(", "))?;
    if items.iter().any(|item| item.action == Action::Kept) {
        let (longer, shorter) = if command == "backup" { ("backup", "store") } else { ("store", "backup") };
        writeln!(console, "A session is kept if the {longer} has more of it than the {shorter}.")?;
    }
    if let Some((run_id, _)) = items.iter().find_map(|item| item.operation.as_ref()?.split_once('-')) {
        writeln!(console, "Take it back with `asb undo {run_id} --apply`.")?;
    } else if !is_apply && items.iter().any(|item| is_change(item.action)) {
        writeln!(console, "Nothing was changed. Add --apply to {}.", command.replace("backup", "back up"))?;
    }
    let messages: IndexSet<&str> =
        items.iter().flat_map(|item| &item.warnings).map(|warning| warning.message.as_str()).collect();
    for message in messages.iter().take(MAX_PRINTED_WARNINGS) {
        console.print_warning(message);
    }
    if messages.len() > MAX_PRINTED_WARNINGS {
        console.print_warning(&format!("and {} more; --json lists them all", messages.len() - MAX_PRINTED_WARNINGS));
    }
    Ok(())
}
