//! What the commands share: splitting sessions into groups, and passing each group to the transaction.

use std::collections::HashMap;
use std::path::PathBuf;

use jiff::Timestamp;

use super::{SessionChange, SessionOutcome};
use crate::changes::bundle::SessionBundle;
use crate::convert::SetAside;
use crate::cut::{
    MAX_GROUP_SIZE, Operation, OperationKind, Preflight, Replacement, ReplacementTarget, SessionLocator, Transaction,
};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{Warning, WarningCode};
use crate::stores::native::{CwdChange, CwdMap, Locations, NativeFormat, Placement};
use crate::stores::{Home, Session};
use crate::support::sqlite;

/// A group is staged in temporary files, and its rows are in memory.
const MAX_GROUP_WEIGHT: u64 = 512 << 20;
/// Rows weigh this many times their size.
const ROW_WEIGHT: u64 = 8;
/// The assumed size of the rows of a session in a shared database.
const ESTIMATED_ROWS_SIZE: u64 = 1 << 20;

fn estimate_weight(session: &Session) -> u64 {
    match &session.archive {
        Some(archive) => {
            let sizes = archive.version.files.iter().map(|file| file.checksum.size);
            sizes.fold(archive.version.rows.size.saturating_mul(ROW_WEIGHT), u64::saturating_add)
        }
        None if session.is_in_shared_file => ESTIMATED_ROWS_SIZE * ROW_WEIGHT,
        None => session.path.metadata().map_or(0, |metadata| metadata.len()),
    }
}

pub(crate) fn split_into_groups<T>(items: Vec<(Session, T)>) -> Vec<Vec<(Session, T)>> {
    let mut groups: Vec<Vec<_>> = Vec::new();
    let mut weight = 0_u64;
    for item in items {
        let item_weight = estimate_weight(&item.0);
        match groups.last_mut() {
            Some(group) if group.len() < MAX_GROUP_SIZE && weight < MAX_GROUP_WEIGHT => group.push(item),
            _ => {
                groups.push(vec![item]);
                weight = 0;
            }
        }
        weight = weight.saturating_add(item_weight);
    }
    groups
}

/// What a command would do with one session.
pub struct PlannedChange<'a> {
    pub change: SessionChange,
    /// `None` if the store stays as it is.
    pub replacement: Option<Replacement<'a>>,
}

/// The state of one command.
pub struct Run<'a> {
    pub time: Timestamp,
    kind: OperationKind,
    id: String,
    transaction: Option<&'a mut Transaction>,
    preflight: Preflight,
    pub outcomes: Vec<SessionOutcome>,
}

impl<'a> Run<'a> {
    pub fn new(kind: OperationKind, transaction: Option<&'a mut Transaction>) -> Self {
        let id = Operation::generate_run_id();
        Self { time: Timestamp::now(), kind, id, transaction, preflight: Preflight::default(), outcomes: Vec::new() }
    }

    pub fn is_apply(&self) -> bool {
        self.transaction.is_some()
    }

    /// Creates the operation for the session at an index of the next group.
    pub fn get_operation_factory(&self) -> impl Fn(usize) -> Operation + Sync + use<> {
        let (id, time, kind) = (self.id.clone(), self.time, self.kind);
        let first_number = self.outcomes.len() + 1;
        move |index| Operation::new_replacement(&id, first_number + index, time, kind)
    }

    /// Checks a replacement against the pending operations and the store's databases.
    pub fn check_replacement(&mut self, session: &Session, replacement: &Replacement) -> Result<()> {
        if let Some(id) =
            self.transaction.as_ref().and_then(|transaction| transaction.journal().find_pending(&session.id))
        {
            let cause = format!("the earlier operation {id} on this session is unfinished");
            return Err(Error::at(ErrorCode::Locked, session.display_path(), cause).hint("run `asb recover`"));
        }
        self.preflight.check_removal(&replacement.locked_plan.plan)
    }

    /// Applies the replacements of a group, unless this is a preview, and adds its outcomes.
    pub fn finish_group(&mut self, group: Vec<(Session, Result<PlannedChange>)>) {
        let mut replacements = Vec::new();
        let mut outcome_indices = Vec::new();
        let mut shared_contents = HashMap::new();
        for (session, planned) in group {
            let result = planned.map(|PlannedChange { change, replacement }| {
                if let Some(mut replacement) = replacement {
                    if let Some(target) = &mut replacement.target {
                        unify_shared_files(target, &mut shared_contents);
                    }
                    outcome_indices.push(self.outcomes.len());
                    replacements.push(replacement);
                }
                change
            });
            self.outcomes.push(SessionOutcome::new(session, result));
        }
        let results = self.transaction.as_mut().map(|transaction| transaction.apply_replacements(&mut replacements));
        for (&index, replacement) in outcome_indices.iter().zip(&replacements) {
            if let Ok(change) = &mut self.outcomes[index].result {
                report_new_id(change, replacement);
            }
        }
        let (Some(transaction), Some(results)) = (&self.transaction, results) else { return };
        let journal = transaction.journal();
        for ((index, replacement), result) in outcome_indices.into_iter().zip(&replacements).zip(results) {
            let outcome = &mut self.outcomes[index];
            let operation = &replacement.operation;
            match (result, &mut outcome.result) {
                (Ok(()), Ok(change)) => {
                    change.operation = Some(operation.id.clone());
                    if replacement.has_source {
                        let path = journal.get_backup_directory(operation);
                        change.set_aside = Some(SetAside { path, bytes: journal.measure_backup(operation) });
                    }
                }
                (Err(error), _) => *outcome = SessionOutcome::new(outcome.session.clone(), Err(error)),
                (Ok(()), Err(_)) => {}
            }
        }
    }
}

/// Adds to `change` the ID that the target has or will have, if another session has its own.
fn report_new_id(change: &mut SessionChange, Replacement { operation, target, .. }: &Replacement) {
    let SessionLocator { id, path, .. } = &operation.target;
    let mut reusable_ids = target.iter().flat_map(|target| &target.bundle.reusable_ids);
    if let Some(reusable_id) = reusable_ids.find(|reusable_id| reusable_id.row.value == *id)
        && let Ok(new_id) = sqlite::read_snapshot(path, |connection| Ok(reusable_id.select_id(connection)?))
        && new_id != id
    {
        change.target = Some(path.join(new_id));
        let message = format!("another session has the ID {id}, so this one has the ID {new_id}");
        change.warnings.push(Warning::new(WarningCode::IdReused, message));
    }
}

/// Sessions can have different versions of a shared file. That of the first, which is the newest, applies to all.
fn unify_shared_files(target: &mut ReplacementTarget, content_paths: &mut HashMap<PathBuf, PathBuf>) {
    for index in 0..target.bundle.files.len() {
        let path = target.get_path(&target.bundle.files[index].location);
        let file = &mut target.bundle.files[index];
        if file.is_shared {
            file.content_path = content_paths.entry(path).or_insert_with(|| file.content_path.clone()).clone();
        }
    }
}

/// The new working directory of each session, by agent name, sorted.
pub fn collect_new_cwds<'a>(
    sessions: impl Iterator<Item = &'a Session>,
    map: &CwdMap,
) -> HashMap<&'static str, Vec<String>> {
    let mut cwds_by_agent: HashMap<_, Vec<String>> = HashMap::new();
    for session in sessions {
        let cwd = session.cwd.as_ref().map(|cwd| map.map_path(cwd).unwrap_or_else(|| cwd.clone()));
        cwds_by_agent.entry(session.agent.name).or_default().extend(cwd);
    }
    for cwds in cwds_by_agent.values_mut() {
        cwds.sort();
        cwds.dedup();
    }
    cwds_by_agent
}

/// Where a session is written.
pub struct TargetSite<'a> {
    pub home: &'a Home,
    pub format: &'static dyn NativeFormat,
    pub map: &'a CwdMap,
    pub all_cwds: &'a [String],
    /// Whether another session requires this one.
    pub has_dependents: bool,
}

impl TargetSite<'_> {
    /// Rewrites `bundle`, which is that of `source`, for this site. Returns it with the locator that it will have.
    pub fn place_bundle(
        &self,
        source: &Session,
        mut bundle: SessionBundle,
    ) -> Result<(ReplacementTarget, SessionLocator)> {
        let Self { home, format, map, all_cwds, has_dependents } = *self;
        let mut cwd = source.cwd.clone();
        if let Some(old_cwd) = &source.cwd
            && let Some(new_cwd) = map.map_path(old_cwd)
        {
            format.rewrite_cwd(&mut bundle, &CwdChange { old_cwd, new_cwd: &new_cwd, map, has_dependents })?;
            cwd = Some(new_cwd);
        }
        format.adapt_to_home(&mut bundle, &Placement { home, cwd: cwd.as_deref(), all_cwds })?;
        let locations = Locations::new(format, home, cwd.as_deref())?;
        let locator = SessionLocator {
            path: locations.to_path(&bundle.main_location),
            cwd,
            home: Some(home.root.clone()),
            external_index: home.external_index.clone(),
            ..SessionLocator::from_session(source)
        };
        Ok((ReplacementTarget::new(bundle, locations, format)?, locator))
    }
}
