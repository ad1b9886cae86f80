//! The single check of whether a copy of a conversation may be deleted or removed from its store.
//!
//! It passes only after another complete copy has been read and compared. Journal states, row counts and the existence
//! of a file are not sufficient.

use std::collections::HashSet;
use std::path::Path;

use jiff::Timestamp;

use super::locator::{TargetComparison, locate_sessions};
use super::snapshot::Snapshot;
use super::{Journal, Operation, OperationState, expiry, restore};
use crate::dialogue::{self, Message, contains_content};
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::Counter;
use crate::readers::{ParsedSession, ReadOptions};
use crate::stores::Session;
use crate::stores::native::{SessionRelation, compare_sessions};

/// A retention of at least this many days counts as permanent.
const PERMANENT_RETENTION_DAYS: u32 = 730;
const FORCE_HINT: &str = "restore the original with `asb undo`, or delete it anyway with --force";

/// The copy to delete, with the remaining copy as its store lists it now, or `None` if that no longer exists.
pub(super) enum Deletion<'a> {
    /// A target that its user has not changed.
    Target { target: &'a Session, source: Option<&'a Session> },
    /// A source, which is only moved to a backup.
    Source { target: Option<&'a Session> },
    /// A backup whose rows could not be restored exactly.
    RestoredBackup { source: Option<&'a Session> },
    /// A backup, permanently.
    Backup { target: Option<&'a Session> },
    /// The backup of a session that a restore or a relocation has replaced, permanently.
    ReplacedBackup { target: Option<&'a Session> },
    /// A restored session. `origin` is its copy in the backup or the home that it came from.
    Restored { target: &'a Session, origin: Option<&'a Session> },
}

/// Succeeds only if `deletion`, which concerns `operation`, leaves a complete copy of the conversation.
pub(super) fn verify_deletion(env: &Env, journal: &Journal, operation: &Operation, deletion: Deletion) -> Result<()> {
    match deletion {
        Deletion::Target { target, source } => verify_source_replaces_target(operation, source, target),
        Deletion::Source { target } => verify_target_has_dialogue(operation, target),
        // The dialogue is in files, which were restored byte for byte.
        Deletion::RestoredBackup { source: Some(source) } if !source.is_in_shared_file => Ok(()),
        Deletion::RestoredBackup { source } => verify_source_replaces_backup(env, journal, operation, source),
        Deletion::Backup { target } => verify_copy_replaces_backup(env, journal, operation, target),
        Deletion::ReplacedBackup { target } => verify_target_replaces_backup(journal, operation, target),
        Deletion::Restored { target, origin } => verify_origin_replaces_target(operation, target, origin),
    }
}

/// The operation's digest is that of the session that it set aside.
fn verify_target_replaces_backup(journal: &Journal, operation: &Operation, target: Option<&Session>) -> Result<()> {
    let backup_directory = journal.get_backup_directory(operation);
    if restore::inspect_backup(&backup_directory, operation)?.has_grown {
        return Err(new_purge_error(
            &backup_directory,
            "the client wrote to the original after it was set aside".into(),
        ));
    }
    let Some(target) = target else { return Err(new_missing_target_error(operation).hint(FORCE_HINT)) };
    let mut parsed = target.read(ReadOptions::default())?;
    parsed.dialogue.remove_images();
    if operation.message_count > 0 && operation.compare_dialogue(&parsed) == TargetComparison::Different {
        return Err(new_missing_target_error(operation).hint(FORCE_HINT));
    }
    Ok(())
}

fn verify_origin_replaces_target(operation: &Operation, target: &Session, origin: Option<&Session>) -> Result<()> {
    let compare_copy = |origin: &Session| match &origin.archive {
        Some(archive) => compare_sessions(target, &archive.unpack(&origin.id)?.session),
        None => compare_sessions(target, origin),
    };
    if let Some(Ok(SessionRelation::Same | SessionRelation::Prefix)) = origin.map(compare_copy) {
        return Ok(());
    }
    let origin_path = operation.get_origin().unwrap_or(Path::new(""));
    let cause =
        format!("this no longer has session {}, so the restored one may be the only copy and is kept", target.id);
    Err(Error::at(ErrorCode::PossibleLoss, origin_path, cause)
        .hint("make the backup available again, or use `asb delete`"))
}

/// Whether the first `message_count` messages have `digest`.
pub(super) fn starts_with_digest(messages: &[Message], message_count: usize, digest: &str, session_id: &str) -> bool {
    messages.get(..message_count).is_some_and(|prefix| dialogue::compute_digest(prefix, session_id) == digest)
}

fn verify_source_replaces_backup(
    env: &Env,
    journal: &Journal,
    operation: &Operation,
    source: Option<&Session>,
) -> Result<()> {
    let original = Snapshot::from_backup(env, journal, operation)?.read()?;
    if let Some(source) = source {
        let restored = source.read(ReadOptions::default())?;
        if contains_content(&restored.dialogue.messages, &original.dialogue.messages) {
            return Ok(());
        }
    }
    let cause = format!("newer rows of session {} conflict with the saved ones", operation.source.id);
    Err(Error::at(ErrorCode::Exists, &operation.source.path, cause)
        .hint("delete the newer session in its client, and undo again"))
}

fn verify_source_replaces_target(operation: &Operation, source: Option<&Session>, target: &Session) -> Result<()> {
    let new_error = |code, condition: &str| {
        let cause =
            format!("the source {condition}, so the target {} may be the only copy and is kept", target.display_path());
        Error::at(code, &operation.source.path, cause).hint("delete the target in its client if you do not need it")
    };
    let Some(source) = source else { return Err(new_error(ErrorCode::NotFound, "no longer exists")) };
    let messages = match source.read(ReadOptions::default()) {
        Ok(parsed) => parsed.dialogue.messages,
        Err(error) => return Err(new_error(error.code, &format!("cannot be read ({})", error.cause))),
    };
    let has_same_prefix = operation.fingerprints.as_ref().is_some_and(|recorded| {
        starts_with_digest(&messages, recorded.source_message_count, &recorded.source_digest, &source.id)
    });
    if !has_same_prefix && !contains_content(&messages, &target.read(ReadOptions::default())?.dialogue.messages) {
        return Err(new_error(ErrorCode::PossibleLoss, "no longer contains the copied dialogue"));
    }
    let now = Timestamp::now();
    if expiry::has_aged(operation, now) && source.get_expiry().is_some_and(|expiry| expiry <= now) {
        return Err(new_error(ErrorCode::PossibleLoss, "is past its client's retention period"));
    }
    Ok(())
}

fn verify_target_has_dialogue(operation: &Operation, target: Option<&Session>) -> Result<()> {
    match target.map(|target| operation.compare_target(target)).transpose()? {
        Some(TargetComparison::Same | TargetComparison::Extended) => Ok(()),
        _ => Err(new_missing_target_error(operation)),
    }
}

fn new_missing_target_error(operation: &Operation) -> Error {
    let cause = format!("the target of operation {} is missing or no longer contains the dialogue", operation.id);
    Error::at(ErrorCode::PossibleLoss, &operation.target.path, cause)
}

fn new_purge_error(backup_directory: &Path, cause: String) -> Error {
    Error::at(ErrorCode::PossibleLoss, backup_directory, cause).hint(FORCE_HINT)
}

/// Succeeds if the target, or a later copy of it, is permanent and contains the dialogue of the backup.
fn verify_copy_replaces_backup(
    env: &Env,
    journal: &Journal,
    operation: &Operation,
    target: Option<&Session>,
) -> Result<()> {
    let backup_directory = journal.get_backup_directory(operation);
    let status = restore::inspect_backup(&backup_directory, operation)?;
    if let Some(path) = &status.continuation {
        let cause = format!("the client wrote to {} after the move, and that file needs the original", path.display());
        return Err(new_purge_error(&backup_directory, cause));
    }

    // Current fingerprints make it unnecessary to read the backup. Release 0.1.0 recorded none, and may have carried
    // less than this release reads.
    let fingerprints = if status.has_grown { None } else { operation.fingerprints.as_ref() };
    if let Some(fingerprints) = fingerprints {
        check_dialogue_carried(&fingerprints.uncarried, &backup_directory)?;
    }
    let mut error = new_missing_target_error(operation);
    if let Some(target) = target {
        if let Err(expiry_error) = check_permanence(target) {
            error = expiry_error;
        } else if fingerprints.is_some() && verify_target_has_dialogue(operation, Some(target)).is_ok() {
            return Ok(());
        }
    }

    // Otherwise the backup is read, and compared with each permanent copy.
    let mut permanent_copies = Vec::new();
    for copy in target.cloned().into_iter().chain(find_later_copies(env, journal, operation)) {
        match check_permanence(&copy) {
            Ok(()) => permanent_copies.push(copy),
            Err(expiry_error) => error = expiry_error,
        }
    }
    if !permanent_copies.is_empty() {
        let original = Snapshot::from_backup(env, journal, operation).and_then(|snapshot| snapshot.read());
        let original = original.map_err(|error| {
            let cause = format!("the original cannot be compared with its copy: {}", error.cause);
            new_purge_error(&backup_directory, cause)
        })?;
        if fingerprints.is_none() {
            check_dialogue_carried(&original.stats.list_uncarried(), &backup_directory)?;
        }
        if is_contained_in_any(original, &permanent_copies) {
            return Ok(());
        }
    }
    Err(error.hint(FORCE_HINT))
}

/// Ignores abandoned branches and sub-agents: they are not part of the dialogue, and the move has reported them.
fn check_dialogue_carried(uncarried: &[Counter], backup_directory: &Path) -> Result<()> {
    let mut counters = uncarried.to_vec();
    counters.retain(|counter| !counter.is_outside_dialogue());
    if !counters.is_empty() {
        return Err(new_purge_error(backup_directory, describe_uncarried(&counters)));
    }
    Ok(())
}

/// Whether a readable one of `copies` contains the dialogue of `original`, verbatim or redacted.
fn is_contained_in_any(original: ParsedSession, copies: &[Session]) -> bool {
    let mut redacted = original.dialogue.clone();
    redacted.redact();
    for copy in copies {
        let Ok(parsed) = copy.read(ReadOptions::default()) else { continue };
        let messages = &parsed.dialogue.messages;
        if contains_content(messages, &original.dialogue.messages) || contains_content(messages, &redacted.messages) {
            return true;
        }
    }
    false
}

/// The sessions that were converted from the target of `operation`, directly or transitively.
fn find_later_copies(env: &Env, journal: &Journal, operation: &Operation) -> Vec<Session> {
    let mut copy_ids = HashSet::from([(&operation.target.agent, operation.target.get_unique_id())]);
    let mut later_operations = Vec::new();
    for other in journal.conversions() {
        if other.state != OperationState::Writing
            && copy_ids.contains(&(&other.source.agent, other.source.get_unique_id()))
        {
            copy_ids.insert((&other.target.agent, other.target.get_unique_id()));
            later_operations.push(other);
        }
    }
    locate_sessions(env, &later_operations, |operation| &operation.target).into_iter().flatten().flatten().collect()
}

/// Fails if the client of `copy` deletes idle sessions.
pub(crate) fn check_permanence(copy: &Session) -> Result<()> {
    match copy.get_retention_days() {
        Some(days) if days < PERMANENT_RETENTION_DAYS => {
            let setting = copy.agent.target.map_or("", |target| target.get_retention_setting());
            let cause =
                format!("{} deletes a session after {days} idle days (`{setting}` in its settings)", copy.agent.label);
            Err(Error::at(ErrorCode::PossibleLoss, copy.display_path(), cause))
        }
        _ => Ok(()),
    }
}

pub(crate) fn describe_uncarried(counters: &[Counter]) -> String {
    let names: Vec<String> = counters.iter().map(Counter::to_string).collect();
    format!("the original has user content that its copy lacks ({})", names.join(", "))
}
