//! Rendering a dialogue as a new session of the target agent.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::{Timestamp, ToSpan};

use super::job::ConversionJob;
use super::{Options, Output, cwd};
use crate::activity::handoff::{self, HandoffOptions};
use crate::activity::{self, Activity};
use crate::dialogue::normalize::{self, EditHook, NormalizeOptions, SourceDigest};
use crate::dialogue::{Dialogue, DigestCache};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{ConversionStats, Counter, WarningCode};
use crate::stores::{Session, SessionEntry};
use crate::writers::{WritePlan, WriteRequest};

/// A new target that has not been written yet.
pub struct RenderedTarget {
    pub session: Session,
    pub cwd: String,
    /// The message count and the digest of the normalized dialogue.
    pub message_count: usize,
    pub digest: String,
    /// The digest of the dialogue before it was adapted.
    pub source_digest: String,
    pub plan: WritePlan,
}

/// Adds `activity` to `dialogue` as text, redacts and normalizes it in place, and renders it.
/// `index` is that of `source` in the run.
pub fn render_target(
    job: &ConversionJob,
    source: &Session,
    index: usize,
    dialogue: &mut Dialogue,
    activity: Activity,
    stats: &mut ConversionStats,
    digest_cache: &mut DigestCache,
) -> Result<RenderedTarget> {
    if job.is_model_overridden() && !job.target.supports_model_override() {
        let message = format!(
            "{} resumes with its configured model; --provider and --model have no effect",
            job.options.to.label
        );
        stats.warn(WarningCode::ModelIgnored, message);
    }
    // Some clients page their lists by time, so the sessions of a batch differ by a millisecond.
    let now = job.start_time.checked_sub((index as i64).milliseconds()).unwrap_or(job.start_time);
    let id = job.target.generate_id(now);
    let mut source_digest = SourceDigest::new(&dialogue.messages, &source.id);
    let context = TargetContext { id: &id, now, first_message_index: None };
    adapt_dialogue(job, source, &context, dialogue, activity, stats, &mut |messages| {
        source_digest.get_or_compute(messages, digest_cache);
    })?;
    let must_exist = !job.target.get_limits().is_passthrough;
    let cwd = cwd::choose_cwd(job.env, job.options, dialogue.cwd.as_deref(), must_exist, stats)?;

    let portable_path = job.get_portable_path(&id);
    let ((source_digest, digest), plan) = rayon::join(
        || {
            let source_digest = source_digest.get_or_compute(&dialogue.messages, digest_cache).to_owned();
            (source_digest, digest_cache.compute_digest(&dialogue.messages, &id))
        },
        || {
            let random = create_random_generator().into();
            let output_path = portable_path.as_deref();
            let spool = &job.create_spool();
            job.writer.plan_session(&WriteRequest { id: &id, cwd: &cwd, now, output_path, dialogue, random, spool })
        },
    );
    let mut plan = plan?;
    for counter in plan.counters.drain(..) {
        stats.increment(counter);
    }
    stats.warnings.append(&mut plan.warnings);

    let home = portable_path.is_none().then(|| Arc::new(job.destination.home.clone()));
    let entry = SessionEntry {
        id,
        path: plan.path.clone(),
        is_in_shared_file: plan.is_in_shared_file,
        cwd: Some(cwd.clone()),
        ..SessionEntry::default()
    };
    let session = Session::new(job.options.to, home, entry);
    if portable_path.is_none() {
        plan.resume_command = session.get_resume_command();
    }
    Ok(RenderedTarget { session, cwd, message_count: dialogue.messages.len(), digest, source_digest, plan })
}

/// The generator for the IDs of a session's records.
pub fn create_random_generator() -> fastrand::Rng {
    fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().1)
}

/// The session for which a dialogue is adapted.
pub struct TargetContext<'a> {
    pub id: &'a str,
    pub now: Timestamp,
    /// For an append, the index of the first message that the target lacks.
    pub first_message_index: Option<usize>,
}

/// Turns `dialogue` into exactly the messages that the target receives.
pub fn adapt_dialogue(
    job: &ConversionJob,
    source: &Session,
    target: &TargetContext,
    dialogue: &mut Dialogue,
    activity: Activity,
    stats: &mut ConversionStats,
    before_edit: EditHook,
) -> Result<()> {
    let Options { redact, tool_notes, handoff_tokens, .. } = *job.options;
    if redact || tool_notes || handoff_tokens.is_some() || target.first_message_index.is_some() {
        before_edit(&dialogue.messages);
    }
    add_activity(job, source, target, dialogue, activity, stats);
    if redact {
        stats.add(Counter::RedactedSecret, dialogue.redact());
    }
    normalize_dialogue(job, source, target, dialogue, stats, before_edit)
}

/// Adds the handoff or the tool notes that the options request, and removes the messages that the target has.
fn add_activity(
    job: &ConversionJob,
    source: &Session,
    target: &TargetContext,
    dialogue: &mut Dialogue,
    activity: Activity,
    stats: &mut ConversionStats,
) {
    let first_message_index = target.first_message_index.unwrap_or(0);
    let Some(handoff_tokens) = job.options.handoff_tokens else {
        dialogue.messages.drain(..first_message_index);
        if job.options.tool_notes {
            activity::insert_tool_notes(&mut dialogue.messages, &activity.skip_messages(first_message_index));
        }
        return;
    };
    // Only the source has the other tool calls, but a move removes it.
    let show_command = if job.options.moving.is_some() || source.spool_directory.is_some() {
        format_show_command(job, source, target.id)
    } else {
        let path = quote_path(Path::new(&source.display_path()));
        Some(format!("asb show {path} --from {} --tool-notes", source.agent.name))
    };
    let options = HandoffOptions {
        source_label: source.agent.label,
        // The other half of the live context is for the dialogue.
        max_tokens: match job.get_max_context() {
            0 => handoff_tokens,
            max_context => handoff_tokens.min(max_context / 2),
        },
        has_all_tool_notes: job.options.tool_notes,
        show_command: show_command.as_deref(),
        first_message_index,
    };
    stats.add(Counter::RedactedSecret, handoff::add_handoff(dialogue, &activity, &options));
}

/// Applies the target's limits to `dialogue`. Fails if it has no message afterwards.
fn normalize_dialogue(
    job: &ConversionJob,
    source: &Session,
    target: &TargetContext,
    dialogue: &mut Dialogue,
    stats: &mut ConversionStats,
    before_edit: EditHook,
) -> Result<()> {
    let limits = job.target.get_limits();
    let max_context = job.get_max_context();
    let show_command = format_show_command(job, source, target.id);
    let is_continuation = target.first_message_index.is_some();
    let options = NormalizeOptions {
        limits,
        max_context,
        show_command: show_command.as_deref(),
        now: target.now,
        is_continuation,
    };
    normalize::normalize_for_target(dialogue, &options, stats, before_edit);
    if dialogue.messages.is_empty() {
        let code = if stats.has_possible_loss() { ErrorCode::Unreadable } else { ErrorCode::Empty };
        return Err(Error::at(code, source.display_path(), "the session contains no dialogue that asb can read"));
    }
    Ok(())
}

/// The command that prints the complete history, if there is one. A boundary that limits the live context quotes it.
fn format_show_command(job: &ConversionJob, source: &Session, target_id: &str) -> Option<String> {
    let path = match job.output {
        // A stream has no path, so its boundary refers to the source. Standard input cannot be read again.
        Output::Stream if source.spool_directory.is_some() => return None,
        Output::Stream => Some(PathBuf::from(source.display_path())),
        _ => job.get_portable_path(target_id),
    };
    let agent = job.options.to.name;
    let home = &job.destination.home;
    Some(match path {
        Some(path) => format!("asb show {}", quote_path(&path)),
        None if home.is_default => format!("asb show --from {agent} --session {target_id}"),
        None => format!("asb show {} --from {agent} --session {target_id}", quote_path(&home.root)),
    })
}

fn quote_path(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}
