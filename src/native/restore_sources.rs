//! The sessions that a restore reads: those that are selected, and those that they require or have attached.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{Warning, WarningCode};
use crate::stores::Session;
use crate::stores::archive::{StoredSession, UnpackedSession};
use crate::stores::native::{SessionUnit, plan_units};
use crate::support::tree;

pub enum RestoreSource {
    Stored(Arc<StoredSession>),
    InHome(Box<SessionUnit>),
}

impl RestoreSource {
    /// The input at which an undo finds the session again.
    pub fn get_origin(&self) -> Option<PathBuf> {
        Some(match self {
            Self::Stored(stored) if stored.other_archives.is_empty() => stored.backup.root.join(stored.agent.name),
            Self::Stored(stored) => stored.get_archive_path(),
            Self::InHome(unit) => unit.home.root.clone(),
        })
    }

    pub fn list_warnings(&self) -> Vec<Warning> {
        let Self::Stored(stored) = self else { return Vec::new() };
        let id = &stored.version.session.id;
        let describe = |path: &PathBuf| {
            format!("the backup has another version of session {id}; give {} as INPUT to use it", path.display())
        };
        stored.other_archives.iter().map(|path| Warning::new(WarningCode::OtherVersions, describe(path))).collect()
    }

    /// The session in a home, which for a stored one is temporary.
    pub fn open(self) -> Result<(SessionUnit, Option<UnpackedSession>)> {
        let stored = match self {
            Self::InHome(unit) => return Ok((*unit, None)),
            Self::Stored(stored) => stored,
        };
        let id = &stored.version.session.id;
        let unpacked = stored.unpack(id)?;
        let units = plan_units(std::slice::from_ref(&unpacked.session));
        match units.into_iter().find(|(session, _)| session.id == *id) {
            Some((_, unit)) => {
                Ok((unit.map_err(|error| Error { path: Some(stored.get_archive_path()), ..error })?, Some(unpacked)))
            }
            None => Err(Error::at(
                ErrorCode::Unreadable,
                stored.get_archive_path(),
                format!("session {id} is a part of another one"),
            )),
        }
    }
}

/// Each source follows those that it requires.
pub fn list_sources(sessions: &[Session]) -> Vec<(Session, Result<RestoreSource>)> {
    let mut sources = Vec::new();
    for (session, unit) in plan_units(sessions) {
        sources.push((session, unit.map(|unit| RestoreSource::InHome(Box::new(unit)))));
    }

    let mut stored_by_key: IndexMap<(&str, String), Arc<StoredSession>> = IndexMap::new();
    for stored in sessions.iter().filter_map(|session| session.archive.clone()) {
        let summary = &stored.version.session;
        stored_by_key.insert((stored.agent.name, summary.unique_id.as_ref().unwrap_or(&summary.id).clone()), stored);
    }
    let selected_count = stored_by_key.len();
    let mut next_index = 0;
    while let Some(stored) = stored_by_key.get_index(next_index).map(|(_, stored)| stored.clone()) {
        for id in stored.version.required_ids.iter().chain(&stored.version.attached_ids) {
            // The unpacking reports a required session that is missing.
            if !stored_by_key.contains_key(&(stored.agent.name, id.clone()))
                && let Ok(sibling) = stored.find_sibling(id)
            {
                stored_by_key.insert((stored.agent.name, id.clone()), Arc::new(sibling));
            }
        }
        next_index += 1;
    }
    let find_indices = |index: usize, ids: &[String]| {
        let agent_name = stored_by_key[index].agent.name;
        ids.iter().filter_map(|id| stored_by_key.get_index_of(&(agent_name, id.clone()))).collect()
    };
    for index in tree::sort_required_first(
        0..selected_count,
        |&index| find_indices(index, &stored_by_key[index].version.required_ids),
        |&index| find_indices(index, &stored_by_key[index].version.attached_ids),
    ) {
        let stored = &stored_by_key[index];
        let session = stored.clone().list_sessions().swap_remove(0);
        sources.push((session, Ok(RestoreSource::Stored(stored.clone()))));
    }
    sources
}
