//! `--update`: choosing the linked session that a source continues, and preparing the append of its missing turns.

use std::io::{self, Read};

use jiff::Timestamp;

use super::job::ConversionJob;
use super::linked_sessions::LinkedSession;
use super::prepare::{PreparedSession, SourceSession, TargetAction};
use super::{Conversion, ConversionStatus, cwd, render};
use crate::changes::{AppendPlan, CreatedItems, RemovalPlan};
use crate::cut::{Fingerprints, LockedPlan, NewAppend, NewCopy, Operation, OperationState, SessionLocator};
use crate::dialogue::{self, Alignment, Dialogue};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{ConversionStats, Manifest, MessageCounts, TargetInfo, WarningCode};
use crate::readers::{ParsedSession, ReadOptions};
use crate::support::files::FileVersion;
use crate::support::{compression, jsonl, project_paths};
use crate::writers::{AppendBase, WriteRequest};

const OPEN_HINT: &str = "close that session in its client and try again, or omit --update to create a new copy";

/// A linked session that was read and compared with the source.
struct Candidate<'a> {
    linked: &'a LinkedSession,
    /// The version of its file from before it was read.
    version: Option<FileVersion>,
    parsed: ParsedSession,
    alignment: Alignment,
}

/// `None` if the source needs a new copy. A warning then says why no linked session is updated.
pub fn prepare_update(
    job: &ConversionJob,
    source: &mut SourceSession,
    linked_sessions: &[&LinkedSession],
) -> Result<Option<PreparedSession>> {
    // The conversion reports an empty source.
    if source.parsed.dialogue.messages.is_empty() {
        return Ok(None);
    }
    let Some(candidate) = select_candidate(job, source, linked_sessions)? else { return Ok(None) };
    let target_id = &candidate.linked.session.id;
    match candidate.alignment {
        Alignment::Contained => {
            let operation = build_operation(job, source, &candidate);
            let stats = source.parsed.stats.clone();
            Ok(Some(build_prepared(job, source, &candidate, operation, MessageCounts::default(), &stats)))
        }
        Alignment::Diverged { source_index } => {
            let message = format!(
                "the linked session {target_id} has other turns from message {} of the source on, \
                 so it is unchanged and a new copy is created",
                source_index + 1
            );
            source.parsed.stats.warn(WarningCode::Diverged, message);
            Ok(None)
        }
        Alignment::Behind { first_missing_index } => match prepare_append(job, source, &candidate, first_missing_index)
        {
            Err(error) if error.code == ErrorCode::Unsupported => {
                let message =
                    format!("the linked session {target_id} is not updated, so a new copy is created: {}", error.cause);
                source.parsed.stats.warn(WarningCode::NotUpdated, message);
                Ok(None)
            }
            result => result.map(Some),
        },
    }
}

/// The session that has all turns of the source; else the one that lacks the fewest; else the one that diverged last.
fn select_candidate<'a>(
    job: &ConversionJob,
    source: &mut SourceSession,
    linked_sessions: &[&'a LinkedSession],
) -> Result<Option<Candidate<'a>>> {
    let dialogue = &source.parsed.dialogue;
    let mut requested_cwd = None;
    if job.options.cwd.is_some() || !job.options.map_cwd.is_empty() {
        let stats = &mut ConversionStats::default();
        requested_cwd = Some(cwd::choose_cwd(job.env, job.options, dialogue.cwd.as_deref(), true, stats)?);
    }
    let mut best: Option<Candidate> = None;
    for &linked in linked_sessions {
        let version = FileVersion::read(&linked.session.path);
        let parsed = match linked.session.read(ReadOptions::default()) {
            Ok(parsed) => parsed,
            // A retry may find the session unlocked, so a new copy would be premature.
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                let message = format!("the linked session {} cannot be read: {}", linked.session.id, error.cause);
                source.parsed.stats.warn(WarningCode::NotUpdated, message);
                continue;
            }
        };
        if let (Some(requested), Some(cwd)) = (&requested_cwd, &parsed.dialogue.cwd)
            && !project_paths::is_same_path(requested, cwd)
        {
            continue;
        }
        let alignment = dialogue::align_dialogues(&dialogue.messages, &parsed.dialogue.messages);
        if best.as_ref().is_none_or(|best| rank_alignment(alignment) > rank_alignment(best.alignment)) {
            best = Some(Candidate { linked, version, parsed, alignment });
        }
        if alignment == Alignment::Contained {
            break;
        }
    }
    Ok(best)
}

fn rank_alignment(alignment: Alignment) -> (u8, usize) {
    match alignment {
        Alignment::Contained => (2, 0),
        Alignment::Behind { first_missing_index } => (1, first_missing_index),
        Alignment::Diverged { source_index } => (0, source_index),
    }
}

fn prepare_append(
    job: &ConversionJob,
    source: &SourceSession,
    candidate: &Candidate,
    first_missing_index: usize,
) -> Result<PreparedSession> {
    let target = &candidate.linked.session;
    let mut turns = source.parsed.dialogue.clone();
    let mut stats = source.parsed.stats.clone();
    let activity = source.parsed.activity.clone();
    let context =
        render::TargetContext { id: &target.id, now: job.start_time, first_message_index: Some(first_missing_index) };
    render::adapt_dialogue(job, source.session, &context, &mut turns, activity, &mut stats, &mut |_| {})?;
    let plan = plan_append(job, candidate, &turns)?;
    let locked_plan = lock_target(job, candidate.linked)?;

    let messages = [&candidate.parsed.dialogue.messages[..], &turns.messages].concat();
    let file_size = candidate.version.map_or(0, |version| version.size);
    let operation = Operation {
        message_count: messages.len(),
        digest: dialogue::compute_digest(&messages, &target.id),
        append: Some(Box::new(plan.to_record(file_size, locked_plan.plan.guards.dependent_ids.clone()))),
        manifest_path: job
            .env
            .asb_home()
            .join("manifests")
            .join(format!("{}.json", job.format_operation_id(source.index))),
        ..build_operation(job, source, candidate)
    };
    let mut prepared =
        build_prepared(job, source, candidate, operation, dialogue::count_messages(&turns.messages), &stats);
    let manifest = prepared.conversion.manifest.to_file_content()?;
    let append = NewAppend { plan, base_version: candidate.version, manifest, _locked_plan: locked_plan };
    prepared.action = TargetAction::Append(Box::new(append));
    prepared.conversion.status = ConversionStatus::Preview;
    Ok(prepared)
}

fn plan_append(job: &ConversionJob, candidate: &Candidate, turns: &Dialogue) -> Result<AppendPlan> {
    let target = &candidate.linked.session;
    let spool = &job.create_spool();
    let request = WriteRequest {
        spool,
        id: &target.id,
        cwd: candidate.parsed.dialogue.cwd.as_deref().unwrap_or_default(),
        now: Timestamp::now(),
        output_path: None,
        dialogue: turns,
        random: render::create_random_generator().into(),
    };
    let mut plan =
        job.writer.plan_append(&request, &AppendBase { path: &target.path, cursor: &candidate.parsed.cursor })?;
    // The first new line must not continue an unterminated one. A zstd frame contains only complete lines.
    if let Some(lines) = &mut plan.lines
        && job.is_apply
        && !compression::has_zstd_extension(&target.path)
        && jsonl::read_tail(&target.path, 1)? != b"\n"
    {
        let mut writer = spool.create_writer();
        io::copy(&mut b"\n".chain(lines.open()?), &mut writer)?;
        *lines = writer.finish()?;
    }
    Ok(plan)
}

/// Fails if the session may be open, because a running client would lose the new turns.
fn lock_target(job: &ConversionJob, linked: &LinkedSession) -> Result<LockedPlan> {
    let Some(plan) = linked.take_removal_plan() else {
        return Err(Error::new(ErrorCode::Unsupported, "another session of this run updates it"));
    };
    let mut plan: RemovalPlan = plan?;
    if let Err(error) = linked.session.check_not_current(job.env) {
        plan.guards.add_blocker(error);
    }
    let is_inferred = plan.guards.infers_open_state;
    LockedPlan::acquire(plan, job.is_apply).map_err(|error| match error.code {
        ErrorCode::SessionOpen if is_inferred => error.hint(format!("{OPEN_HINT}; if it is not open, add --force")),
        ErrorCode::SessionOpen | ErrorCode::QueuedInput => error.hint(OPEN_HINT),
        _ => error,
    })
}

/// An operation on the linked session that changes nothing.
fn build_operation(job: &ConversionJob, source: &SourceSession, candidate: &Candidate) -> Operation {
    let target = &candidate.linked.session;
    let messages = &candidate.parsed.dialogue.messages;
    Operation {
        id: job.format_operation_id(source.index),
        run_id: job.run_id.clone(),
        time: job.start_time,
        state: OperationState::Writing,
        source: SessionLocator::from_session(source.session),
        target: SessionLocator::from_session(target),
        manifest_path: candidate.linked.manifest_path.clone(),
        resume_command: target.get_resume_command(),
        message_count: messages.len(),
        digest: dialogue::compute_digest(messages, &target.id),
        created: CreatedItems::default(),
        replaces: None,
        append: None,
        replacement: None,
        fingerprints: Some(Fingerprints {
            source_message_count: source.parsed.dialogue.messages.len(),
            source_digest: dialogue::compute_digest(&source.parsed.dialogue.messages, &source.session.id),
            ..Fingerprints::default()
        }),
    }
}

/// The report of a session that is already copied.
fn build_prepared(
    job: &ConversionJob,
    source: &SourceSession,
    candidate: &Candidate,
    operation: Operation,
    carried: MessageCounts,
    stats: &ConversionStats,
) -> PreparedSession {
    let target = candidate.linked.session.clone();
    let target_info = TargetInfo {
        format: target.agent.name,
        path: target.display_path(),
        session_id: target.id.clone(),
        cwd: candidate.parsed.dialogue.cwd.clone().unwrap_or_default(),
        cli_version: target.agent.version,
        sha256: operation.digest.clone(),
        store: None,
        title: None,
    };
    let conversion = Conversion {
        status: ConversionStatus::AlreadyCopied,
        is_update: operation.is_append(),
        manifest: Manifest::new(source.session.describe(&source.parsed), target_info, carried, stats),
        manifest_path: operation.manifest_path.clone(),
        title: candidate.parsed.dialogue.title.clone(),
        resume: operation.resume_command.clone(),
        resume_env: job.get_resume_env(),
        operation: None,
        set_aside: None,
    };
    let copy = NewCopy::without_additions(operation);
    PreparedSession { conversion, copy, action: TargetAction::Keep, target, locked_plan: None }
}
