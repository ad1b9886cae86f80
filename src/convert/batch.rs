//! Converting many sessions: they are read and rendered in parallel, and written in groups.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::job::ConversionJob;
use super::linked_sessions::LinkedSessions;
use super::prepare::{ExistingTargets, PreparedSession, prepare_session};
use super::prior_copies::PriorCopies;
use super::tasks::{ConversionTask, plan_tasks};
use super::{ConversionOutcome, Options, Output, apply};
use crate::changes::{Addition, FileContent, RemovalPlan};
use crate::cut::{Journal, LockedPlan, MAX_GROUP_SIZE, Preflight, Transaction};
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::Warning;
use crate::stores::Session;

/// A group accepts no further session once its rendered sessions have this size.
const MAX_GROUP_BYTES: usize = 32 << 20;

/// A session of a group, and its conversion or its first error.
pub struct BatchItem {
    pub session: Session,
    pub prepared: Result<PreparedSession>,
}

/// Converts `sessions`; without a `transaction`, previews the conversion. `on_session` is called after each is read.
///
/// An error means that no session was attempted. A session that fails has the error in its outcome.
pub fn run(
    env: &Env,
    sessions: Vec<Session>,
    options: &Options,
    mut transaction: Option<&mut Transaction>,
    on_session: &(dyn Fn() + Sync),
) -> Result<Vec<ConversionOutcome>> {
    check_batch_output(&options.output, sessions.len())?;
    let job = ConversionJob::new(env, options, transaction.is_some())?;
    if let Some(transaction) = transaction.as_deref_mut() {
        transaction.load_related(&sessions)?;
    }
    let journal = transaction.as_deref().map(Transaction::journal);
    let existing = find_existing_targets(&job, journal, &sessions)?;
    let mut preflight = Preflight::default();
    let mut tasks = plan_tasks(&job, sessions, journal, &mut preflight).into_iter().enumerate();
    let preparer = GroupPreparer { job: &job, existing, on_session };

    let mut outcomes = Vec::new();
    let mut succeeded_ids = HashSet::new();
    while tasks.len() > 0 {
        let mut items = preparer.prepare_group(&mut tasks);
        check_group(&mut items, &mut preflight, &succeeded_ids);
        if let Some(transaction) = transaction.as_deref_mut() {
            apply::apply_group(transaction, &mut items, options);
        }
        for BatchItem { session, prepared } in items {
            if prepared.is_ok() {
                succeeded_ids.insert(session.id.clone());
            }
            outcomes.push(ConversionOutcome { session, result: prepared.map(|prepared| prepared.conversion) });
        }
    }
    Ok(outcomes)
}

/// A session as a portable file.
pub struct RenderedFile {
    content: FileContent,
    /// The conversion's warnings.
    pub warnings: Vec<Warning>,
}

impl RenderedFile {
    /// Writes the file's content to `output`.
    pub fn write_to(&self, output: &mut impl io::Write) -> io::Result<()> {
        io::copy(&mut self.content.open()?, output).map(drop)
    }
}

/// Renders `session` as a portable file. No store changes, and nothing is journalled.
pub fn render_session(env: &Env, session: &Session, options: &Options) -> Result<RenderedFile> {
    if options.moving.is_some() {
        let cause = "--move needs a target that can be verified, which `--output -` is not";
        return Err(Error::new(ErrorCode::BadOption, cause).hint("give --output a file name, or omit --move"));
    }
    let options = Options { output: Output::Stream, ..options.clone() };
    let prepared =
        prepare_session(&ConversionJob::new(env, &options, false)?, session, 0, None, &ExistingTargets::default())?;
    let mut content = FileContent::from(Vec::new());
    for addition in &prepared.copy.content {
        match addition {
            Addition::File(file) if file.path == prepared.target.path => content = file.content.clone(),
            Addition::File(file) if file.path == prepared.copy.operation.manifest_path => {}
            _ => {
                let cause = format!("this session needs more than one file for {}", options.to.label);
                return Err(Error::new(ErrorCode::BadOption, cause).hint("give --output a file name"));
            }
        }
    }
    Ok(RenderedFile { content, warnings: prepared.conversion.manifest.warnings })
}

fn check_batch_output(output: &Output, session_count: usize) -> Result<()> {
    match output {
        Output::Stream => Err(Error::new(ErrorCode::BadOption, "`Output::Stream` has no destination")
            .hint("call `convert::render_session`")),
        Output::File(_) if session_count > 1 => {
            let cause = format!("--output takes one session, and {session_count} match");
            Err(Error::new(ErrorCode::BadOption, cause).hint("select one with --session, or use --output-dir"))
        }
        _ => Ok(()),
    }
}

/// A preview passes no `journal`, so it is read here.
fn find_existing_targets(
    job: &ConversionJob,
    journal: Option<&Journal>,
    sessions: &[Session],
) -> Result<ExistingTargets> {
    let mut existing = ExistingTargets::default();
    if job.options.again {
        return Ok(existing);
    }
    let journal = match journal {
        Some(journal) => journal,
        None => &Journal::open(job.env)?.with_related(sessions)?,
    };
    if job.options.update.is_some() {
        existing.linked_sessions = LinkedSessions::find(job, journal, sessions);
    } else {
        existing.prior_copies = PriorCopies::find(job, journal, sessions);
    }
    Ok(existing)
}

struct GroupPreparer<'a> {
    job: &'a ConversionJob<'a>,
    existing: ExistingTargets,
    on_session: &'a (dyn Fn() + Sync),
}

impl GroupPreparer<'_> {
    /// Prepares the next tasks in parallel, up to [`MAX_GROUP_SIZE`] and [`MAX_GROUP_BYTES`]. Keeps their order.
    fn prepare_group(&self, tasks: &mut (impl Iterator<Item = (usize, ConversionTask)> + Send)) -> Vec<BatchItem> {
        let group_bytes = AtomicUsize::new(0);
        let group_tasks =
            std::iter::from_fn(
                || if group_bytes.load(Ordering::Relaxed) < MAX_GROUP_BYTES { tasks.next() } else { None },
            );
        let mut indexed_items: Vec<(usize, BatchItem)> = group_tasks
            .take(MAX_GROUP_SIZE)
            .par_bridge()
            .map(|(index, ConversionTask { session, removal_plan })| {
                let prepared = removal_plan.and_then(|plan| self.lock_and_prepare(&session, index, plan));
                if let Ok(prepared) = &prepared {
                    let byte_count = prepared.iter_additions().map(Addition::estimate_size).sum();
                    group_bytes.fetch_add(byte_count, Ordering::Relaxed);
                }
                (self.on_session)();
                (index, BatchItem { session, prepared })
            })
            .collect();
        indexed_items.sort_unstable_by_key(|(index, _)| *index);
        indexed_items.into_iter().map(|(_, item)| item).collect()
    }

    /// A move locks the session before it is read, so that any later change is detected.
    fn lock_and_prepare(&self, session: &Session, index: usize, plan: Option<RemovalPlan>) -> Result<PreparedSession> {
        let locked_plan = plan.map(|plan| LockedPlan::acquire(plan, self.job.is_apply)).transpose()?;
        prepare_session(self.job, session, index, locked_plan, &self.existing)
    }
}

/// Fails each item whose additions the store cannot accept, or that has a dependent which is not moved before it.
/// `succeeded_ids` are the sessions that earlier groups have converted.
fn check_group(items: &mut [BatchItem], preflight: &mut Preflight, succeeded_ids: &HashSet<String>) {
    let mut scheduled_ids = HashSet::new();
    for item in items {
        let is_moved = |id: &String| succeeded_ids.contains(id) || scheduled_ids.contains(id);
        if let Err(error) = check_item(item, preflight, is_moved) {
            item.prepared = Err(error);
        }
        if item.prepared.is_ok() {
            scheduled_ids.insert(item.session.id.clone());
        }
    }
}

fn check_item(item: &BatchItem, preflight: &mut Preflight, is_moved: impl Fn(&String) -> bool) -> Result<()> {
    let Ok(prepared) = &item.prepared else { return Ok(()) };
    for addition in prepared.iter_additions() {
        preflight.check_addition(addition)?;
    }
    if let Some(locked_plan) = &prepared.locked_plan
        && let Some(id) = locked_plan.plan.guards.dependent_ids.iter().find(|id| !is_moved(id))
    {
        let cause = format!("the session {id} depends on this one");
        return Err(Error::at(ErrorCode::HasDependents, item.session.display_path(), cause));
    }
    Ok(())
}
