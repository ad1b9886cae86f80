//! Restoring sessions from a backup, or from a copy of an agent's home.
//!
//! A stored session is first unpacked into a temporary home, so both cases are a copy between homes. Only what the
//! agent's store counts as part of the session leaves that home, whatever else an archive contains.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rayon::prelude::*;

use super::batch::{PlannedChange, Run, TargetSite, collect_new_cwds, split_into_groups};
use super::leftovers::LeftoverFinder;
use super::restore_sources::{RestoreSource, list_sources};
use super::{Action, SessionChange, SessionOutcome};
use crate::changes::RemovalPlan;
use crate::changes::bundle::SessionBundle;
use crate::cut::expiry::MIN_RESTORED_LIFETIME;
use crate::cut::{LockedPlan, Operation, OperationKind, Replacement, SessionLocator, Transaction};
use crate::env::{Env, Project};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{Warning, WarningCode};
use crate::stores::archive::UnpackedSession;
use crate::stores::native::{
    BundleReader, CaptureScope, CwdMap, SessionRelation, SessionUnit, compare_sessions, compute_fingerprint,
    list_home_sessions, plan_units,
};
use crate::stores::{self, Home, Session};
use crate::support::{files, project_paths};

/// The options of a restore.
#[derive(Debug, Clone, Default)]
pub struct RestoreOptions {
    /// Pairs of an old project directory and its new path, which must exist.
    pub map_cwd: Vec<(Project, PathBuf)>,
    /// Overrides the home, if the sessions are of one agent.
    pub target_home: Option<PathBuf>,
    /// The index outside the home, for the agents that have one.
    pub external_index: Option<PathBuf>,
    /// Update a session although its client is running in its directory.
    pub force: bool,
}

/// Restores `sessions`, and those that they require; without a `transaction`, previews that. `on_session` is called for
/// each. An error means that no session was attempted.
pub fn restore_sessions(
    env: &Env,
    sessions: &[Session],
    options: &RestoreOptions,
    transaction: Option<&mut Transaction>,
    on_session: &(dyn Fn() + Sync),
) -> Result<Vec<SessionOutcome>> {
    if options.target_home.is_some() && sessions.iter().any(|session| session.agent != sessions[0].agent) {
        return Err(Error::new(
            ErrorCode::BadOption,
            "--target-home is the home of one agent, and the sessions are of several",
        )
        .hint("select the agent with --from"));
    }
    let map = CwdMap::new(env, &options.map_cwd)?;
    let sources = list_sources(sessions);
    let cwds_by_agent = collect_new_cwds(sources.iter().map(|(session, _)| session), &map);
    let mut run = Run::new(OperationKind::Restore, transaction);
    let stores = list_target_stores(env, options, &sources);
    let planner = RestorePlanner {
        env,
        options,
        map,
        cwds_by_agent,
        stores,
        reader: BundleReader::new(CaptureScope::Portable),
        time: run.time,
    };
    let mut seen_keys = HashSet::new();
    for group in split_into_groups(sources) {
        let new_operation = run.get_operation_factory();
        let prepared: Vec<_> = group
            .into_par_iter()
            .enumerate()
            .map(|(index, (session, source))| {
                let result = source.and_then(|source| planner.prepare_session(&session, source, new_operation(index)));
                on_session();
                (session, result)
            })
            .collect();
        let mut live_units = planner.plan_live_units(&prepared);
        let failed = run.outcomes.iter().filter(|outcome| outcome.result.is_err());
        let mut failed_ids: HashSet<String> = failed.map(|outcome| outcome.session.id.clone()).collect();
        let mut leftovers = LeftoverFinder::default();
        let mut planned = Vec::new();
        // The bundles refer to the files in these homes.
        let mut temporary_homes = Vec::new();
        for (session, result) in prepared {
            let result = result.and_then(|PreparedSession { change, write }| {
                let Some(mut write) = write else { return Ok(PlannedChange { change, replacement: None }) };
                if !seen_keys.insert((write.store.home.root.clone(), session.get_unique_id().to_owned())) {
                    let cause = "the input has a newer session with the same ID";
                    return Err(Error::at(ErrorCode::Exists, session.display_path(), cause)
                        .hint("restore it to another home with --target-home"));
                }
                check_required(&session, &write.source, &failed_ids)?;
                temporary_homes.push(write.unpacked.take());
                let mut replacement = write.lock_live_session(&mut live_units, run.is_apply())?;
                leftovers.add_leftovers(&mut replacement)?;
                run.check_replacement(&session, &replacement)?;
                Ok(PlannedChange { change, replacement: Some(replacement) })
            });
            if result.is_err() {
                failed_ids.insert(session.id.clone());
            }
            planned.push((session, result));
        }
        run.finish_group(planned);
    }
    Ok(run.outcomes)
}

fn check_required(session: &Session, source: &SessionUnit, failed_ids: &HashSet<String>) -> Result<()> {
    match source.required_ids.iter().find(|id| failed_ids.contains(*id)) {
        Some(id) => Err(Error::at(
            ErrorCode::HasDependents,
            session.display_path(),
            format!("it needs session {id}, which was not restored"),
        )
        .hint("resolve the error of that session, and restore again")),
        None => Ok(()),
    }
}

/// A home that sessions are restored to.
struct TargetStore {
    home: Arc<Home>,
    /// By [`Session::get_unique_id`].
    sessions_by_id: HashMap<String, Session>,
}

/// An agent's name, and the name of the home that a session came from.
type StoreKey = (&'static str, String);

fn get_store_key(session: &Session) -> StoreKey {
    let home_name = match (&session.archive, &session.home) {
        (Some(archive), _) => &archive.version.home_name,
        (None, Some(home)) => files::get_name(&home.root),
        (None, None) => "",
    };
    (session.agent.name, home_name.to_owned())
}

/// Of a client's homes, a session goes to the existing one with the name of its own, and otherwise to the first.
fn list_target_stores<T>(
    env: &Env,
    options: &RestoreOptions,
    sources: &[(Session, T)],
) -> HashMap<StoreKey, Result<TargetStore>> {
    let mut stores = HashMap::new();
    for (session, _) in sources {
        let agent = session.agent;
        stores.entry(get_store_key(session)).or_insert_with_key(|(_, home_name)| {
            let homes = match &options.target_home {
                Some(root) => vec![agent.get_home_at(env, &env.resolve_path(root))],
                None => agent.get_homes(env),
            };
            let home = homes
                .iter()
                .find(|home| files::get_name(&home.root) == home_name && home.root.exists())
                .or(homes.first());
            let home =
                home.ok_or_else(|| Error::new(ErrorCode::Unsupported, format!("{} has no home", agent.label)))?;
            let home = Arc::new(Home { external_index: options.external_index.clone(), ..home.clone() });
            let sessions = if agent.is_present(&home) { list_home_sessions(agent, &home)? } else { Vec::new() };
            Ok(TargetStore {
                home,
                sessions_by_id: sessions
                    .into_iter()
                    .map(|session| (session.get_unique_id().to_owned(), session))
                    .collect(),
            })
        });
    }
    stores
}

struct RestorePlanner<'a> {
    env: &'a Env,
    options: &'a RestoreOptions,
    map: CwdMap,
    cwds_by_agent: HashMap<&'static str, Vec<String>>,
    stores: HashMap<StoreKey, Result<TargetStore>>,
    reader: BundleReader,
    time: Timestamp,
}

struct PreparedSession<'a> {
    change: SessionChange,
    /// `None` if the store has the session already.
    write: Option<PreparedWrite<'a>>,
}

struct PreparedWrite<'a> {
    source: SessionUnit,
    unpacked: Option<UnpackedSession>,
    store: &'a TargetStore,
    /// The earlier state of the session that the store has.
    live: Option<&'a Session>,
    replacement: Replacement<'static>,
}

/// By home directory and session ID.
type LiveUnits = HashMap<(PathBuf, String), Result<SessionUnit>>;

impl RestorePlanner<'_> {
    fn prepare_session(
        &self,
        session: &Session,
        source: RestoreSource,
        mut operation: Operation,
    ) -> Result<PreparedSession<'_>> {
        let store = self.stores[&get_store_key(session)].as_ref().map_err(Error::clone)?;
        let origin = source.get_origin();
        let mut warnings = source.list_warnings();
        let (source, unpacked) = source.open()?;
        let live = store.sessions_by_id.get(source.session.get_unique_id());
        if let Some(live) = live
            && let Some(action) = compare_with_live(live, &source.session)?
        {
            let change = SessionChange::new(action, Some(live.display_path().into()), live.cwd.clone());
            return Ok(PreparedSession { change: SessionChange { warnings, ..change }, write: None });
        }

        source.format.check_restorable(&store.home)?;

        // An updated session stays in the directory that it was restored or relocated to.
        let live_map;
        let mut map = &self.map;
        if let (Some(old_cwd), Some(live_cwd)) = (&source.session.cwd, live.and_then(|live| live.cwd.as_ref()))
            && map.map_path(old_cwd).is_none()
            && let Ok(inferred_map) =
                CwdMap::new(self.env, &[(Project::new(self.env, old_cwd.as_ref()), live_cwd.into())])
        {
            live_map = inferred_map;
            map = &live_map;
        }
        let cwd = source.session.cwd.as_ref().map(|cwd| map.map_path(cwd).unwrap_or_else(|| cwd.clone()));
        warnings.extend(cwd.as_deref().map(|cwd| check_cwd(session, cwd)).transpose()?.flatten());

        // A temporary home has indexes and schemas that no other session shares.
        let own_reader = BundleReader::new(CaptureScope::Portable);
        let mut bundle = if unpacked.is_some() { &own_reader } else { &self.reader }.read_bundle(&source)?;
        for entry in &mut bundle.entries {
            entry.position = usize::MAX;
        }
        self.reset_retention(&source, &store.home, cwd.as_deref(), &mut bundle)?;
        let all_cwds = self.cwds_by_agent.get(session.agent.name).map_or(&[][..], Vec::as_slice);
        let has_dependents = session.archive.as_ref().is_some_and(|archive| archive.version.has_dependents)
            || !source.plan.guards.dependent_ids.is_empty();
        let site = TargetSite { home: &store.home, format: source.format, map, all_cwds, has_dependents };
        let (target, locator) = site.place_bundle(&source.session, bundle)?;
        warnings.extend(target.warnings.clone());
        let action = if live.is_some() { Action::Updated } else { Action::Restored };
        let change = SessionChange { warnings, ..SessionChange::new(action, Some(locator.display_path()), cwd) };
        operation.target = locator;
        operation.record_target(compute_fingerprint(&source.session), origin);
        let replacement = Replacement {
            operation,
            locked_plan: LockedPlan::acquire(RemovalPlan::default(), false)?,
            has_source: false,
            dependent_indices: Vec::new(),
            has_unchanged_rows: Box::new(|| Ok(true)),
            target: Some(target),
        };
        Ok(PreparedSession { change, write: Some(PreparedWrite { source, unpacked, store, live, replacement }) })
    }

    /// A session keeps its times, unless its client would delete it soon.
    fn reset_retention(
        &self,
        source: &SessionUnit,
        home: &Home,
        cwd: Option<&str>,
        bundle: &mut SessionBundle,
    ) -> Result<()> {
        let Some(days) = source.session.agent.target.and_then(|target| target.get_retention_days(home, cwd)) else {
            return Ok(());
        };
        let max_age = SignedDuration::from_hours(i64::from(days) * 24) - MIN_RESTORED_LIFETIME;
        let expires_soon = |time: Option<Timestamp>| time.is_none_or(|time| self.time.duration_since(time) > max_age);
        // The client's clean-up judges each file by its own mtime.
        for file in bundle.files.iter_mut().filter(|file| expires_soon(file.modified)) {
            file.modified = None;
        }
        if expires_soon(source.session.get_last_activity()) {
            source.format.reset_retention(bundle, self.time)?;
        }
        Ok(())
    }

    fn plan_live_units(&self, prepared: &[(Session, Result<PreparedSession>)]) -> LiveUnits {
        let writes = prepared.iter().filter_map(|(_, result)| result.as_ref().ok()?.write.as_ref());
        let mut units = plan_units(&Vec::from_iter(writes.filter_map(|write| write.live.cloned())));
        if !self.options.force {
            let planned =
                units.iter_mut().filter_map(|(session, unit)| Some((&mut unit.as_mut().ok()?.plan.guards, &*session)));
            stores::add_running_client_blockers(planned);
        }
        units.into_iter().filter_map(|(session, unit)| Some(((session.home?.root.clone(), session.id), unit))).collect()
    }
}

/// `None` if `live` is an earlier state of `source`.
fn compare_with_live(live: &Session, source: &Session) -> Result<Option<Action>> {
    match compare_sessions(live, source)? {
        SessionRelation::Same => Ok(Some(Action::Unchanged)),
        SessionRelation::Extension => Ok(Some(Action::Kept)),
        SessionRelation::Prefix => Ok(None),
        SessionRelation::Diverged => {
            let cause =
                format!("session {} has diverged from its backup: each has content that the other lacks", live.id);
            Err(Error::at(ErrorCode::Diverged, live.display_path(), cause))
        }
    }
}

fn check_cwd(session: &Session, cwd: &str) -> Result<Option<Warning>> {
    if project_paths::is_other_os_path(cwd) {
        return Err(Error::at(
            ErrorCode::BadCwd,
            session.display_path(),
            format!("the working directory {cwd} is a path of another system"),
        )
        .hint("give the project's directory on this system with --map-cwd OLD=NEW"));
    }
    if !project_paths::is_local(cwd.as_ref()) || std::path::Path::new(cwd).is_dir() {
        return Ok(None);
    }
    let message = format!(
        "the working directory {cwd} does not exist; if the project is elsewhere, use --map-cwd or `asb relocate`"
    );
    Ok(Some(Warning::new(WarningCode::CwdMissing, message)))
}

impl PreparedWrite<'_> {
    /// For an update, adds the store's session to the replacement, and compares it again under its locks.
    fn lock_live_session(self, live_units: &mut LiveUnits, is_apply: bool) -> Result<Replacement<'static>> {
        let Self { source, store, live, mut replacement, .. } = self;
        let Some(live) = live.cloned() else { return Ok(replacement) };
        live.check_not_current(&store.home.env)?;
        let Some(unit) = live_units.remove(&(store.home.root.clone(), live.id.clone())) else {
            let cause = "the store has an earlier state of it as a sub-agent of another session";
            return Err(Error::at(ErrorCode::Exists, live.display_path(), cause).hint("restore its parent"));
        };
        let mut plan = unit?.plan;
        plan.guards.retain_open_state_blockers();
        replacement.locked_plan = LockedPlan::acquire(plan, is_apply)?;
        let fingerprint = compute_fingerprint(&live);
        if compare_with_live(&live, &source.session)?.is_some() {
            return Err(Error::at(
                ErrorCode::SourceChanged,
                live.display_path(),
                "the session changed after it was read",
            ));
        }
        replacement.has_source = true;
        replacement.operation.source = SessionLocator::from_session(&live);
        replacement.operation.record_source(fingerprint.as_ref(), &replacement.locked_plan.plan);
        let expected_hash = fingerprint.map(|fingerprint| fingerprint.hash);
        replacement.has_unchanged_rows = Box::new(move || {
            Ok(!live.is_in_shared_file
                || compute_fingerprint(&live).map(|fingerprint| fingerprint.hash) == expected_hash)
        });
        Ok(replacement)
    }
}
