//! Finding an earlier copy of a session, which a conversion reuses instead of writing a duplicate.

use std::collections::HashMap;

use super::Output;
use super::job::ConversionJob;
use super::render::RenderedTarget;
use crate::cut::{self, Fingerprints, Journal, Operation, OperationState, SessionLocator, TargetComparison};
use crate::manifest::{ConversionStats, WarningCode};
use crate::readers::ReadOptions;
use crate::stores::Session;
use crate::support::{files, project_paths};

/// An earlier operation, and its target as the store lists it now.
pub struct PriorCopy {
    pub operation: Operation,
    pub target: Session,
}

/// What a conversion would write. A prior copy is reused only if all of it matches.
pub struct CopyKey<'a> {
    pub cwd: &'a str,
    pub digest: &'a str,
    pub title: Option<&'a str>,
    /// The provider and model.
    pub model: Option<&'a str>,
    pub is_model_overridden: bool,
}

impl<'a> CopyKey<'a> {
    pub fn new(job: &ConversionJob, rendered: &'a RenderedTarget, title: Option<&'a str>) -> Self {
        Self {
            cwd: &rendered.cwd,
            digest: &rendered.digest,
            title,
            model: rendered.plan.model.as_deref(),
            is_model_overridden: job.is_model_overridden() && job.target.supports_model_override(),
        }
    }

    pub fn hash_settings(&self, target_id: &str) -> String {
        Fingerprints::hash_values(target_id, &[self.title, self.model])
    }

    fn matches(&self, PriorCopy { operation, target }: &PriorCopy) -> bool {
        if operation.digest != self.digest {
            return false;
        }
        let has_same_settings = match &operation.fingerprints {
            Some(recorded) => recorded.settings_hash == self.hash_settings(&target.id),
            // Release 0.1.0 recorded neither the title nor the model.
            None => {
                let title = target.read(ReadOptions::default()).ok().and_then(|parsed| parsed.dialogue.title);
                !self.is_model_overridden && title.as_deref() == self.title
            }
        };
        has_same_settings
            && matches!(operation.compare_target(target), Ok(TargetComparison::Same | TargetComparison::Extended))
    }
}

/// By the agent and unique ID of their source, the prior copies that still exist at a job's destination, oldest first.
#[derive(Default)]
pub struct PriorCopies(HashMap<(String, String), Vec<PriorCopy>>);

impl PriorCopies {
    pub fn find(job: &ConversionJob, journal: &Journal, sources: &[Session]) -> Self {
        let mut copies: HashMap<_, Vec<PriorCopy>> =
            sources.iter().flat_map(|source| list_keys(source).map(|key| (key, Vec::new()))).collect();
        let mut operations = journal.conversions();
        operations.retain(|Operation { source, target, state, append, .. }| {
            *state != OperationState::Writing
                && append.is_none()
                && target.agent == job.options.to.name
                && copies.contains_key(&(source.agent.clone(), source.get_unique_id().to_owned()))
                && is_at_destination(job, target)
        });
        let targets = cut::locate_sessions(job.env, &operations, |operation| &operation.target);
        for (operation, target) in operations.into_iter().zip(targets) {
            if let Ok(Some(target)) = target {
                let key = (operation.source.agent.clone(), operation.source.get_unique_id().to_owned());
                copies.entry(key).or_default().push(PriorCopy { operation: operation.clone(), target });
            }
        }
        Self(copies)
    }

    /// The newest copy of `source` that was written with `key` and still starts with that dialogue.
    pub fn find_match(&self, source: &Session, key: &CopyKey, stats: &mut ConversionStats) -> Option<&PriorCopy> {
        let copies = list_keys(source).filter_map(|key| self.0.get(&key)).flatten().rev();
        let mut copies_with_cwd = copies
            .filter(|copy| {
                copy.operation.target.cwd.as_ref().is_some_and(|cwd| project_paths::is_same_path(cwd, key.cwd))
            })
            .peekable();
        let newest_copy = *copies_with_cwd.peek()?;
        let matching_copy = copies_with_cwd.find(|copy| key.matches(copy));
        if matching_copy.is_none() {
            let id = &newest_copy.target.id;
            let message = format!("the earlier copy {id} has a different dialogue, title or model, and is kept");
            stats.warn(WarningCode::EarlierCopy, message);
        }
        matching_copy
    }
}

/// The operations of release 0.1.0 have no unique ID, so they are found by the plain one.
fn list_keys(source: &Session) -> impl DoubleEndedIterator<Item = (String, String)> {
    std::iter::once(&source.id).chain(&source.unique_id).map(|id| (source.agent.name.to_owned(), id.clone()))
}

pub fn is_at_destination(job: &ConversionJob, target: &SessionLocator) -> bool {
    match (&job.output, &target.home) {
        (Output::Store(_), Some(home)) => files::is_same_file(home, &job.destination.home.root),
        (Output::File(file), None) => files::is_same_file(&target.path, file),
        (Output::Directory(directory), None) => files::is_same_file(files::get_parent(&target.path), directory),
        _ => false,
    }
}
