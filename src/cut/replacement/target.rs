//! A bundle with its paths in the target's home, and the checks that the home can take it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use rusqlite::Connection;

use crate::changes::bundle::{BundleFile, RowGroup, SessionBundle};
use crate::changes::table_schema::read_foreign_keys;
use crate::changes::{IndexEntries, IndexLayout, RowFilter, SessionIdLocation, SessionIndex, SqlValue};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{Warning, WarningCode};
use crate::stores::native::{Locations, NativeFormat, check_location};
use crate::support::files;
use crate::support::sqlite::{self, Schema};

pub struct ReplacementTarget {
    /// Without the shared items that the home has. Each filter and index refers to the target's home.
    pub bundle: SessionBundle,
    locations: Locations,
    /// The source's shared files whose content the home has at another path, once the target is written.
    pub copied_paths: Vec<PathBuf>,
    pub warnings: Vec<Warning>,
}

impl ReplacementTarget {
    /// Reads the home, and changes nothing.
    pub fn new(bundle: SessionBundle, locations: Locations, format: &dyn NativeFormat) -> Result<Self> {
        let mut target = Self { bundle, locations, copied_paths: Vec::new(), warnings: Vec::new() };
        target.resolve_entries()?;
        target.resolve_files()?;
        target.resolve_rows(format)?;
        Ok(target)
    }

    pub fn get_path(&self, location: &str) -> PathBuf {
        self.locations.to_path(location)
    }

    pub fn iter_owned_files(&self) -> impl Iterator<Item = (&BundleFile, PathBuf)> {
        self.bundle.files.iter().filter(|file| !file.is_shared).map(|file| (file, self.get_path(&file.location)))
    }

    pub fn list_index_entries(&self) -> Vec<IndexEntries> {
        let keys: IndexSet<_> = self.bundle.entries.iter().map(|entry| (&entry.index, &entry.session_id)).collect();
        keys.into_iter().map(|(index, id)| IndexEntries { index: index.clone(), session_id: id.clone() }).collect()
    }

    /// A missing index is created only if it consists of entries alone. Any other is a cache that the client creates.
    fn resolve_entries(&mut self) -> Result<()> {
        for mut entry in std::mem::take(&mut self.bundle.entries) {
            check_location(&entry.location)?;
            let file = self.get_path(&entry.location);
            if !file.exists() {
                let empty_content = match &entry.index.layout {
                    _ if entry.index.cell.is_some() => continue,
                    IndexLayout::Json { at, .. } if !at.is_empty() => continue,
                    IndexLayout::Json { owner, .. } if entry.key.is_some() || *owner == SessionIdLocation::Key => "{}",
                    IndexLayout::Json { .. } => "[]",
                    IndexLayout::Lines { .. } | IndexLayout::Protobuf { .. } => "",
                };
                if self.bundle.files.iter().all(|other| other.location != entry.location) {
                    self.bundle.set_shared_file(entry.location.clone(), empty_content.as_bytes())?;
                }
            }
            let lock = entry.index.lock.as_ref().map(|lock| file.with_file_name(files::get_name(lock)));
            entry.index = SessionIndex { file, lock, ..entry.index };
            self.bundle.entries.push(entry);
        }
        Ok(())
    }

    fn resolve_files(&mut self) -> Result<()> {
        let mut seen_locations = HashSet::new();
        for file in std::mem::take(&mut self.bundle.files) {
            check_location(&file.location)?;
            let path = self.get_path(&file.location);
            if !seen_locations.insert(file.location.clone()) {
                if file.is_shared {
                    continue;
                }
                return Err(Error::at(ErrorCode::Exists, path, "two files of the session would have this path")
                    .hint("the session has a copy in the new project already; remove the copy that you do not need"));
            }
            let exists = file.is_shared && path.symlink_metadata().is_ok();
            if exists && !files::has_same_content(&path, &file.content_path).unwrap_or(false) {
                let message = format!("{} exists with other content, and is kept", path.display());
                self.warnings.push(Warning::new(WarningCode::SharedFileKept, message));
                continue;
            }
            if file.is_shared && !files::is_same_file(&path, &file.content_path) {
                self.copied_paths.push(file.content_path.clone());
            }
            if !exists {
                self.bundle.files.push(file);
            }
        }
        Ok(())
    }

    fn resolve_rows(&mut self, format: &dyn NativeFormat) -> Result<()> {
        for (location, filter) in &mut self.bundle.row_filters {
            filter.database = self.locations.to_path(location);
        }
        for id in &mut self.bundle.reusable_ids {
            id.row.database = self.locations.to_path(&self.bundle.main_location);
            id.own_row.database.clone_from(&id.row.database);
        }
        let mut groups_by_location: IndexMap<String, Vec<RowGroup>> = IndexMap::new();
        for mut group in std::mem::take(&mut self.bundle.row_groups) {
            group.filter.database = self.get_path(&group.location);
            groups_by_location.entry(group.location.clone()).or_default().push(group);
        }
        for (location, groups) in groups_by_location {
            let database = self.get_path(&location);
            if database.exists() {
                let groups =
                    sqlite::read_snapshot(&database, |connection| self.check_groups(connection, &database, groups))?;
                self.bundle.row_groups.extend(groups);
            } else if format.is_optional_database(&location) {
                let message = format!(
                    "{} does not exist, so the session's rows for it are not written; the client works without them",
                    database.display()
                );
                self.warnings.push(Warning::new(WarningCode::DatabaseMissing, message));
            } else {
                return Err(Error::at(
                    ErrorCode::NotInitialised,
                    database,
                    "the client has not created its database yet",
                ));
            }
        }
        Ok(())
    }

    /// Returns the groups to insert, after checking that the database can take each of their values.
    fn check_groups(&self, connection: &Connection, database: &Path, groups: Vec<RowGroup>) -> Result<Vec<RowGroup>> {
        const HINT: &str = "update the client to the release that wrote the session and start it once; or use `asb convert`, which carries the dialogue";
        let foreign_keys = read_foreign_keys(connection)?;
        let base_filters =
            self.bundle.row_filters.iter().map(|(_, filter)| filter).filter(|filter| filter.database == database);
        let session_filters: HashSet<RowFilter> =
            base_filters.flat_map(|filter| filter.expand_cascades(&foreign_keys)).collect();
        let mut checked_groups = Vec::new();
        for mut group in groups {
            let table = group.filter.table.clone();
            let schema = Schema::read(connection, &[&table])?;
            // A column that has only NULL has no value to lose.
            for index in (0..group.columns.len()).rev() {
                if !schema.has_column(&table, &group.columns[index])
                    && group.rows.iter().all(|row| row[index] == SqlValue::Null)
                {
                    group.columns.remove(index);
                    for row in &mut group.rows {
                        row.remove(index);
                    }
                }
            }
            let columns: Vec<&str> = group.columns.iter().map(String::as_str).collect();
            schema.check_insertable(&table, &columns).map_err(|error| error.hint(HINT))?;
            // The foreign keys in a backup must not decide which tables it can write to.
            if !group.is_shared && !session_filters.contains(&group.filter) {
                let cause = format!("the table `{table}` does not belong to a session in this database");
                return Err(Error::new(ErrorCode::UnknownSchema, cause).hint(HINT));
            }
            if !group.is_shared || !group.filter.has_rows(connection)? {
                checked_groups.push(group);
            }
        }
        Ok(checked_groups)
    }
}
