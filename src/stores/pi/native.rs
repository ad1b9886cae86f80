//! Backing up and relocating a Pi session.

use std::path::{Path, PathBuf};

use super::Pi;
use super::settings::PiSettings;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::stores::Home;
use crate::stores::dialects::pi::{PARENT_FIELD, paths};
use crate::stores::native::{self, CwdChange, NativeFormat, Placement};

fn get_project_location(cwd: &str) -> String {
    format!("sessions/{}", paths::encode_project_name(cwd))
}

impl NativeFormat for Pi {
    fn list_mounts(&self, home: &Home, cwd: Option<&str>) -> Result<Vec<(String, PathBuf)>> {
        let cwd = cwd.unwrap_or_default();
        let directory = PiSettings::read(home, Path::new(cwd)).get_session_directory(home, Path::new(cwd));
        Ok(Vec::from_iter(directory.map(|directory| (get_project_location(cwd), directory))))
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        bundle.rename_project(change, get_project_location);
        let [old_name, new_name] = [change.old_cwd, change.new_cwd].map(paths::encode_project_name);
        bundle.map_fields(".jsonl", &[PARENT_FIELD], |path| Some(path.replace(&old_name, &new_name)))?;
        bundle.map_fields(".jsonl", &["cwd"], |path| change.map.map_path(path))
    }

    fn adapt_to_home(&self, bundle: &mut SessionBundle, Placement { home, .. }: &Placement) -> Result<()> {
        bundle.map_fields(".jsonl", &[PARENT_FIELD], |path| {
            let is_in_project_directory = path.rsplit(['/', '\\']).nth(1)?.starts_with("--");
            is_in_project_directory.then(|| native::rebase_home_path(path, &["sessions"], &home.root))?
        })
    }
}
