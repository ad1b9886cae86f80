//! Backing up and relocating a Grok session.

use super::Grok;
use super::paths::ProjectDirectory;
use crate::changes::SessionArtifacts;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::readers::grok::SUMMARY_FILE;
use crate::stores::native::{self, CwdChange, NativeFormat, Placement};
use crate::stores::{Home, Session};
use crate::support::files;

/// Has the working directory of a project whose directory name is a hash.
const CWD_FILE: &str = ".cwd";

impl NativeFormat for Grok {
    fn get_private_locations(&self) -> &'static [&'static str] {
        &["active_sessions.json"]
    }

    /// The client rebuilds its search index.
    fn is_optional_database(&self, _: &str) -> bool {
        true
    }

    fn add_dependencies(
        &self,
        _: &Home,
        session: &Session,
        _: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        shared.add_path(&files::get_parent(&session.path).with_file_name(CWD_FILE));
        Ok(())
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        let map_path = |path: &str| change.map.map_path(path);
        let project = ProjectDirectory::from_cwd(change.new_cwd);
        let new_location = format!("sessions/{}", project.name);
        bundle.files.retain(|file| !file.is_shared);
        bundle.rename_location(&native::get_location_prefix(&bundle.main_location, 2), &new_location);
        if project.is_hashed {
            bundle.set_shared_file(format!("{new_location}/{CWD_FILE}"), change.new_cwd.as_bytes())?;
        }
        bundle.map_cells("session_docs", &["cwd"], map_path);
        bundle.map_fields(SUMMARY_FILE, &["info.cwd", "git_root_dir"], map_path)
    }

    fn adapt_to_home(&self, bundle: &mut SessionBundle, Placement { home, .. }: &Placement) -> Result<()> {
        bundle.map_fields(SUMMARY_FILE, &["grok_home"], |_| home.root.to_str().map(Into::into))
    }
}
