//! Reading the artifacts of a session into a bundle. Nothing in the store changes.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use indexmap::{IndexMap, IndexSet};
use rusqlite::{Connection, Row};
use walkdir::WalkDir;

use super::{Locations, SessionUnit};
use crate::changes::bundle::{BundleEntry, BundleFile, RowGroup, SessionBundle};
use crate::changes::index_document::{IndexItem, read_index};
use crate::changes::table_schema::{ForeignKey, TableSchema};
use crate::changes::{IndexEntries, RowFilter, SessionIndex, SqlValue};
use crate::error::{Error, ErrorCode, PathContext, Result, ignore_not_found};
use crate::support::files;
use crate::support::sqlite::{self, format_column_list};

/// Lock files and SQLite's auxiliary files, which mean nothing without their process.
const TRANSIENT_SUFFIXES: [&str; 5] = [".lock", ".hold", "-wal", "-shm", "-journal"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CaptureScope {
    /// Everything, for a session that stays in its home. A symbolic link is an error.
    Complete,
    /// Without private artifacts and symbolic links, for a session that leaves its home.
    Portable,
}

/// The entries of an index by session ID, each with its position.
type EntriesById = HashMap<String, Vec<(usize, IndexItem)>>;

/// Reads each index and each schema once.
pub(crate) struct BundleReader {
    scope: CaptureScope,
    indexes: Mutex<HashMap<SessionIndex, Result<Arc<EntriesById>>>>,
    schemas: Mutex<HashMap<PathBuf, Arc<[TableSchema]>>>,
}

/// A bundle while it is read.
struct Capture<'a> {
    unit: &'a SessionUnit,
    scope: CaptureScope,
    locations: Locations,
    bundle: SessionBundle,
}

impl BundleReader {
    pub fn new(scope: CaptureScope) -> Self {
        Self { scope, indexes: Mutex::default(), schemas: Mutex::default() }
    }

    /// The bundle of each unit. Each database is opened once, and read before the files, so that a cache in it is never
    /// ahead of a file.
    pub fn read_bundles(&self, units: &[&SessionUnit]) -> Vec<Result<SessionBundle>> {
        self.read_rows(units).into_iter().map(|capture| self.finish_bundle(capture?)).collect()
    }

    fn read_rows<'a>(&self, units: &[&'a SessionUnit]) -> Vec<Result<Capture<'a>>> {
        let mut captures: Vec<Result<Capture>> = units.iter().map(|unit| Capture::new(unit, self.scope)).collect();
        let filters = units.iter().flat_map(|unit| unit.plan.artifacts.rows.iter().chain(&unit.shared.rows));
        let databases: IndexSet<&Path> = filters.map(|rows| rows.database.as_path()).collect();
        for database in databases {
            let result = self.read_database(database, &mut captures);
            for capture in &mut captures {
                if let (Ok(pending), Err(error)) = (&capture, &result)
                    && pending.unit.plan.artifacts.rows.iter().any(|rows| rows.database == database)
                {
                    *capture = Err(error.clone());
                }
            }
        }
        captures
    }

    pub fn read_bundle(&self, unit: &SessionUnit) -> Result<SessionBundle> {
        self.read_bundles(&[unit]).remove(0)
    }

    /// The rows that [`CaptureScope::Complete`] gives for the session itself.
    pub fn read_own_rows(unit: &SessionUnit) -> Result<Vec<RowGroup>> {
        let reader = Self::new(CaptureScope::Complete);
        let mut capture = reader.read_rows(&[unit]).remove(0)?;
        capture.bundle.row_groups.retain(|group| !group.is_shared);
        Ok(capture.bundle.row_groups)
    }

    fn read_database(&self, database: &Path, captures: &mut [Result<Capture>]) -> Result<()> {
        ignore_not_found(sqlite::read_snapshot(database, |connection| {
            let mut schemas = self.schemas.lock().unwrap_or_else(PoisonError::into_inner);
            let tables = match schemas.get(database) {
                Some(tables) => tables.clone(),
                None => TableSchema::read_all(connection)?.into(),
            };
            schemas.insert(database.to_owned(), tables.clone());
            drop(schemas);
            let foreign_keys: Vec<ForeignKey> = tables.iter().flat_map(|table| table.foreign_keys.clone()).collect();
            for capture in captures.iter_mut().flatten() {
                capture.add_rows(connection, database, &tables, &foreign_keys)?;
            }
            Ok(())
        }))?;
        Ok(())
    }

    fn finish_bundle(&self, mut capture: Capture) -> Result<SessionBundle> {
        let unit = capture.unit;
        let mut seen_entries = HashSet::new();
        for IndexEntries { index, session_id } in &unit.plan.artifacts.index_entries {
            if !seen_entries.insert((index, session_id)) {
                continue;
            }
            for (position, item) in self.read_entries(index)?.get(session_id).into_iter().flatten() {
                let location = capture.locations.to_location(&index.file)?;
                if !capture.is_private(&location) {
                    capture.bundle.entries.push(BundleEntry {
                        location,
                        index: index.clone(),
                        session_id: session_id.clone(),
                        key: item.key.clone(),
                        position: *position,
                        bytes: item.bytes.clone(),
                    });
                }
            }
        }
        let mut seen_paths = HashSet::new();
        for (artifacts, is_shared) in [(&unit.plan.artifacts, false), (&unit.shared, true)] {
            for path in &artifacts.paths {
                capture.add_tree(path, is_shared, &mut seen_paths)?;
            }
        }
        let mut bundle = capture.bundle;
        bundle.reusable_ids.clone_from(&unit.plan.artifacts.reusable_ids);
        if self.scope == CaptureScope::Portable {
            unit.format.remove_credentials(&mut bundle);
        }
        let has_main_file = bundle.files.iter().any(|file| file.location == bundle.main_location);
        if !has_main_file && bundle.iter_owned_rows().all(|group| group.location != bundle.main_location) {
            let cause = "the session disappeared after it was listed";
            return Err(Error::at(ErrorCode::SourceChanged, unit.session.display_path(), cause).hint("try again"));
        }
        Ok(bundle)
    }

    fn read_entries(&self, index: &SessionIndex) -> Result<Arc<EntriesById>> {
        let mut indexes = self.indexes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(entries) = indexes.get(index) {
            return entries.clone();
        }
        let result = read_index(index).map(|document| {
            let mut entries = EntriesById::new();
            for (position, item) in document.items.into_iter().enumerate() {
                if let Some(session_id) = item.session_id.clone() {
                    entries.entry(session_id).or_default().push((position, item));
                }
            }
            Arc::new(entries)
        });
        indexes.insert(index.clone(), result.clone());
        result
    }
}

impl<'a> Capture<'a> {
    fn new(unit: &'a SessionUnit, scope: CaptureScope) -> Result<Self> {
        let locations = Locations::new(unit.format, &unit.home, unit.session.cwd.as_deref())?;
        let bundle =
            SessionBundle { main_location: locations.to_location(&unit.session.path)?, ..SessionBundle::default() };
        Ok(Self { unit, scope, locations, bundle })
    }

    fn is_private(&self, location: &str) -> bool {
        self.scope == CaptureScope::Portable
            && self.unit.format.get_private_locations().iter().any(|prefix| location.starts_with(prefix))
    }

    fn add_rows(
        &mut self,
        connection: &Connection,
        database: &Path,
        tables: &Arc<[TableSchema]>,
        foreign_keys: &[ForeignKey],
    ) -> Result<()> {
        let [owned, shared] = [&self.unit.plan.artifacts, &self.unit.shared]
            .map(|artifacts| Vec::from_iter(artifacts.rows.iter().filter(|rows| rows.database == database)));
        if owned.is_empty() && shared.is_empty() {
            return Ok(());
        }
        let location = self.locations.to_location(database)?;
        if self.is_private(&location) {
            return Ok(());
        }
        self.bundle.row_filters.extend(owned.iter().map(|&rows| (location.clone(), rows.clone())));
        let owned_filters = owned.iter().flat_map(|rows| rows.expand_cascades(foreign_keys)).map(|rows| (rows, false));
        let group_count = self.bundle.row_groups.len();
        let mut seen_rows = HashSet::new();
        for (filter, is_shared) in owned_filters.chain(shared.into_iter().map(|rows| (rows.clone(), true))) {
            let Some(table_index) = tables.iter().position(|table| table.name == filter.table) else { continue };
            let table = &tables[table_index];
            if self.scope == CaptureScope::Portable && self.unit.format.get_private_tables().contains(&&*table.name) {
                continue;
            }
            let rows = read_rows(connection, table, &filter, |key| seen_rows.insert((table_index, key)))?;
            if !rows.is_empty() {
                let columns = table.columns.clone();
                self.bundle.row_groups.push(RowGroup { location: location.clone(), filter, columns, rows, is_shared });
            }
        }
        if self.bundle.row_groups.len() > group_count {
            self.bundle.schemas.push((location, tables.clone()));
        }
        Ok(())
    }

    fn add_tree(&mut self, root: &Path, is_shared: bool, seen_paths: &mut HashSet<PathBuf>) -> Result<()> {
        let Ok(root_metadata) = root.symlink_metadata() else { return Ok(()) };
        // A link in the copy of a home could make a restore read any file of this machine.
        let may_follow_root = self.unit.home.is_default
            && (is_shared || (self.scope == CaptureScope::Portable && root == self.unit.session.path));
        let follows_root = root_metadata.is_symlink() && may_follow_root && root.exists();
        for entry in WalkDir::new(root).follow_root_links(follows_root).sort_by_file_name() {
            // A running client can delete a file at any time.
            let Some(entry) = ignore_not_found(entry.map_err(std::io::Error::from)).with_path(root)? else { continue };
            let path = entry.path();
            let is_transient = TRANSIENT_SUFFIXES.iter().any(|suffix| files::get_name(path).ends_with(suffix));
            let metadata = if follows_root && entry.depth() == 0 { path.metadata() } else { path.symlink_metadata() };
            let Some(metadata) = ignore_not_found(metadata).with_path(path)? else { continue };
            if (is_transient && !metadata.is_dir()) || !seen_paths.insert(path.to_owned()) {
                continue;
            }
            let location = self.locations.to_location(path)?;
            if self.is_private(&location) {
                continue;
            }
            if metadata.is_file() {
                let content_path = self.snapshot_database(path)?.unwrap_or_else(|| path.to_owned());
                let modified = files::get_mtime(&metadata);
                let is_executable = files::is_executable(&metadata);
                self.bundle.files.push(BundleFile { location, content_path, modified, is_executable, is_shared });
            } else if metadata.is_dir() && !is_shared {
                self.bundle.directories.push(location);
            } else if metadata.is_symlink()
                && !is_shared
                && (self.scope == CaptureScope::Complete || self.unit.session.path.starts_with(path))
            {
                return Err(Error::at(ErrorCode::Symlink, path, "a part of the session is a symbolic link")
                    .hint("replace the link with the file that it points to"));
            }
        }
        Ok(())
    }

    /// For a database whose newest pages are in another file, the path of a complete copy.
    fn snapshot_database(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let has_log = |suffix| files::append_suffix(path, suffix).metadata().is_ok_and(|metadata| metadata.len() > 0);
        let may_be_database = path.extension().is_some_and(|extension| extension == "db" || extension == "sqlite");
        if !may_be_database || !(has_log("-wal") || has_log("-journal")) {
            return Ok(None);
        }
        let snapshot_path = self.bundle.create_temp_path()?;
        sqlite::copy_database(path, &snapshot_path)?;
        Ok(Some(snapshot_path))
    }
}

/// The rows of `filter` in the order of their insertion. `is_new` gets the key of each, because filters can overlap.
fn read_rows(
    connection: &Connection,
    table: &TableSchema,
    filter: &RowFilter,
    mut is_new: impl FnMut(String) -> bool,
) -> Result<Vec<Vec<SqlValue>>> {
    let format_key_query = |key: &str| filter.to_sql(&format!("SELECT {key}")) + " ORDER BY 1";
    let mut key = String::from("_rowid_");
    if connection.prepare_cached(&format_key_query(&key)).is_err() && !table.primary_key.is_empty() {
        // A table `WITHOUT ROWID`.
        let key_values = table.primary_key.iter().map(|name| format!("quote({})", sqlite::quote_identifier(name)));
        key = Vec::from_iter(key_values).join(" || ',' || ");
    }
    let read_key = |row: &Row| row.get_ref(0).map(|cell| format!("{cell:?}"));
    // Only the keys are sorted, because SQLite would sort entire rows in temporary files.
    let mut rows_by_key = IndexMap::new();
    sqlite::for_each_row(connection, &format_key_query(&key), [&filter.value], |row| {
        let row_key = read_key(row)?;
        if is_new(row_key.clone()) {
            rows_by_key.insert(row_key, Vec::new());
        }
        Ok(())
    })?;
    if rows_by_key.is_empty() {
        return Ok(Vec::new());
    }
    let sql = filter.to_sql(&format!("SELECT {key}, {}", format_column_list(&table.columns)));
    sqlite::for_each_row(connection, &sql, [&filter.value], |row| {
        if let Some(stored_cells) = rows_by_key.get_mut(&read_key(row)?) {
            let cells = (1..=table.columns.len()).map(|index| row.get_ref(index).map(SqlValue::from_cell));
            *stored_cells = cells.collect::<rusqlite::Result<_>>()?;
        }
        Ok(())
    })?;
    Ok(rows_by_key.into_values().collect())
}
