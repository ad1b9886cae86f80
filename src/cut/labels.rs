//! The titles of the sessions of operations. The journal has none, so they come from the stores and the backups.

use jiff::Timestamp;
use rayon::prelude::*;

use super::locator::locate_sessions;
use super::snapshot::Snapshot;
use super::{Journal, Operation, OperationState};
use crate::env::Env;

/// Reading a backup costs as much as copying its rows, so only this many are read.
const MAX_SNAPSHOT_COUNT: usize = 200;

/// What identifies a session to a person.
#[derive(Debug, Clone, Default)]
pub struct SessionLabel {
    /// Its title.
    pub title: Option<String>,
    /// The time of its last message.
    pub updated: Option<Timestamp>,
    /// Whether the operation's target exists.
    pub has_target: bool,
}

/// The label of each operation's session: from its source, else its target, else its backup.
pub fn find_labels(env: &Env, journal: &Journal, operations: &[&Operation]) -> Vec<SessionLabel> {
    let sources = locate_sessions(env, operations, |operation| &operation.source);
    let targets = locate_sessions(env, operations, |operation| &operation.target);
    let mut snapshot_count = 0;
    let mut lookups = Vec::new();
    for ((operation, source), target) in operations.iter().zip(sources).zip(targets) {
        let has_target = matches!(target, Ok(Some(_)));
        // The listing of a standalone file has no title.
        let sessions = [source, target].into_iter().filter_map(Result::unwrap_or_default);
        let session = sessions.min_by_key(|session| session.title.is_none());
        let needs_snapshot =
            session.is_none() && operation.state == OperationState::Moved && snapshot_count < MAX_SNAPSHOT_COUNT;
        snapshot_count += usize::from(needs_snapshot);
        lookups.push((operation, session, needs_snapshot, has_target));
    }
    lookups
        .into_par_iter()
        .map(|(operation, mut session, needs_snapshot, has_target)| {
            if needs_snapshot {
                session =
                    Snapshot::from_backup(env, journal, operation).ok().and_then(|snapshot| snapshot.find_listed());
            }
            let (title, updated) = session.map_or_default(|session| (session.title, session.updated));
            SessionLabel { title, updated, has_target }
        })
        .collect()
}
