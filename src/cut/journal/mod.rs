//! The journal: an append-only log of operations and their states. It serves both recovery and `asb history`.

mod index;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::index::JournalIndex;
use super::disk::{self, PendingSyncs};
use super::{Fingerprints, Operation, OperationState, record};
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result, ignore_not_found};
use crate::stores::Session;
use crate::support::jsonl::{self, LineItem};
use crate::support::{files, json};

const BASE_SCHEMA_VERSION: u32 = 1;
/// The version of a line with an append, which release 0.1.0 would undo by removing the entire session.
const APPEND_SCHEMA_VERSION: u32 = 2;
/// The version of a line with a deletion, a restore or a relocation, which earlier releases would undo as a conversion.
const REPLACEMENT_SCHEMA_VERSION: u32 = 3;
/// The version of a line with a unique ID. Earlier releases would restore rows into another session that has the ID.
const SCHEMA_VERSION: u32 = 4;

#[derive(Serialize, Deserialize)]
struct JournalLine<E> {
    schema_version: u32,
    event: E,
}

#[derive(Deserialize)]
struct LineVersion {
    schema_version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum JournalEvent {
    Operation(Box<Operation>),
    State { id: String, state: OperationState },
}

impl JournalEvent {
    fn get_id_and_state(&self) -> (&str, OperationState) {
        match self {
            Self::Operation(operation) => (&operation.id, operation.state),
            Self::State { id, state } => (id, *state),
        }
    }
}

enum ParsedLine<E> {
    Event(E),
    /// The line has another version, or its event is invalid.
    Unsupported {
        schema_version: u32,
    },
    Skipped,
}

fn parse_line<E: DeserializeOwned>(line: &[u8]) -> serde_json::Result<ParsedLine<E>> {
    if let Ok(JournalLine { schema_version: BASE_SCHEMA_VERSION..=SCHEMA_VERSION, event }) = json::parse_record(line) {
        return Ok(ParsedLine::Event(event));
    }
    let LineVersion { schema_version } = serde_json::from_slice(line)?;
    Ok(ParsedLine::Unsupported { schema_version })
}

/// Passes each event that `parse` returns to `apply`.
///
/// A corrupt line is skipped. Recovery does not rely on the state that it may have contained.
fn scan_events<E: Send>(
    path: &Path,
    parse: impl Fn(&[u8]) -> serde_json::Result<ParsedLine<E>> + Sync,
    mut apply: impl FnMut(E) + Send,
) -> Result<()> {
    ignore_not_found(jsonl::scan_file(path, None, parse, |line_number, item| {
        match item {
            LineItem::Record(ParsedLine::Event(event)) => apply(event),
            LineItem::Record(ParsedLine::Unsupported { schema_version }) if schema_version > SCHEMA_VERSION => {
                let cause = format!(
                    "line {line_number} has schema_version {schema_version}, expected at most {SCHEMA_VERSION}"
                );
                return Err(Error::at(ErrorCode::UnknownSchema, path, cause).hint("update asb"));
            }
            _ => {}
        }
        Ok(())
    }))?;
    Ok(())
}

/// The operations, oldest first: all of them, or those that are related to some sessions.
#[derive(Debug)]
pub struct Journal {
    directory: PathBuf,
    operations: IndexMap<String, Operation>,
    /// `None` if `operations` is complete.
    index: Option<JournalIndex>,
    /// The names in the backup root, except for backups that are known to belong to an operation that is `moved`.
    irregular_backup_names: Vec<String>,
    /// The IDs of the operations that have a backup and no line in the journal.
    unjournalled_ids: HashSet<String>,
    /// The IDs of the operations that recovery must finish or roll back.
    pending_ids: HashSet<String>,
    syncs: PendingSyncs,
}

impl Journal {
    fn new(env: &Env) -> Self {
        Self {
            directory: env.asb_home(),
            operations: IndexMap::new(),
            index: None,
            irregular_backup_names: Vec::new(),
            unjournalled_ids: HashSet::new(),
            pending_ids: HashSet::new(),
            syncs: PendingSyncs::default(),
        }
    }

    /// Reads every operation. This takes no lock and creates nothing.
    pub fn read(env: &Env) -> Result<Self> {
        let mut journal = Self::new(env);
        journal.load_operations(|_| true)?;
        journal.irregular_backup_names = journal.list_backup_names()?;
        journal.apply_backups();
        Ok(journal)
    }

    /// [`Self::read`] for only the operations that recovery needs. [`Self::load_related`] adds others.
    pub fn open(env: &Env) -> Result<Self> {
        let mut journal = Self::new(env);
        let (index, names) = rayon::join(|| JournalIndex::read(&journal.path()), || journal.list_backup_names());
        let index = index?;
        journal.irregular_backup_names = names?;
        journal.irregular_backup_names.retain(|name| index.get_state(name) != Some(OperationState::Moved));
        journal.index = Some(index);
        journal.load_related(&[])?;
        Ok(journal)
    }

    /// Adds the operations that any chain of operations connects to one of `sessions`.
    pub fn load_related(&mut self, sessions: &[Session]) -> Result<()> {
        self.load_connected(sessions, &[])
    }

    pub(super) fn load_connected(&mut self, sessions: &[Session], operations: &[Operation]) -> Result<()> {
        let Some(index) = self.index.take() else { return Ok(()) };
        let backup_ids = self.irregular_backup_names.iter().filter_map(|name| name.split('.').next());
        let operation_ids = operations.iter().map(|operation| operation.id.as_str());
        let seed_ids = Vec::from_iter(backup_ids.chain(operation_ids).chain(index.iter_pending()).map(str::to_owned));
        let session_ids = sessions.iter().flat_map(|session| [session.id.as_str(), session.get_unique_id()]);
        let mut ids = index.find_related(session_ids, seed_ids.iter().map(String::as_str));
        ids.extend(seed_ids.iter().map(String::as_str));
        let mut result = Ok(());
        if ids.iter().any(|&id| !self.operations.contains_key(id)) {
            let loaded_ids = Vec::from_iter(self.operations.keys().cloned());
            let ids = foldhash::HashSet::from_iter(ids.into_iter().chain(loaded_ids.iter().map(String::as_str)));
            result = self.load_operations(|id| ids.contains(id)).map(|()| self.apply_backups());
        }
        self.index = Some(index);
        result
    }

    /// [`Self::load_related`] by value.
    pub fn with_related(mut self, sessions: &[Session]) -> Result<Self> {
        self.load_related(sessions).map(|()| self)
    }

    /// Replaces the operations with those whose ID `is_needed` accepts, which keeps them in the order of the file.
    fn load_operations(&mut self, is_needed: impl Fn(&str) -> bool + Sync) -> Result<()> {
        self.operations.clear();
        self.unjournalled_ids.clear();
        scan_events(
            &self.path(),
            |line| match index::peek_operation_id(line) {
                Some(id) if !is_needed(id) => Ok(ParsedLine::Skipped),
                _ => parse_line(line),
            },
            |event: JournalEvent| {
                if is_needed(event.get_id_and_state().0) {
                    self.apply_event(event);
                }
            },
        )
    }

    fn list_backup_names(&self) -> Result<Vec<String>> {
        files::list_names(&self.get_backup_root())
    }

    /// The directories in the backup root that may be left from an interrupted operation.
    pub(super) fn list_irregular_backups(&self) -> Vec<PathBuf> {
        self.irregular_backup_names.iter().map(|name| self.get_backup_root().join(name)).collect()
    }

    /// Marks each operation whose backup has a record as `moved`, even if the journal has lost that line.
    fn apply_backups(&mut self) {
        for directory in self.list_irregular_backups() {
            let id = files::get_name(&directory);
            let state = self.operations.get(id).map(|operation| operation.state);
            let is_replacement = self.operations.get(id).is_some_and(|operation| operation.replacement.is_some());
            let is_backup_expected =
                matches!(state, Some(OperationState::Moved | OperationState::Cutting | OperationState::Undoing))
                    || (is_replacement && state == Some(OperationState::Writing));
            if is_backup_expected || !record::is_source_backup(&directory) || !record::has_record(&directory) {
                continue;
            }
            if state.is_none() {
                self.unjournalled_ids.insert(id.to_owned());
            }
            let operation =
                self.operations.entry(id.to_owned()).or_insert_with(|| record::recover_operation(&directory));
            operation.state = OperationState::Moved;
        }
    }

    /// `syncs` is flushed with the first line that is appended.
    pub(super) fn with_pending_syncs(self, syncs: PendingSyncs) -> Self {
        Self { syncs, ..self }
    }

    fn path(&self) -> PathBuf {
        self.directory.join("journal.jsonl")
    }

    fn apply_event(&mut self, event: JournalEvent) {
        let (id, state) = event.get_id_and_state();
        if state.is_pending() {
            self.pending_ids.insert(id.into());
        } else {
            self.pending_ids.remove(id);
        }
        match event {
            JournalEvent::Operation(operation) if files::is_single_component(&operation.id) => {
                self.operations.insert(operation.id.clone(), *operation);
            }
            JournalEvent::Operation(_) => {}
            JournalEvent::State { id, state } => {
                if let Some(operation) = self.operations.get_mut(&id) {
                    operation.state = state;
                }
            }
        }
    }

    fn append_events(&mut self, events: Vec<JournalEvent>) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let mut lines = Vec::new();
        for event in &events {
            let schema_version = match event {
                JournalEvent::Operation(operation)
                    if operation.source.unique_id.is_some() || operation.target.unique_id.is_some() =>
                {
                    SCHEMA_VERSION
                }
                JournalEvent::Operation(operation) if operation.replacement.is_some() => REPLACEMENT_SCHEMA_VERSION,
                JournalEvent::Operation(operation) if operation.is_append() => APPEND_SCHEMA_VERSION,
                _ => BASE_SCHEMA_VERSION,
            };
            json::write_line(&mut lines, &JournalLine { schema_version, event }).map_err(|_| {
                Error::new(ErrorCode::Unsupported, "the journal cannot store a path that is not valid Unicode")
                    .hint("rename the file or directory")
            })?;
        }
        disk::append_lines(&self.path(), &lines, &mut self.syncs)?;
        self.syncs.flush()?;
        for event in events {
            self.apply_event(event);
        }
        Ok(())
    }

    pub(super) fn add_operations<'a>(&mut self, operations: impl IntoIterator<Item = &'a Operation>) -> Result<()> {
        let events = operations.into_iter().map(|operation| JournalEvent::Operation(Box::new(operation.clone())));
        self.append_events(events.collect())
    }

    pub(super) fn set_state<'a>(
        &mut self,
        operations: impl IntoIterator<Item = &'a Operation>,
        state: OperationState,
    ) -> Result<()> {
        let mut events = Vec::new();
        for operation in operations {
            if self.unjournalled_ids.contains(&operation.id) {
                events.push(JournalEvent::Operation(Box::new(Operation { state, ..operation.clone() })));
            } else {
                events.push(JournalEvent::State { id: operation.id.clone(), state });
            }
        }
        self.append_events(events)
    }

    /// Sets each operation to `copied`. One that comes with the hash of its target's rows is stored again, with it.
    pub(super) fn set_copied(&mut self, operations: Vec<(&Operation, Option<String>)>) -> Result<()> {
        let state = OperationState::Copied;
        let mut events = Vec::new();
        for (operation, target_rows_hash) in operations {
            if let Some(recorded) = &operation.fingerprints
                && target_rows_hash.is_some()
            {
                let fingerprints = Some(Fingerprints { target_rows_hash, ..recorded.clone() });
                events.push(JournalEvent::Operation(Box::new(Operation { state, fingerprints, ..operation.clone() })));
            } else {
                events.push(JournalEvent::State { id: operation.id.clone(), state });
            }
        }
        self.append_events(events)
    }

    /// The operations, oldest first, without those that were rolled back and the copies that a move has replaced.
    pub fn operations(&self) -> Vec<&Operation> {
        let replaced_ids: HashSet<_> =
            self.operations.values().filter_map(|operation| operation.replaces.as_ref()).collect();
        let mut operations: Vec<&Operation> = self.operations.values().collect();
        operations.retain(|operation| match operation.state {
            OperationState::Moved => true,
            OperationState::RolledBack => false,
            _ => !replaced_ids.contains(&operation.id),
        });
        operations
    }

    /// [`Self::operations`] without deletions, restores and relocations.
    pub(crate) fn conversions(&self) -> Vec<&Operation> {
        let mut operations = self.operations();
        operations.retain(|operation| operation.replacement.is_none());
        operations
    }

    /// The ID of an interrupted operation that concerns the session `session_id`.
    pub(crate) fn find_pending(&self, session_id: &str) -> Option<&str> {
        let mut pending = self
            .pending_ids
            .iter()
            .filter_map(|id| self.operations.get(id))
            .filter(|operation| operation.state.is_pending());
        Some(&pending.find(|operation| operation.source.id == session_id || operation.target.id == session_id)?.id)
    }

    pub(super) fn get(&self, id: &str) -> Option<&Operation> {
        self.operations.get(id)
    }

    /// The operations whose ID or run ID is `id`, except undone ones. By default, those of the last run that has any.
    pub fn select(&self, id: Option<&str>) -> Result<Vec<Operation>> {
        let mut operations = self.operations();
        let last_operation = operations.iter().copied().rfind(|operation| operation.state != OperationState::Undone);
        let Some(id) = id.or(last_operation.map(|operation| operation.run_id.as_str())) else {
            return Err(new_selection_error("there is no operation to undo"));
        };
        operations.retain(|operation| operation.id == id || operation.run_id == id);
        if operations.is_empty() {
            return Err(new_selection_error(format!("there is no operation `{id}`")));
        }
        operations.retain(|operation| operation.state != OperationState::Undone);
        if operations.is_empty() {
            return Err(new_selection_error(format!("operation `{id}` is already undone")));
        }
        Ok(operations.into_iter().cloned().collect())
    }

    pub(super) fn get_backup_root(&self) -> PathBuf {
        self.directory.join("set-aside")
    }

    /// The directory that contains what `operation` removed from its source's store.
    pub fn get_backup_directory(&self, operation: &Operation) -> PathBuf {
        self.get_backup_root().join(&operation.id)
    }

    /// A sibling of [`Self::get_backup_directory`], whose name ends with `suffix`.
    pub(super) fn get_work_directory(&self, operation: &Operation, suffix: &str) -> PathBuf {
        files::append_suffix(&self.get_backup_directory(operation), suffix)
    }

    /// The total size in bytes of the files in the backup directory of `operation`.
    pub fn measure_backup(&self, operation: &Operation) -> u64 {
        let paths = files::list_directory(&self.get_backup_directory(operation)).unwrap_or_default();
        paths.iter().filter_map(|path| files::FileVersion::read(path)).map(|version| version.size).sum()
    }
}

pub(super) fn new_selection_error(cause: impl Into<String>) -> Error {
    Error::new(ErrorCode::NotFound, cause).hint("run `asb history` to see the operations")
}
