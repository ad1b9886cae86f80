//! The transaction: the only code that changes a store. It is independent of any agent.
//!
//! An [`Operation`] passes through these states, each a line in the journal:
//!
//! ```text
//! writing ─▶ copied ─▶ cutting ─▶ moved ─▶ purged
//!    │         ▲ │        │         │
//!    ▼         └─┼────────┘         │
//! rolled-back    └─▶ undoing ◀──────┘ ─▶ undone
//! ```
//!
//! Invariants:
//!
//! 1. One process at a time changes stores: it holds the lock on `$ASB_HOME/lock`, and has run recovery first.
//! 2. `writing`, `cutting` and `undoing` are synced to the journal before the first change of that phase, and the next
//!    state only after its last change is synced. So each interrupted change has a pending operation.
//! 3. A new file is written under a temporary name, synced and compared, then renamed without overwriting. The file by
//!    which a client lists a session is created last and removed first. So no client sees a partial session.
//! 4. A source is removed only in the state `copied`: its target has been read back, registered and synced.
//! 5. Nothing of a source is deleted without a backup. Its rows and index entries are saved and synced under the write
//!    locks of all its databases, before any of these commits. Its files are renamed into the backup directory last.
//! 6. A source is compared with what was read before its first change and after its last. If it differs, it is
//!    restored.
//! 7. Every inverse is idempotent, and restores single rows and index entries, never an old version of a shared file.
//!    So recovery can itself be interrupted, and what a client wrote in the meantime is preserved.
//! 8. A backup whose `record.json` exists is live, whatever the state in the journal. It is deleted only after its
//!    content has been verified in the store, or by a purge.
//! 9. A target is removed only if it is unchanged, and [`proof`] has found its dialogue in the source.
//! 10. An append ends in the state `copied`. Its undo removes only its turns, under the same proof; see [`append`].
//! 11. A deletion, a restore and a relocation set a session aside first and write second; see [`replacement`].

mod append;
mod backup;
mod backup_database;
mod batch_results;
mod databases;
pub(crate) mod disk;
pub(crate) mod expiry;
mod fault;
mod index_edit;
mod journal;
mod labels;
mod links;
mod locator;
mod locked_plan;
pub(crate) mod locks;
mod operation;
mod preflight;
mod proof;
mod publish;
mod purge;
mod read_back;
mod record;
mod recover;
mod remove;
mod replacement;
mod restore;
mod row_restore;
mod scrub;
mod snapshot;
mod undo;

pub(crate) use append::NewAppend;
pub use journal::Journal;
pub use labels::{SessionLabel, find_labels};
pub(crate) use links::LinkGraph;
pub use links::SessionLinks;
pub use locator::SessionLocator;
pub(crate) use locator::{TargetComparison, locate_all, locate_sessions};
pub(crate) use locked_plan::LockedPlan;
pub(crate) use operation::Fingerprints;
pub use operation::{Operation, OperationKind, OperationState};
pub(crate) use preflight::Preflight;
pub(crate) use proof::{check_permanence, describe_uncarried};
pub(crate) use publish::NewCopy;
pub use purge::{PurgeResult, preview_purge};
pub use recover::RecoveredOperation;
pub(crate) use remove::SourceRemoval;
pub(crate) use replacement::{Replacement, ReplacementTarget};
pub use undo::{TargetOutcome, UndoResult, preview_undo};

use crate::env::Env;
use crate::error::Result;
use crate::stores::Session;

/// The maximum number of sessions that are processed together. Each may hold a lock, which needs a file descriptor.
pub(crate) const MAX_GROUP_SIZE: usize = 512;

/// Holds the exclusive lock on `$ASB_HOME/lock` and the journal. Dropping it releases the lock.
pub struct Transaction {
    env: Env,
    journal: Journal,
    _lock: std::fs::File,
}

impl Transaction {
    /// Acquires the lock, and finishes or rolls back every interrupted operation. If another process holds the lock,
    /// `on_wait` is called before blocking.
    pub fn begin(env: &Env, on_wait: impl FnOnce()) -> Result<(Self, Vec<RecoveredOperation>)> {
        locks::raise_open_file_limit();
        let directory = env.asb_home();
        let mut syncs = disk::PendingSyncs::default();
        disk::create_directories(&directory, &mut syncs)?;
        let lock = locks::acquire_lock_blocking(&directory.join("lock"), on_wait)?;
        let journal = Journal::open(env)?.with_pending_syncs(syncs);
        let mut transaction = Self { env: env.clone(), journal, _lock: lock };
        let recovered = transaction.recover();
        Ok((transaction, recovered))
    }

    /// See [`Journal::load_related`].
    pub(crate) fn load_related(&mut self, sessions: &[Session]) -> Result<()> {
        self.journal.load_related(sessions)
    }

    /// The operations of this transaction, the pending ones, and those that were loaded.
    pub(crate) fn journal(&self) -> &Journal {
        &self.journal
    }
}
