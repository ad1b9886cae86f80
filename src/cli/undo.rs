//! `asb undo` and `asb purge`.

use std::io::{self, Write};

use agent_session_bridge::convert::SetAside;
use agent_session_bridge::cut::{self, Journal, Operation, OperationKind, OperationState, TargetOutcome};
use agent_session_bridge::{Env, Error, ErrorCode};
use serde::Serialize;

use super::console::{CliResult, Console};
use super::format::{format_bytes, format_count};
use super::history::{BackupDetails, OperationItem};
use super::operation_text::{SessionNames, get_agent_label, print_sentence};
use super::recovery;
use super::report::{CommandReport, Diagnostic};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  asb undo --apply\n  asb undo 5f3a9c1e-2 --apply")]
pub struct UndoArgs {
    /// An operation ID or a run ID from `asb history` [default: every operation of the last run]
    operation: Option<String>,
    /// Remove a target even if its client is running in its directory
    #[arg(long)]
    force: bool,
    /// Revert the operations; the default is a preview
    #[arg(long)]
    apply: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  asb purge\n  asb purge 5f3a9c1e-2 --apply")]
pub struct PurgeArgs {
    /// An operation ID or a run ID from `asb history` [default: every original that is set aside]
    operation: Option<String>,
    /// Also delete the original of a move that has no complete and permanent copy
    #[arg(long)]
    force: bool,
    /// Delete the originals; the default is a preview
    #[arg(long)]
    apply: bool,
}

#[derive(Serialize)]
struct UndoDetails {
    #[serde(rename = "source_restored")]
    is_source_restored: bool,
    #[serde(rename = "target_fate")]
    target_outcome: TargetOutcome,
    /// The source's new ID, if another session had taken its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    restored_id: Option<String>,
}

pub fn run_undo(env: &Env, args: &UndoArgs, console: &mut Console) -> CliResult {
    let transaction = recovery::begin_unless_preview(env, args.apply, console)?;
    let journal = Journal::read(env)?;
    let operations = journal.select(args.operation.as_deref())?;
    let names = SessionNames::find(env, &journal, &Vec::from_iter(&operations), console);
    let results = match transaction {
        Some(mut transaction) => transaction.undo(&operations, args.force),
        None => cut::preview_undo(env, &journal, &operations, args.force),
    };
    let status = if args.apply { "undone" } else { "preview" };
    let mut report = CommandReport::new("undo", args.apply);
    for (operation, result) in operations.iter().zip(results) {
        match result {
            Ok(undone) => {
                let restored_id = if undone.restores_source { operation.source.find_new_id(env) } else { None };
                let details = UndoDetails {
                    is_source_restored: undone.restores_source,
                    target_outcome: undone.target,
                    restored_id,
                };
                report.results.push(OperationItem::new(operation, status, details));
            }
            Err(error) => report.errors.push(Diagnostic::new(&operation.id, error)),
        }
    }
    report.print(console, |console, items| print_undo_results(console, items, &names, args.apply))
}

fn describe_undo(console: &Console, item: &OperationItem<UndoDetails>, name: &str, is_apply: bool) -> String {
    let operation = item.operation;
    let tense = if is_apply { "was" } else { "will be" };
    match (operation.get_kind(), item.details.target_outcome) {
        (OperationKind::Convert, outcome) => {
            let source_action = if item.details.is_source_restored { "restored" } else { "kept" };
            let target_status = match outcome {
                TargetOutcome::Removed => format!("{tense} removed"),
                TargetOutcome::Kept => format!("{tense} kept, because it was modified"),
                TargetOutcome::Reverted => format!("{tense} reverted to its turns before the update"),
                TargetOutcome::Gone => "no longer exists".into(),
            };
            // The target of an update can be the original.
            let target_name = if operation.is_append() { "the linked session" } else { "its copy" };
            format!(
                "{name} {tense} {source_action}, and {target_name} in {} {target_status}.",
                get_agent_label(&operation.target)
            )
        }
        (OperationKind::Delete, _) => format!("{name} {tense} restored."),
        (_, TargetOutcome::Kept) => format!("{name} {tense} kept, because it was modified."),
        (OperationKind::Relocate, _) => {
            format!(
                "{name} {tense} moved back to {}.",
                console.format_path(operation.source.cwd.as_deref().unwrap_or_default())
            )
        }
        _ if item.details.is_source_restored => format!("{name} {tense} returned to its state before the restore."),
        (_, TargetOutcome::Gone) => format!("{name} no longer exists."),
        _ => format!("{name} {tense} removed from its store; the backup still has it."),
    }
}

fn print_undo_results(
    console: &mut Console,
    items: &[OperationItem<UndoDetails>],
    names: &SessionNames,
    is_apply: bool,
) -> io::Result<()> {
    for item in items {
        let mut sentence = describe_undo(console, item, &names.format_name(item.operation), is_apply);
        if let Some(id) = &item.details.restored_id {
            sentence +=
                &format!(" Its ID is now {id}, because another session has taken {}.", item.operation.source.id);
        }
        print_sentence(console, item.operation, &sentence)?;
    }
    if !is_apply {
        writeln!(console, "\nAdd --apply to undo.")?;
    }
    Ok(())
}

pub fn run_purge(env: &Env, args: &PurgeArgs, console: &mut Console) -> CliResult {
    let transaction = recovery::begin_unless_preview(env, args.apply, console)?;
    let journal = Journal::read(env)?;
    let operations = match &args.operation {
        Some(id) => journal.select(Some(id))?,
        None => list_moves(&journal),
    };
    let names = SessionNames::find(env, &journal, &Vec::from_iter(&operations), console);
    let results = match transaction {
        Some(mut transaction) => transaction.purge(&operations, args.force),
        None => cut::preview_purge(env, &journal, &operations, args.force),
    };
    let status = if args.apply { "purged" } else { "preview" };
    let mut report = CommandReport::new("purge", args.apply);
    for (operation, result) in operations.iter().zip(results) {
        match result {
            Ok(purged) => {
                for warning in purged.warnings {
                    let error = Error::new(ErrorCode::Locked, warning.message)
                        .hint("quit the client, then run VACUUM on the database");
                    report.warnings.push(Diagnostic::new(&operation.id, error));
                }
                let set_aside = Some(SetAside { path: journal.get_backup_directory(operation), bytes: purged.bytes });
                report.results.push(OperationItem::new(operation, status, BackupDetails { set_aside }));
            }
            Err(error) => report.errors.push(Diagnostic::new(&operation.id, error)),
        }
    }
    report.print(console, |console, items| print_purge_results(console, items, &names, args.apply))
}

fn list_moves(journal: &Journal) -> Vec<Operation> {
    journal.operations().into_iter().filter(|operation| operation.state == OperationState::Moved).cloned().collect()
}

fn print_purge_results(
    console: &mut Console,
    items: &[OperationItem<BackupDetails>],
    names: &SessionNames,
    is_apply: bool,
) -> io::Result<()> {
    if items.is_empty() {
        return writeln!(console, "No original is set aside.");
    }
    let tense = if is_apply { "was" } else { "will be" };
    for OperationItem { operation, .. } in items {
        let name = names.format_name(operation);
        // "The original of" implies a copy, which a deletion does not create.
        let sentence = if operation.get_kind() == OperationKind::Delete {
            format!("{name} {tense} deleted permanently. `asb delete` set it aside, so it may have no copy.")
        } else {
            format!("The original of {name} {tense} deleted permanently.")
        };
        print_sentence(console, operation, &sentence)?;
    }
    writeln!(console)?;
    let byte_count = items.iter().flat_map(|item| &item.details.set_aside).map(|backup| backup.bytes).sum();
    let totals = format!("{} ({})", format_count(items.len(), "original"), format_bytes(byte_count));
    if is_apply {
        writeln!(console, "Deleted {totals}.")
    } else {
        writeln!(console, "Add --apply to delete {totals}. Their operations cannot be undone after that.")
    }
}
