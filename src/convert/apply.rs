//! Applies one group of prepared sessions in the transaction: write the targets, remove the sources, purge the backups.
//! A session that fails in one phase is skipped by the later ones.

use std::collections::HashMap;

use super::batch::BatchItem;
use super::prepare::{PreparedSession, TargetAction};
use super::{ConversionStatus, MoveOptions, Options, SetAside};
use crate::cut::{NewCopy, Operation, OperationState, SourceRemoval, Transaction};
use crate::error::{Error, ErrorCode, Result};

pub fn apply_group(transaction: &mut Transaction, items: &mut [BatchItem], options: &Options) {
    write_targets(transaction, items);
    let Some(MoveOptions { purge, force }) = options.moving else { return };
    remove_sources(transaction, items);
    if purge {
        purge_backups(transaction, items, force);
    }
}

fn write_targets(transaction: &mut Transaction, items: &mut [BatchItem]) {
    let mut copies = Vec::new();
    let mut copied_items = Vec::new();
    for item in items {
        let Ok(prepared) = &mut item.prepared else { continue };
        if !matches!(prepared.action, TargetAction::Write) {
            if let Err(error) = update_existing_target(transaction, prepared) {
                item.prepared = Err(error);
            }
            continue;
        }
        let remainder = NewCopy::without_additions(prepared.copy.operation.clone());
        copies.push(std::mem::replace(&mut prepared.copy, remainder));
        copied_items.push(item);
    }
    for (item, result) in copied_items.into_iter().zip(transaction.write_copies(&copies)) {
        if let Err(error) = result {
            item.prepared = Err(error);
        } else if let Ok(prepared) = &mut item.prepared {
            prepared.conversion.status = ConversionStatus::Copied;
            prepared.conversion.operation = Some(prepared.copy.operation.id.clone());
        }
    }
}

/// The locks of an append are released on return.
fn update_existing_target(transaction: &mut Transaction, prepared: &mut PreparedSession) -> Result<()> {
    let operation = &mut prepared.copy.operation;
    match std::mem::replace(&mut prepared.action, TargetAction::Keep) {
        TargetAction::Refresh => transaction.refresh_target(operation, &prepared.target)?,
        TargetAction::Append(append) => {
            transaction.append_turns(operation, &append)?;
            prepared.conversion.status = ConversionStatus::Updated;
            prepared.conversion.operation = Some(operation.id.clone());
        }
        TargetAction::Write | TargetAction::Keep => {}
    }
    Ok(())
}

fn remove_sources(transaction: &mut Transaction, items: &mut [BatchItem]) {
    let mut removals = Vec::new();
    let mut removed_items = Vec::new();
    // By session ID, the index of its removal; `None` if it has failed. Dependents come first in a group.
    let mut removal_indices: HashMap<String, Option<usize>> = HashMap::new();
    for item in items {
        removal_indices.insert(item.session.id.clone(), None);
        let Ok(prepared) = &mut item.prepared else { continue };
        let Some(locked_plan) = prepared.locked_plan.take() else { continue };
        // A dependent that is not in this group was moved by an earlier one.
        let dependent_ids = &locked_plan.plan.guards.dependent_ids;
        let dependent_indices: Option<Vec<usize>> =
            dependent_ids.iter().filter_map(|id| removal_indices.get(id).copied()).collect();
        let Some(dependent_indices) = dependent_indices else {
            let cause = "a session that depends on this one was not moved";
            item.prepared = Err(Error::at(ErrorCode::HasDependents, item.session.display_path(), cause));
            continue;
        };
        removal_indices.insert(item.session.id.clone(), Some(removals.len()));
        removals.push(SourceRemoval {
            operation: prepared.copy.operation.clone(),
            locked_plan,
            source: item.session.clone(),
            target: prepared.target.clone(),
            sha256: prepared.conversion.manifest.source.sha256.clone(),
            dependent_indices,
        });
        removed_items.push(item);
    }
    let results = transaction.remove_sources(&removals);
    let journal = transaction.journal();
    for ((item, SourceRemoval { operation, .. }), result) in removed_items.into_iter().zip(&removals).zip(results) {
        if let Err(error) = result {
            let cause = format!("{}; the source is kept, and its copy is {}", error.cause, operation.target.id);
            item.prepared = Err(Error { cause, ..error });
        } else if let Ok(prepared) = &mut item.prepared {
            prepared.conversion.status = ConversionStatus::Moved;
            prepared.conversion.operation = Some(operation.id.clone());
            prepared.conversion.set_aside = Some(SetAside {
                path: journal.get_backup_directory(operation),
                bytes: journal.measure_backup(operation),
            });
        }
    }
}

fn purge_backups(transaction: &mut Transaction, items: &mut [BatchItem], force: bool) {
    let mut operations = Vec::new();
    let mut moved_items = Vec::new();
    for item in items {
        let Ok(prepared) = &item.prepared else { continue };
        operations.push(Operation { state: OperationState::Moved, ..prepared.copy.operation.clone() });
        moved_items.push(item);
    }
    let results = transaction.purge(&operations, force);
    for ((item, operation), result) in moved_items.into_iter().zip(&operations).zip(results) {
        let Ok(prepared) = &mut item.prepared else { continue };
        match result {
            Ok(purge) => {
                prepared.conversion.set_aside = None;
                prepared.conversion.manifest.warnings.extend(purge.warnings);
            }
            Err(error) => {
                let hint = format!("the move is done; delete the original with `asb purge {} --apply`", operation.id);
                item.prepared = Err(error.hint(hint));
            }
        }
    }
}
