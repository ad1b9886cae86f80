//! `asb history`, and the JSON form of an operation.

use std::io::{self, Write};
use std::path::Path;

use agent_session_bridge::Env;
use agent_session_bridge::convert::{ConversionStatus, SetAside};
use agent_session_bridge::cut::{Journal, Operation, OperationKind, OperationState, SessionLinks, SessionLocator};
use agent_session_bridge::native::Action;
use jiff::Timestamp;
use serde::Serialize;

use super::console::{CliResult, Console};
use super::format::{format_age, format_bytes, get_serde_name};
use super::operation_text::{SessionNames, get_agent_label, print_sentence};
use super::report::CommandReport;

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// The maximum number of operations
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
}

/// A session that the journal names, in JSON output.
#[derive(Serialize)]
pub struct SessionReference {
    pub format: String,
    pub session_id: String,
    path: String,
    /// Only `history` sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    superseded_by: Option<Box<SessionReference>>,
}

impl From<&SessionLocator> for SessionReference {
    fn from(locator: &SessionLocator) -> Self {
        Self {
            format: locator.agent.clone(),
            session_id: locator.id.clone(),
            path: locator.display_path().to_string_lossy().into_owned(),
            superseded_by: None,
        }
    }
}

/// An operation in JSON output. `details` has the keys that are specific to the command.
#[derive(Serialize)]
pub struct OperationItem<'a, T> {
    #[serde(rename = "operation")]
    pub id: &'a str,
    run: &'a str,
    time: Timestamp,
    kind: OperationKind,
    pub status: String,
    pub source: Option<SessionReference>,
    pub target: Option<SessionReference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<&'a Path>,
    #[serde(flatten)]
    pub details: T,
    #[serde(skip)]
    pub operation: &'a Operation,
}

impl<'a, T> OperationItem<'a, T> {
    pub fn new(operation: &'a Operation, status: impl Serialize, details: T) -> Self {
        let kind = operation.get_kind();
        let [source, target] = [&operation.source, &operation.target]
            .map(|locator| (kind == OperationKind::Convert || !locator.is_unknown()).then(|| locator.into()));
        Self {
            id: &operation.id,
            run: &operation.run_id,
            time: operation.time,
            kind,
            status: get_serde_name(status),
            source,
            target,
            origin: operation.get_origin(),
            details,
            operation,
        }
    }
}

#[derive(Serialize)]
pub struct BackupDetails {
    pub set_aside: Option<SetAside>,
}

pub fn run_history(env: &Env, args: &HistoryArgs, console: &mut Console) -> CliResult {
    let journal = Journal::read(env)?;
    let mut report = CommandReport::new("history", false);
    let operations = Vec::from_iter(journal.operations().into_iter().rev().take(args.limit.unwrap_or(usize::MAX)));
    let successors = SessionLinks::new(&journal).find_successors(env, &operations);
    let names = SessionNames::find(env, &journal, &operations, console);
    for operation in operations {
        let mut set_aside = None;
        if operation.state == OperationState::Moved {
            let path = journal.get_backup_directory(operation);
            set_aside = Some(SetAside { path, bytes: journal.measure_backup(operation) });
        }
        let mut item = OperationItem::new(operation, operation.state, BackupDetails { set_aside });
        if matches!(operation.state, OperationState::Copied | OperationState::Moved) {
            item.status = match operation.get_kind() {
                OperationKind::Convert if operation.is_append() => get_serde_name(ConversionStatus::Updated),
                OperationKind::Convert => item.status,
                OperationKind::Delete => get_serde_name(Action::Deleted),
                OperationKind::Restore => get_serde_name(Action::Restored),
                OperationKind::Relocate => get_serde_name(Action::Relocated),
            };
        }
        for (reference, locator) in
            [(&mut item.source, &item.operation.source), (&mut item.target, &item.operation.target)]
        {
            if let Some(reference) = reference
                && let Some(&successor) = successors.get(&(&locator.agent, locator.get_unique_id()))
            {
                reference.superseded_by = Some(Box::new(successor.into()));
            }
        }
        report.results.push(item);
    }
    report.print(console, |console, items| print_history(console, items, &names))
}

fn print_history(
    console: &mut Console,
    items: &[OperationItem<BackupDetails>],
    names: &SessionNames,
) -> io::Result<()> {
    if items.is_empty() {
        return writeln!(console, "No operations are recorded.");
    }
    for item in items {
        let operation = item.operation;
        let mut sentence =
            format!("{}: {}.", format_age(Some(item.time)), describe_operation(console, operation, names));
        let is_copy = operation.get_kind() == OperationKind::Convert && !operation.is_append();
        match (operation.state, &item.details.set_aside) {
            (_, Some(backup)) => sentence += &format!(" The original is set aside ({}).", format_bytes(backup.bytes)),
            (OperationState::Purged, _) => sentence += " The original was purged.",
            (OperationState::Undone, _) if is_copy && names.has_target(operation) => {
                sentence += " This was undone, but the copy was kept.";
            }
            (OperationState::Undone, _) => sentence += " This was undone.",
            (OperationState::Copied, _) => {}
            _ => sentence += " This was interrupted; run `asb recover`.",
        }
        for (reference, role) in [(&item.source, "source"), (&item.target, "copy")] {
            if reference.as_ref().is_some_and(|reference| reference.superseded_by.is_some()) {
                sentence += &format!(" The {role} is superseded.");
            }
        }
        print_sentence(console, operation, &sentence)?;
    }
    Ok(())
}

fn describe_operation(console: &Console, operation: &Operation, names: &SessionNames) -> String {
    let name = names.format_name(operation);
    let target_agent = get_agent_label(&operation.target);
    match operation.get_kind() {
        OperationKind::Delete => format!("deleted {name}"),
        OperationKind::Restore => format!("restored {name}"),
        OperationKind::Relocate => {
            format!("relocated {name} to {}", console.format_path(operation.target.cwd.as_deref().unwrap_or_default()))
        }
        OperationKind::Convert if operation.is_append() => {
            format!("added the new turns of {name} to the linked session in {target_agent}")
        }
        OperationKind::Convert => match operation.state {
            OperationState::Cutting | OperationState::Moved | OperationState::Purged => {
                format!("moved {name} to {target_agent}")
            }
            OperationState::Copied => format!("copied {name} to {target_agent}"),
            _ => format!("converted {name} to {target_agent}"),
        },
    }
}
