//! Backing up and relocating a Qwen Code session.

use std::path::{Path, PathBuf};

use super::{Qwen, paths};
use crate::changes::SessionArtifacts;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::stores::native::{self, CwdChange, NativeFormat};
use crate::stores::{Home, Session};

fn get_project_location(cwd: &str) -> String {
    format!("projects/{}", paths::encode_project_name(cwd))
}

fn find_runtime_directory(home: &Home, cwd: Option<&str>) -> PathBuf {
    paths::resolve_runtime_directory(home, cwd.map_or(home.env.cwd(), Path::new))
}

impl NativeFormat for Qwen {
    fn list_mounts(&self, home: &Home, cwd: Option<&str>) -> Result<Vec<(String, PathBuf)>> {
        let runtime_directory = find_runtime_directory(home, cwd);
        Ok(["projects", "tmp", "todos", "debug"].map(|name| (name.into(), runtime_directory.join(name))).into())
    }

    fn get_private_locations(&self) -> &'static [&'static str] {
        &["debug/"]
    }

    fn add_dependencies(
        &self,
        home: &Home,
        session: &Session,
        _: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        let runtime_directory = find_runtime_directory(home, session.cwd.as_deref());
        native::add_project_memory(session, shared, |cwd| Some(runtime_directory.join(get_project_location(cwd))));
        Ok(())
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        let [old_hash, new_hash] = [change.old_cwd, change.new_cwd].map(paths::hash_project_path);
        bundle.rename_location(&format!("tmp/{old_hash}"), &format!("tmp/{new_hash}"));
        if bundle.main_location.starts_with("projects/") {
            bundle.rename_project(change, get_project_location);
        }
        bundle.map_fields(".json", &["projectHash"], |_| Some(new_hash.clone()))?;
        bundle.map_fields(".json", &["cwd", "work_dir", "firstRecordOwner.cwd"], |path| change.map.map_path(path))?;
        bundle.map_fields(".jsonl", &["cwd"], |path| change.map.map_path(path))
    }
}
