//! Backing up and relocating a Claude Code session.

use super::{Claude, paths, plan_files};
use crate::changes::SessionArtifacts;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::stores::native::{self, CwdChange, NativeFormat};
use crate::stores::{Home, Session};

fn get_project_location(cwd: &str) -> String {
    format!("projects/{}", paths::encode_project_key(cwd))
}

impl NativeFormat for Claude {
    fn get_private_locations(&self) -> &'static [&'static str] {
        &["session-env/", "debug/"]
    }

    fn add_dependencies(
        &self,
        home: &Home,
        session: &Session,
        _: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        native::add_project_memory(session, shared, |cwd| Some(home.join(&get_project_location(cwd))));
        shared.paths.extend(plan_files::find_plans(home, session)?);
        Ok(())
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        bundle.rename_project(change, get_project_location);
        // The client does not read the index of earlier releases, whose entries have the old paths.
        bundle.entries.retain(|entry| !entry.location.ends_with("/sessions-index.json"));
        bundle.map_entry_fields("history.jsonl", &["project"], |path| change.map.map_path(path));
        bundle.map_fields(".jsonl", &["cwd", "relocatedCwd"], |path| change.map.map_path(path))
    }
}
