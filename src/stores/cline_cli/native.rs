//! Backing up and relocating a Cline CLI session.

use std::path::PathBuf;

use super::ClineCli;
use super::list::CWD_LABEL;
use super::paths::{self, DATABASE_DIRECTORY, MANIFEST_SUFFIX, SESSIONS_DIRECTORY, TRANSCRIPT_SUFFIX};
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::stores::Home;
use crate::stores::native::{CwdChange, NativeFormat, Placement};

const CWD_FIELDS: [&str; 2] = ["cwd", "workspace_root"];

fn get_manifest_location(bundle: &SessionBundle) -> String {
    [bundle.main_location.trim_suffix(TRANSCRIPT_SUFFIX), MANIFEST_SUFFIX].concat()
}

impl NativeFormat for ClineCli {
    fn list_mounts(&self, home: &Home, _: Option<&str>) -> Result<Vec<(String, PathBuf)>> {
        Ok(vec![
            (SESSIONS_DIRECTORY.into(), paths::get_sessions_directory(home)),
            (DATABASE_DIRECTORY.into(), paths::get_database_directory(home)),
        ])
    }

    /// A hub's event log and queue, which have the requests of its clients, and the search index that it rebuilds.
    fn get_private_locations(&self) -> &'static [&'static str] {
        &["db/hub-", "db/session-search.db"]
    }

    fn get_private_tables(&self) -> &'static [&'static str] {
        &["schedule_executions", "subagent_spawn_queue"]
    }

    /// The client resumes a session from its files alone.
    fn is_optional_database(&self, _: &str) -> bool {
        true
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        let map_path = |path: &str| change.map.map_path(path);
        bundle.map_cells("sessions", &CWD_FIELDS, map_path);
        bundle.map_cells("session_search", &["workspace_root"], map_path);
        let manifest_location = get_manifest_location(bundle);
        if bundle.files.iter().any(|file| file.location == manifest_location) {
            return bundle.map_fields(&manifest_location, &CWD_FIELDS, map_path);
        }
        let [old_line, new_line] = [change.old_cwd, change.new_cwd].map(|cwd| [CWD_LABEL, cwd].concat());
        bundle.map_fields(TRANSCRIPT_SUFFIX, &["system_prompt"], |prompt| Some(prompt.replace(&old_line, &new_line)))
    }

    /// The client reads and writes a transcript at its recorded path.
    fn adapt_to_home(&self, bundle: &mut SessionBundle, Placement { home, .. }: &Placement) -> Result<()> {
        let Some((directory_name, _)) =
            bundle.main_location.trim_prefix(SESSIONS_DIRECTORY).trim_prefix('/').split_once('/')
        else {
            return Ok(());
        };
        let directory = paths::get_sessions_directory(home).join(directory_name);
        let rebase_path = |recorded_path: &str| {
            let (_, name) = recorded_path.rsplit_once(['/', '\\'])?;
            directory.join(name).into_os_string().into_string().ok()
        };
        bundle.map_cells("sessions", &["messages_path"], rebase_path);
        bundle.map_fields(&get_manifest_location(bundle), &["messages_path", "compaction_path"], rebase_path)
    }
}
