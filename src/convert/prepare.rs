//! Turns one source session into an operation and the additions that write its target. It only reads from disk.

use super::job::ConversionJob;
use super::linked_sessions::LinkedSessions;
use super::prior_copies::{CopyKey, PriorCopies, PriorCopy};
use super::render::{RenderedTarget, render_target};
use super::{Conversion, ConversionStatus, SetAside, move_checks, update};
use crate::changes::{Addition, CreatedItems};
use crate::cut::{Fingerprints, LockedPlan, NewAppend, NewCopy, Operation, OperationState, SessionLocator};
use crate::dialogue::{self, DigestCache};
use crate::error::Result;
use crate::manifest::{Manifest, TargetInfo, WarningCode};
use crate::readers::{ParsedSession, ReadOptions};
use crate::stores::Session;
use crate::writers::WritePlan;

/// A session that is ready for the transaction.
pub struct PreparedSession {
    /// The report for the user. It describes a preview until the transaction updates it.
    pub conversion: Conversion,
    /// It has additions only for [`TargetAction::Write`].
    pub copy: NewCopy,
    pub action: TargetAction,
    pub target: Session,
    /// `Some` for a move.
    pub locked_plan: Option<LockedPlan>,
}

/// What the transaction does with a target.
pub enum TargetAction {
    Write,
    /// A prior copy is reused, and protected from its client's clean-up.
    Refresh,
    Append(Box<NewAppend>),
    /// A linked session already has every turn.
    Keep,
}

/// A source that has been read.
pub struct SourceSession<'a> {
    pub session: &'a Session,
    /// Its index in the run.
    pub index: usize,
    pub parsed: ParsedSession,
}

/// The sessions at the destination that earlier operations relate to the sources.
#[derive(Default)]
pub struct ExistingTargets {
    pub prior_copies: PriorCopies,
    pub linked_sessions: LinkedSessions,
}

impl PreparedSession {
    pub fn iter_additions(&self) -> impl Iterator<Item = &Addition> {
        self.copy.content.iter().chain(&self.copy.registration)
    }
}

/// Prepares `source`, which has `index` in the run. A move passes the `locked_plan` for its removal.
pub fn prepare_session(
    job: &ConversionJob,
    source: &Session,
    index: usize,
    mut locked_plan: Option<LockedPlan>,
    existing: &ExistingTargets,
) -> Result<PreparedSession> {
    let needs_activity = job.options.tool_notes || job.options.handoff_tokens.is_some();
    let parsed = source.read(ReadOptions { hash: true, activity: needs_activity, ..ReadOptions::default() })?;
    let mut read_source = SourceSession { session: source, index, parsed };
    if let Some(prepared) = update::prepare_update(job, &mut read_source, &existing.linked_sessions.list_for(source))? {
        return Ok(prepared);
    }
    let parsed = read_source.parsed;
    let source_info = source.describe(&parsed);
    let ParsedSession { mut dialogue, activity, mut stats, .. } = parsed;
    if let Some(locked_plan) = &mut locked_plan {
        move_checks::check_source(source, &mut locked_plan.plan, job.is_forced(), &mut stats)?;
    }
    if source.agent == job.options.to
        && !job.is_apply
        && source.agent.target.is_some_and(|target| target.get_native_format().is_some())
    {
        let message = "this copy has only the dialogue, under a new ID; to keep the ID and the tool history, use \
                       `asb backup` and `asb restore`, or `asb relocate`";
        stats.warn(WarningCode::SameAgent, message);
    }
    let source_message_count = dialogue.messages.len();

    // Choose the target: a prior copy with the same content, or else the rendered session.
    let mut digest_cache = DigestCache::default();
    let rendered = render_target(job, source, index, &mut dialogue, activity, &mut stats, &mut digest_cache)?;
    let key = CopyKey::new(job, &rendered, dialogue.title.as_deref());
    let prior_copy = existing.prior_copies.find_match(source, &key, &mut stats);
    let target = prior_copy.map_or(&rendered.session, |prior| &prior.target).clone();
    if let Some(move_options) = job.options.moving {
        move_checks::check_target(source, &target, move_options, &mut stats)?;
    }

    // Describe the conversion for the journal and the manifest.
    let stored_title = rendered.plan.stored_title.as_deref().or(key.title);
    let fingerprints = Fingerprints {
        source_message_count,
        source_digest: rendered.source_digest.clone(),
        settings_hash: key.hash_settings(&target.id),
        title_hash: Fingerprints::hash_values(&target.id, &[stored_title]),
        target_rows_hash: None,
        uncarried: stats.list_uncarried(),
    };
    let operation = build_operation(job, index, source, &target, &rendered, fingerprints);
    let target_info = describe_target(&target, &rendered, prior_copy);
    let manifest = Manifest::new(source_info, target_info, dialogue::count_messages(&dialogue.messages), &stats);
    let copy = match prior_copy {
        Some(prior) => reuse_prior_copy(operation, &prior.operation, locked_plan.is_some()),
        None => build_new_copy(operation, rendered.plan, &manifest, digest_cache)?,
    };

    let action = if prior_copy.is_some() { TargetAction::Refresh } else { TargetAction::Write };
    let is_already_copied = prior_copy.is_some() && locked_plan.is_none();
    let conversion = Conversion {
        status: if is_already_copied { ConversionStatus::AlreadyCopied } else { ConversionStatus::Preview },
        is_update: false,
        manifest,
        manifest_path: copy.operation.manifest_path.clone(),
        title: dialogue.title,
        resume: copy.operation.resume_command.clone(),
        resume_env: job.get_resume_env(),
        operation: is_already_copied.then(|| copy.operation.id.clone()),
        set_aside: locked_plan.as_ref().and_then(|locked_plan| preview_backup(job, source, locked_plan)),
    };
    Ok(PreparedSession { conversion, copy, action, target, locked_plan })
}

/// The operation, without its created items.
fn build_operation(
    job: &ConversionJob,
    index: usize,
    source: &Session,
    target: &Session,
    rendered: &RenderedTarget,
    fingerprints: Fingerprints,
) -> Operation {
    Operation {
        id: job.format_operation_id(index),
        run_id: job.run_id.clone(),
        time: job.start_time,
        state: OperationState::Writing,
        source: SessionLocator::from_session(source),
        target: SessionLocator::from_session(target),
        manifest_path: rendered.plan.manifest_path.clone().unwrap_or_else(|| target.get_manifest_path()),
        resume_command: rendered.plan.resume_command.clone(),
        message_count: rendered.message_count,
        digest: rendered.digest.clone(),
        created: CreatedItems::default(),
        replaces: None,
        append: None,
        replacement: None,
        fingerprints: Some(fingerprints),
    }
}

fn describe_target(target: &Session, rendered: &RenderedTarget, prior_copy: Option<&PriorCopy>) -> TargetInfo {
    let created = match prior_copy {
        Some(prior) => &prior.operation.created,
        None => &CreatedItems::from_additions(&rendered.plan.content),
    };
    let main_path = prior_copy.map_or(&target.path, |prior| &prior.operation.target.path);
    let main_file = created.files.iter().find(|file| file.path == *main_path);
    TargetInfo {
        format: target.agent.name,
        path: target.display_path(),
        session_id: target.id.clone(),
        cwd: rendered.cwd.clone(),
        cli_version: target.agent.version,
        sha256: main_file.map_or(&rendered.digest, |file| &file.sha256).clone(),
        store: rendered.plan.store.clone(),
        title: None,
    }
}

/// The backup that a move will keep; `None` with `--purge`.
fn preview_backup(job: &ConversionJob, source: &Session, locked_plan: &LockedPlan) -> Option<SetAside> {
    if job.options.moving?.purge {
        return None;
    }
    // The size of rows is known only once they are saved.
    let bytes = if source.is_in_shared_file { 0 } else { locked_plan.get_byte_count() };
    Some(SetAside { path: job.env.asb_home().join("set-aside"), bytes })
}

/// A repeated copy reuses the `prior` operation. A move is a new operation that adopts the target of `prior`, so that
/// undoing the move removes that target.
fn reuse_prior_copy(new_operation: Operation, prior: &Operation, is_move: bool) -> NewCopy {
    let mut operation = prior.clone();
    if is_move {
        let Operation { id, run_id, time, source, mut fingerprints, .. } = new_operation;
        if let (Some(current), Some(recorded)) = (&mut fingerprints, &prior.fingerprints) {
            current.title_hash = recorded.title_hash.clone();
            current.target_rows_hash = recorded.target_rows_hash.clone();
        }
        let replaces = (prior.state == OperationState::Copied).then(|| prior.id.clone());
        operation = Operation { id, run_id, time, source, replaces, fingerprints, ..operation };
    }
    NewCopy::without_additions(operation)
}

/// Adds the manifest file to the additions of `plan`, and records all of them in `operation`.
fn build_new_copy(
    operation: Operation,
    plan: WritePlan,
    manifest: &Manifest,
    digest_cache: DigestCache,
) -> Result<NewCopy> {
    let WritePlan { mut content, registration, manifest_title, .. } = plan;
    let mut stored_manifest = manifest.clone();
    stored_manifest.target.title = manifest_title;
    content.insert(0, Addition::new_file(&operation.manifest_path, stored_manifest.to_file_content()?));
    let created = CreatedItems::from_additions(content.iter().chain(&registration));
    Ok(NewCopy { operation: Operation { created, ..operation }, content, registration, digest_cache })
}
