//! Deleting the sessions that operations have set aside.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use rayon::prelude::*;

use super::batch_results::BatchResults;
use super::journal::new_selection_error;
use super::locator::locate_sessions;
use super::proof::{Deletion, verify_deletion};
use super::record::{self, BackupRecord};
use super::scrub::scrub_database;
use super::{Journal, Operation, OperationKind, OperationState, Transaction};
use crate::env::Env;
use crate::error::Result;
use crate::manifest::{Warning, WarningCode};
use crate::support::temp_directory;

/// The effect of purging one backup.
#[derive(Debug, Clone)]
pub struct PurgeResult {
    /// The size of the backup.
    pub bytes: u64,
    /// One for each database in which its text may remain.
    pub warnings: Vec<Warning>,
}

/// What [`Transaction::purge`] would do. Without `force`, it keeps a backup that has no complete and permanent copy.
pub fn preview_purge(env: &Env, journal: &Journal, operations: &[Operation], force: bool) -> Vec<Result<PurgeResult>> {
    let operations: Vec<&Operation> = operations.iter().collect();
    let targets = locate_sessions(env, &operations, |operation| &operation.target);
    let inputs = operations.par_iter().zip(targets);
    inputs
        .map(|(operation, target)| {
            if operation.state != OperationState::Moved {
                return Err(new_selection_error(format!("operation {} has nothing set aside", operation.id)));
            }
            if !force {
                let target = target.unwrap_or_default();
                match operation.get_kind() {
                    OperationKind::Convert => {
                        verify_deletion(env, journal, operation, Deletion::Backup { target: target.as_ref() })?
                    }
                    // The user has named this deletion.
                    OperationKind::Delete => {}
                    _ => {
                        verify_deletion(env, journal, operation, Deletion::ReplacedBackup { target: target.as_ref() })?
                    }
                }
            }
            Ok(PurgeResult { bytes: journal.measure_backup(operation), warnings: Vec::new() })
        })
        .collect()
}

impl Transaction {
    /// Deletes the backup of each move. See [`preview_purge`].
    pub fn purge(&mut self, operations: &[Operation], force: bool) -> Vec<Result<PurgeResult>> {
        if let Err(error) = self.journal.load_connected(&[], operations) {
            return vec![Err(error); operations.len()];
        }
        let mut purges = preview_purge(&self.env, &self.journal, operations, force);
        let mut scrub_results = HashMap::new();
        for (operation, purge) in operations.iter().zip(&mut purges) {
            if let Ok(purge) = purge {
                purge.warnings = scrub_databases(&self.journal.get_backup_directory(operation), &mut scrub_results);
            }
        }

        // A killed command may have left a copy of these sessions there.
        temp_directory::remove_stale_directories();

        let mut results = BatchResults::new(operations.len());
        results.apply_results(&purges);
        let journal_result = self.journal.set_state(results.iter_ok(operations), OperationState::Purged);
        results.apply_shared_result(journal_result);
        let directories: Vec<_> =
            results.iter_ok(operations).map(|operation| self.journal.get_backup_directory(operation)).collect();
        results.apply_shared_result(record::delete_backups(&directories));
        results.into_vec().into_iter().zip(purges).map(|(result, purge)| result.and(purge)).collect()
    }
}

/// Scrubs each database from which the backup has rows, unless it is in `scrub_results`. Returns a warning per failure.
fn scrub_databases(backup_directory: &Path, scrub_results: &mut HashMap<PathBuf, Result<()>>) -> Vec<Warning> {
    let record = BackupRecord::read_or_default(backup_directory);
    let databases: IndexSet<PathBuf> = record.rows.into_iter().map(|saved| saved.rows.database).collect();
    let mut warnings = Vec::new();
    for database in databases {
        if let Err(error) = scrub_results.entry(database.clone()).or_insert_with(|| scrub_database(&database)) {
            let message = format!("deleted text may remain in {}: {}", database.display(), error.cause);
            warnings.push(Warning::new(WarningCode::TextMayRemain, message));
        }
    }
    warnings
}
