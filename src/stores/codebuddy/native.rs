//! Backing up and relocating a CodeBuddy session.

use super::CodeBuddy;
use crate::changes::SessionArtifacts;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::stores::dialects::codebuddy::native as engine;
use crate::stores::native::{CwdChange, NativeFormat, Placement};
use crate::stores::{Home, Session};

impl NativeFormat for CodeBuddy {
    fn add_dependencies(
        &self,
        home: &Home,
        session: &Session,
        owned: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        engine::add_dependencies(home, session, owned, shared)
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        engine::rewrite_cwd(bundle, change)
    }

    fn adapt_to_home(&self, bundle: &mut SessionBundle, placement: &Placement) -> Result<()> {
        engine::rebase_blob_paths(bundle, placement.home)
    }
}
