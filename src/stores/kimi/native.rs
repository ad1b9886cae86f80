//! Backing up and relocating a Kimi Code session.

use super::Kimi;
use super::paths::{self, STATE_FILE};
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::stores::native::{self, CwdChange, NativeFormat, Placement};

impl NativeFormat for Kimi {
    /// The client rebuilds its index from the session directories.
    fn is_optional_database(&self, _: &str) -> bool {
        true
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        let map_path = |path: &str| change.map.map_path(path);
        let old_location = native::get_location_prefix(&bundle.main_location, 2);
        let project_name = paths::encode_project_name(change.new_cwd);
        bundle.rename_location(&old_location, &format!("sessions/{project_name}"));
        // The other indexes are caches of the old project.
        bundle.entries.retain(|entry| entry.location == "session_index.jsonl");
        bundle.map_entry_fields("session_index.jsonl", &["workDir"], map_path);
        bundle.map_cells("session_summary", &["cwd"], map_path);
        bundle.map_cells("session_summary", &["project_id", "workspace_id"], |_| Some(project_name.clone()));
        bundle.map_fields(STATE_FILE, &["cwd", "workDir"], map_path)
    }

    fn adapt_to_home(&self, bundle: &mut SessionBundle, Placement { home, .. }: &Placement) -> Result<()> {
        let directory = home.join(&native::get_location_prefix(&bundle.main_location, 3));
        bundle.map_entry_fields("session_index.jsonl", &["sessionDir"], |_| directory.to_str().map(Into::into));
        bundle.map_fields(STATE_FILE, &["agents.*.homedir"], |path| {
            native::rebase_home_path(path, &["agents"], &directory)
        })
    }
}
