//! Giving the sessions of a renamed project their new working directory.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::batch::{PlannedChange, Run, TargetSite, collect_new_cwds, split_into_groups};
use super::leftovers::LeftoverFinder;
use super::{Action, SessionChange, SessionOutcome};
use crate::changes::SessionArtifacts;
use crate::changes::bundle::RowGroup;
use crate::cut::{LockedPlan, Operation, OperationKind, Replacement, SessionLocator, Transaction};
use crate::env::{Env, Project};
use crate::error::Result;
use crate::stores::native::{
    BundleReader, CaptureScope, CwdMap, MEMORY_DIRECTORY, SessionUnit, compute_fingerprint, list_home_sessions,
    plan_units,
};
use crate::stores::{self, Session};

/// The options of a relocation.
#[derive(Debug, Clone)]
pub struct RelocateOptions {
    /// The project's old directory, which need not exist.
    pub old_project: Project,
    /// Its new directory, which must exist.
    pub new_directory: PathBuf,
    /// Continue although a session's client is running in its directory.
    pub force: bool,
}

/// Relocates those of `sessions` that are in the old project; without a `transaction`, previews that.
/// `on_session` is called for each. An error means that no session was attempted.
pub fn relocate_sessions(
    env: &Env,
    sessions: &[Session],
    options: &RelocateOptions,
    transaction: Option<&mut Transaction>,
    on_session: &(dyn Fn() + Sync),
) -> Result<Vec<SessionOutcome>> {
    let map = CwdMap::new(env, &[(options.old_project.clone(), options.new_directory.clone())])?;
    let selected_ids: HashSet<&str> = sessions.iter().map(|session| session.id.as_str()).collect();
    let mut units = plan_units(sessions);
    // A session that a selected one only requires stays where it is.
    units.retain(|(session, _)| {
        (selected_ids.contains(session.id.as_str()) || session.parent_id.is_some())
            && session.cwd.as_ref().is_some_and(|cwd| map.map_path(cwd).is_some())
    });
    if !options.force {
        add_running_client_blockers(&mut units, &map);
    }
    let mut memory_users = count_memory_users(&units);
    let cwds_by_agent = collect_new_cwds(units.iter().map(|(session, _)| session), &map);
    let mut run = Run::new(OperationKind::Relocate, transaction);
    for group in split_into_groups(units) {
        let planner = RelocationPlanner {
            env,
            map: &map,
            cwds_by_agent: &cwds_by_agent,
            reader: BundleReader::new(CaptureScope::Complete),
            is_apply: run.is_apply(),
        };
        let new_operation = run.get_operation_factory();
        let planned: Vec<_> = group
            .into_par_iter()
            .enumerate()
            .map(|(index, (session, unit))| {
                let result = unit.and_then(|unit| planner.plan_relocation(unit, new_operation(index)));
                on_session();
                (session, result)
            })
            .collect();
        let mut leftovers = LeftoverFinder::default();
        let mut checked = Vec::new();
        for (session, result) in planned {
            let result = result.and_then(|PlannedRelocation { change, mut replacement, memory_files }| {
                leftovers.add_leftovers(&mut replacement)?;
                run.check_replacement(&session, &replacement)?;
                replacement.locked_plan.add_artifacts(take_unused_memory(memory_files, &mut memory_users))?;
                Ok(PlannedChange { change, replacement: Some(replacement) })
            });
            checked.push((session, result));
        }
        run.finish_group(checked);
    }
    Ok(run.outcomes)
}

/// A client that was running when its directory was renamed is in the new directory.
fn add_running_client_blockers(units: &mut [(Session, Result<SessionUnit>)], map: &CwdMap) {
    for is_new_cwd in [false, true] {
        let mut sessions: Vec<Session> = units.iter().map(|(session, _)| session.clone()).collect();
        if is_new_cwd {
            for session in &mut sessions {
                session.cwd = session.cwd.as_ref().and_then(|cwd| map.map_path(cwd));
            }
        }
        let planned = units.iter_mut().zip(&sessions);
        stores::add_running_client_blockers(
            planned.filter_map(|((_, unit), session)| Some((&mut unit.as_mut().ok()?.plan.guards, session))),
        );
    }
}

fn iter_memory_directories(unit: &SessionUnit) -> impl Iterator<Item = &PathBuf> {
    unit.shared.paths.iter().filter(|path| path.ends_with(MEMORY_DIRECTORY) && path.is_dir() && !path.is_symlink())
}

/// For each memory directory of `units`, the number of sessions in its home that use it.
fn count_memory_users(units: &[(Session, Result<SessionUnit>)]) -> HashMap<PathBuf, usize> {
    let mut homes = IndexMap::new();
    for unit in units.iter().flat_map(|(_, unit)| unit).filter(|unit| iter_memory_directories(unit).next().is_some()) {
        homes.insert(&unit.home.root, (unit.session.agent, &unit.home));
    }
    let mut counts = HashMap::new();
    for (agent, home) in homes.into_values() {
        let home_units = plan_units(&list_home_sessions(agent, home).unwrap_or_default());
        // A session that cannot be planned may use any directory.
        if home_units.iter().all(|(_, unit)| unit.is_ok()) {
            for directory in home_units.iter().flat_map(|(_, unit)| unit).flat_map(iter_memory_directories) {
                *counts.entry(directory.clone()).or_default() += 1;
            }
        }
    }
    counts
}

/// The memory moves with the last session that uses it. Until then it is copied.
fn take_unused_memory(
    memory_files: Vec<(PathBuf, Vec<PathBuf>)>,
    users: &mut HashMap<PathBuf, usize>,
) -> SessionArtifacts {
    let mut artifacts = SessionArtifacts::default();
    for (directory, files) in memory_files {
        if let Some(count) = users.get_mut(&directory) {
            *count = count.saturating_sub(1);
            if *count == 0 {
                artifacts.paths.extend(files);
            }
        }
    }
    artifacts
}

struct RelocationPlanner<'a> {
    env: &'a Env,
    map: &'a CwdMap,
    cwds_by_agent: &'a HashMap<&'static str, Vec<String>>,
    reader: BundleReader,
    is_apply: bool,
}

struct PlannedRelocation {
    change: SessionChange,
    replacement: Replacement<'static>,
    /// Each memory directory of the session, with the files in it that the new project has too afterwards.
    memory_files: Vec<(PathBuf, Vec<PathBuf>)>,
}

impl RelocationPlanner<'_> {
    fn plan_relocation(&self, mut unit: SessionUnit, mut operation: Operation) -> Result<PlannedRelocation> {
        let session = unit.session.clone();
        session
            .check_not_current(self.env)
            .map_err(|error| error.hint("close it, and run the command in a terminal"))?;
        let mut plan = std::mem::take(&mut unit.plan);
        unit.plan.artifacts = plan.artifacts.clone();
        plan.guards.retain_open_state_blockers();
        // Lock first, so that any later change is detected.
        let locked_plan = LockedPlan::acquire(plan, self.is_apply)?;
        let bundle = self.reader.read_bundle(&unit)?;
        let rows: Vec<RowGroup> = bundle.iter_owned_rows().cloned().collect();
        operation.source = SessionLocator::from_session(&session);
        let fingerprint = compute_fingerprint(&session);
        operation.record_source(fingerprint.as_ref(), &locked_plan.plan);
        operation.record_target(fingerprint, None);

        let all_cwds = self.cwds_by_agent.get(session.agent.name).map_or(&[][..], Vec::as_slice);
        let has_dependents = !locked_plan.plan.guards.dependent_ids.is_empty();
        let site = TargetSite { home: &unit.home, format: unit.format, map: self.map, all_cwds, has_dependents };
        let (target, locator) = site.place_bundle(&session, bundle)?;
        let mut memory_files = Vec::new();
        for directory in iter_memory_directories(&unit) {
            let copied_paths = target.copied_paths.iter().filter(|path| path.starts_with(directory));
            memory_files.push((directory.clone(), copied_paths.cloned().collect()));
        }
        let change = SessionChange {
            warnings: [&locked_plan.plan.warnings[..], &target.warnings].concat(),
            ..SessionChange::new(Action::Relocated, Some(locator.display_path()), locator.cwd.clone())
        };
        operation.target = locator;
        let has_unchanged_rows =
            Box::new(move || Ok(unit.plan.artifacts.rows.is_empty() || BundleReader::read_own_rows(&unit)? == rows));
        let replacement = Replacement {
            operation,
            locked_plan,
            has_source: true,
            dependent_indices: Vec::new(),
            has_unchanged_rows,
            target: Some(target),
        };
        Ok(PlannedRelocation { change, replacement, memory_files })
    }
}
