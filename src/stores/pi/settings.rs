//! Pi's settings: the default model, and a custom session directory.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::stores::Home;
use crate::stores::dialects::pi::SESSION_DIRECTORY_VARIABLE;
use crate::support::json;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PiSettings {
    session_dir: Option<String>,
    pub default_provider: Option<String>,
    pub default_model: Option<String>,
}

impl PiSettings {
    /// Like Pi, uses the defaults if the file does not parse.
    fn read_file(directory: &Path) -> Self {
        json::read_file(&directory.join("settings.json")).unwrap_or_default()
    }

    /// The settings of `home`, overridden by those of the project `cwd`.
    pub fn read(home: &Home, cwd: &Path) -> Self {
        let project = Self::read_file(&cwd.join(".pi"));
        let user = Self::read_file(&home.root);
        Self {
            session_dir: project.session_dir.or(user.session_dir),
            default_provider: project.default_provider.or(user.default_provider),
            default_model: project.default_model.or(user.default_model),
        }
    }

    /// The custom session directory, if one is configured. It has no project subdirectories.
    pub fn get_session_directory(&self, home: &Home, cwd: &Path) -> Option<PathBuf> {
        if let Some(directory) = home.get_env_override(SESSION_DIRECTORY_VARIABLE) {
            return Some(directory);
        }
        if !home.is_default {
            return None;
        }
        let directory = self.session_dir.as_deref()?;
        Some(if directory.starts_with('~') { home.env.resolve_path(directory) } else { cwd.join(directory) })
    }
}
