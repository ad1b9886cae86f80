//! Backing up and relocating a session of OpenCode or Kilo.

use std::path::{Path, PathBuf};

use super::Client;
use super::project::{Project, to_database_path};
use super::{SESSION_FILES_DIRECTORY, Version};
use crate::changes::bundle::SessionBundle;
use crate::changes::{SessionArtifacts, SqlValue};
use crate::error::Result;
use crate::stores::native::{self, CwdChange, NativeFormat, Placement};
use crate::stores::{Home, Session};
use crate::support::sqlite;

const SESSION_TABLES: [(&str, Version); 2] = [("session", Version::V1), ("session_v2", Version::V2)];
/// The row of `kv` by which a reader finds the current copy of a session in an upgraded database.
const MIGRATION_KEY: &str = "migration.v1-v2";

/// A shared table, its key column, and a query for the keys that the session `?1` refers to.
const DEPENDENCIES: [(&str, &str, &str); 5] = [
    ("project", "id", "SELECT project_id FROM session WHERE id = ?1"),
    ("project", "id", "SELECT project_id FROM session_v2 WHERE id = ?1"),
    ("blob", "hash", "SELECT hash FROM blob_ref WHERE session_id = ?1"),
    (
        "instruction_blob",
        "hash",
        "SELECT item.value FROM instruction_state, json_each(json_array(json(initial_values), json(current_values))) AS map,
            json_each(map.value) AS item WHERE session_id = ?1 AND item.type = 'text'",
    ),
    ("kv", "key", "SELECT key FROM kv WHERE key = 'migration.v1-v2' AND ?1 IS NOT NULL"),
];

impl NativeFormat for Client {
    fn list_mounts(&self, home: &Home, _: Option<&str>) -> Result<Vec<(String, PathBuf)>> {
        if self.get_database_override(home).is_none() && home.join(self.database_file).exists() {
            return Ok(Vec::new());
        }
        Ok(Vec::from_iter(self.find_active_database(home).map(|path| (self.database_file.into(), path))))
    }

    fn get_private_locations(&self) -> &'static [&'static str] {
        &["storage/session_share/"]
    }

    /// A share has a secret.
    fn get_private_tables(&self) -> &'static [&'static str] {
        &["session_share"]
    }

    fn add_dependencies(
        &self,
        _: &Home,
        session: &Session,
        owned: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        if !session.is_in_shared_file {
            return Ok(());
        }
        let session_rows = owned.rows.iter().filter(|rows| rows.table == "session");
        sqlite::read_snapshot(&session.path, |connection| {
            for rows in session_rows {
                // Each version of the client has only some of the tables.
                for (table, column, sql) in
                    DEPENDENCIES.iter().filter(|(.., sql)| connection.prepare_cached(sql).is_ok())
                {
                    for key in sqlite::query_column::<String, Vec<_>>(connection, sql, [&rows.value])? {
                        shared.add_rows(&session.path, table, column, &key);
                    }
                }
            }
            Ok(())
        })
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        let map_directory = |directory: &str| change.map.map_path(directory).map(|path| to_database_path(&path));
        for (table, version) in SESSION_TABLES {
            if bundle.iter_owned_rows().all(|group| group.filter.table != table) {
                continue;
            }
            let project = Project::resolve(self.agent.name, Path::new(change.new_cwd), version);
            bundle.edit_cells(table, "path", "directory", |cell, directory| {
                if let Some(directory) = change.map.map_path(directory) {
                    *cell = project.get_relative_path(Path::new(&directory)).into();
                }
            });
            bundle.edit_cells(table, "project_id", "id", |cell, _| *cell = project.id.as_str().into());
            bundle.map_cells(table, &["directory"], map_directory);
            add_project_row(bundle, &project);
        }
        if bundle.main_location.starts_with(SESSION_FILES_DIRECTORY) {
            let project = Project::resolve(self.agent.name, Path::new(change.new_cwd), Version::V1);
            let old_location = native::get_parent_location(&bundle.main_location).to_owned();
            bundle.rename_location(&old_location, &format!("{SESSION_FILES_DIRECTORY}/{}", project.id));
            bundle.map_fields(".json", &["projectID"], |_| Some(project.id.clone()))?;
        }
        bundle.map_fields(".json", &["directory"], |directory| change.map.map_path(directory))
    }

    fn adapt_to_home(&self, bundle: &mut SessionBundle, _: &Placement) -> Result<()> {
        // It describes the source's database.
        bundle.row_groups.retain(|group| !(group.is_shared && group.filter.value == MIGRATION_KEY));
        Ok(())
    }
}

/// Adds a row for `project`, which is inserted unless the database has one, and removes those of other projects.
fn add_project_row(bundle: &mut SessionBundle, project: &Project) {
    let Some(template) = bundle.row_groups.iter().find(|group| group.filter.table == "project") else { return };
    let mut group = template.clone();
    let is_same_project = group.filter.value == project.id;
    group.filter.value.clone_from(&project.id);
    for (column, cell) in group.columns.iter().zip(group.rows.iter_mut().flatten()) {
        match column.as_str() {
            "id" => *cell = project.id.as_str().into(),
            "worktree" => *cell = project.get_worktree().into(),
            "vcs" => *cell = project.vcs.into(),
            "sandboxes" => *cell = "[]".into(),
            "name" | "commands" if !is_same_project => *cell = SqlValue::Null,
            _ => {}
        }
    }
    let mut used_ids = Vec::new();
    for sessions in
        bundle.iter_owned_rows().filter(|group| SESSION_TABLES.iter().any(|(table, _)| group.filter.table == *table))
    {
        let index = sessions.columns.iter().position(|column| column == "project_id");
        used_ids.extend(sessions.rows.iter().filter_map(|row| row.get(index?).cloned()));
    }
    bundle.row_groups.retain(|other| {
        other.filter.table != "project"
            || (other.filter.value != project.id && used_ids.contains(&other.filter.value.as_str().into()))
    });
    bundle.row_groups.push(group);
}
