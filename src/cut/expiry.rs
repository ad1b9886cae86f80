//! Resetting the idle time of sessions whose client deletes idle ones.

use jiff::{SignedDuration, Timestamp};

use super::disk::{self, PendingSyncs};
use super::locator::locate_sessions;
use super::{Operation, Transaction};
use crate::env::Env;
use crate::error::Result;
use crate::stores::Session;
use crate::support::hash;

/// A copy that has been idle for less than this is not refreshed, so that a repeated run changes nothing.
const MAX_IDLE_TIME: SignedDuration = SignedDuration::from_hours(1);
/// A restored source that would expire sooner than this is refreshed.
pub(crate) const MIN_RESTORED_LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);

fn refresh_session(session: &Session, now: Timestamp) -> Result<()> {
    let mut syncs = PendingSyncs::default();
    match session.agent.target.and_then(|target| target.render_refresh_line(now)) {
        // A line cannot be appended to a session that is one JSON document, so it is not refreshed.
        Some(_) if session.path.extension().is_none_or(|extension| extension != "jsonl") => {}
        Some(line) => disk::append_lines(&session.path, line.as_bytes(), &mut syncs)?,
        None => disk::reset_mtime(&session.path, &mut syncs)?,
    }
    syncs.flush()
}

/// A failure is ignored here: the deletion check then finds the source expired, and keeps the target.
pub(super) fn refresh_restored_sources(env: &Env, operations: &[&Operation]) {
    let now = Timestamp::now();
    let mut operations = operations.to_vec();
    operations
        .retain(|operation| operation.source.to_session(env).is_ok_and(|source| source.get_retention_days().is_some()));
    for (operation, source) in operations.iter().zip(locate_sessions(env, &operations, |operation| &operation.source)) {
        let Ok(Some(source)) = source else { continue };
        let changes_content = source.agent.target.is_some_and(|target| target.render_refresh_line(now).is_some());
        if expires_soon(&source, now) && (!changes_content || has_aged(operation, now)) {
            let _ = refresh_session(&source, now);
        }
    }
}

fn expires_soon(session: &Session, now: Timestamp) -> bool {
    session.get_expiry().is_some_and(|expiry| expiry.duration_since(now) < MIN_RESTORED_LIFETIME)
}

/// Whether `operation` is more than a day old. Otherwise the source has lost no significant lifetime, and an undo
/// restores it unchanged.
pub(super) fn has_aged(operation: &Operation, now: Timestamp) -> bool {
    now.duration_since(operation.time) > SignedDuration::from_hours(24)
}

impl Transaction {
    /// Restarts the retention period of `target`, which `operation` reuses.
    pub(crate) fn refresh_target(&mut self, operation: &mut Operation, target: &Session) -> Result<()> {
        let now = Timestamp::now();
        let is_idle = target.get_last_activity().is_some_and(|time| now.duration_since(time) > MAX_IDLE_TIME);
        if target.get_retention_days().is_none() || !is_idle {
            return Ok(());
        }
        let previous_sha256 = hash::hash_file(&target.path)?;
        refresh_session(target, now)?;
        let sha256 = hash::hash_file(&target.path)?;
        // Record the new hash, so that an undo does not mistake the refresh for a change by the user.
        let unchanged_file = operation.created.files.iter_mut().find(|file| file.sha256 == previous_sha256);
        if let Some(file) = unchanged_file
            && sha256 != previous_sha256
        {
            file.sha256 = sha256;
            if self.journal.get(&operation.id).is_some() {
                self.journal.add_operations([&*operation])?;
            }
        }
        Ok(())
    }
}
