//! Backing up and relocating a ZCode session.

use std::path::PathBuf;

use super::ZCode;
use super::paths::{DATABASE_PATH, StorePaths};
use crate::changes::bundle::SessionBundle;
use crate::changes::{SessionArtifacts, SqlValue};
use crate::error::Result;
use crate::stores::native::{CwdChange, NativeFormat};
use crate::stores::{Home, Session};
use crate::support::sqlite;
use crate::writers::zcode::derive_project_id;

/// The tables of the task index that have a task's workspace.
const TASK_TABLES: [&str; 3] = ["tasks", "task_group_members", "task_group_admissions"];

impl NativeFormat for ZCode {
    fn list_mounts(&self, home: &Home, _: Option<&str>) -> Result<Vec<(String, PathBuf)>> {
        let StorePaths { database, cli_directory, .. } = StorePaths::resolve(home);
        Ok(vec![(DATABASE_PATH.into(), database), ("cli".into(), cli_directory)])
    }

    /// The shell's environment, and raw requests.
    fn get_private_locations(&self) -> &'static [&'static str] {
        &["cli/exec/bash-startup/", "cli/rollout/", "cli/debug/"]
    }

    fn get_private_tables(&self) -> &'static [&'static str] {
        &["session_runtime_presence"]
    }

    /// Only the desktop application has a task index.
    fn is_optional_database(&self, location: &str) -> bool {
        location != DATABASE_PATH
    }

    /// A fork uses the attachments of its source.
    fn has_required_sessions(&self) -> bool {
        true
    }

    fn add_dependencies(
        &self,
        home: &Home,
        session: &Session,
        _: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        let Some(task_index) = StorePaths::resolve(home).task_index else { return Ok(()) };
        sqlite::read_snapshot(&task_index, |connection| {
            let sql = "SELECT group_id FROM task_group_members WHERE task_id = ?1";
            if connection.prepare_cached(sql).is_ok() {
                for group_id in sqlite::query_column::<String, Vec<_>>(connection, sql, [&session.id])? {
                    shared.add_rows(&task_index, "task_groups", "group_id", &group_id);
                }
            }
            Ok(())
        })
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        let map_path = |path: &str| change.map.map_path(path);
        bundle.map_cells("session", &["directory", "path", "owner_project_path"], map_path);
        bundle.edit_cells("session", "project_id", "directory", |cell, directory| {
            *cell = derive_project_id(directory).into()
        });
        bundle.map_cells("input_history", &["project_id"], |_| Some(derive_project_id(change.new_cwd)));
        for table in TASK_TABLES {
            bundle.map_cells(table, &["workspace_key", "workspace_path", "root_path", "worktree_root"], map_path);
        }
        bundle.map_json_cells("tasks", "meta_json", &["workspacePath"], map_path);
        bundle.map_json_cells("task_group_view_node_orders", "node_key", &["*"], map_path);
        // Without these, the application assigns the task's project at its next start.
        for column in ["host_id", "project_id"] {
            bundle.edit_cells("tasks", column, column, |cell, _| *cell = SqlValue::Null);
        }
        Ok(())
    }
}
