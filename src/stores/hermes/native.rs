//! Backing up and relocating a Hermes session.

use super::Hermes;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::stores::native::{CwdChange, NativeFormat};

impl NativeFormat for Hermes {
    /// A request dump has the headers of the request.
    fn get_private_locations(&self) -> &'static [&'static str] {
        &["sessions/request_dump_"]
    }

    fn get_private_tables(&self) -> &'static [&'static str] {
        &["compression_locks"]
    }

    /// A branch has a foreign key to its parent.
    fn has_required_sessions(&self) -> bool {
        true
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        bundle.map_cells("sessions", &["cwd", "git_repo_root"], |path| change.map.map_path(path));
        Ok(())
    }
}
