//! Backing up and relocating a WorkBuddy session.

use super::{DATABASE_NAME, WorkBuddy};
use crate::changes::SessionArtifacts;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::stores::dialects::codebuddy::native as engine;
use crate::stores::native::{CwdChange, NativeFormat, Placement};
use crate::stores::{Home, Session};
use crate::support::project_paths;

impl NativeFormat for WorkBuddy {
    fn add_dependencies(
        &self,
        home: &Home,
        session: &Session,
        owned: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        if let Some(cwd) = &session.cwd {
            shared.add_rows(&home.join(DATABASE_NAME), "workspaces", "path", cwd);
        }
        engine::add_dependencies(home, session, owned, shared)
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        // On Windows the application stores a path with `/`.
        let map_path = |path: &str| {
            let new_path = change.map.map_path(path)?;
            Some(if project_paths::is_windows(&new_path) { new_path.replace('\\', "/") } else { new_path })
        };
        bundle.map_cells("sessions", &["cwd"], map_path);
        bundle.map_cells("workspaces", &["path"], map_path);
        for group in bundle.row_groups.iter_mut().filter(|group| group.is_shared) {
            group.filter.value = map_path(&group.filter.value).unwrap_or_else(|| group.filter.value.clone());
        }
        bundle.map_entry_fields("sessions.json", &["workDir"], map_path);
        engine::rewrite_cwd(bundle, change)
    }

    fn adapt_to_home(&self, bundle: &mut SessionBundle, placement: &Placement) -> Result<()> {
        engine::rebase_blob_paths(bundle, placement.home)
    }
}
