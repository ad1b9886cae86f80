//! The process environment, read once and passed as a parameter.

mod project;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, ErrorCode, Result};
use crate::support::files;

pub use self::project::Project;

/// The user's home directory, the current directory and the environment variables. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Env {
    home: Arc<Path>,
    cwd: Arc<Path>,
    variables: Arc<HashMap<OsString, OsString>>,
}

impl Env {
    /// The environment of this process.
    pub fn of_process() -> Result<Self> {
        let Some(home) = std::env::home_dir() else {
            return Err(Error::new(ErrorCode::NotFound, "cannot determine the user's home directory").hint("set HOME"));
        };
        let cwd = std::env::current_dir().map_err(|error| {
            Error::new(ErrorCode::BadCwd, format!("cannot determine the current directory: {error}"))
                .hint("change to an existing directory")
        })?;
        Ok(Self::new(&cwd.join(home), &cwd, std::env::vars_os()))
    }

    /// An environment with the given values. `home` and `cwd` are absolute.
    pub fn new(home: &Path, cwd: &Path, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        // Variable names are case-insensitive on Windows, and asb looks them up in upper case.
        let variables = variables
            .into_iter()
            .map(|(name, value)| (if cfg!(windows) { name.to_ascii_uppercase() } else { name }, value));
        Self { home: home.into(), cwd: cwd.into(), variables: Arc::new(variables.collect()) }
    }

    pub(crate) fn with_cwd(&self, cwd: &Path) -> Self {
        Self { cwd: cwd.into(), ..self.clone() }
    }

    /// The user's home directory.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// The current directory.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// A variable's value. A blank one counts as unset.
    pub(crate) fn get_variable(&self, name: &str) -> Option<&str> {
        self.variables.get(std::ffi::OsStr::new(name))?.to_str().filter(|value| !value.trim().is_empty())
    }

    /// A variable's value as an absolute path.
    pub(crate) fn get_path(&self, name: &str) -> Option<PathBuf> {
        self.get_variable(name).map(|value| self.resolve_path(value))
    }

    /// The directory in the variable `name`, or else `fallback` under the user's home.
    pub(crate) fn get_directory_or(&self, name: &str, fallback: &str) -> PathBuf {
        self.get_path(name).unwrap_or_else(|| self.join_home(fallback))
    }

    /// `relative`, whose components are separated by `/`, under the user's home.
    pub(crate) fn join_home(&self, relative: &str) -> PathBuf {
        relative.split('/').fold(self.home.to_path_buf(), |path, component| path.join(component))
    }

    /// Makes a path absolute. A leading `~` is the user's home.
    pub fn resolve_path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        let joined = path.strip_prefix("~").map_or_else(|_| self.cwd.join(path), |rest| self.home.join(rest));
        if joined.components().any(|component| component == std::path::Component::ParentDir) {
            files::canonicalize_simplified(&joined).unwrap_or(joined)
        } else {
            joined.components().collect()
        }
    }

    /// Where desktop applications keep their settings: `~/.config`, `~/Library/Application Support` or `%APPDATA%`.
    pub(crate) fn get_config_directory(&self) -> PathBuf {
        match std::env::consts::OS {
            "windows" => self.get_directory_or("APPDATA", "AppData/Roaming"),
            "macos" => self.join_home("Library/Application Support"),
            _ => self.get_directory_or("XDG_CONFIG_HOME", ".config"),
        }
    }

    pub(crate) fn get_local_app_data(&self) -> PathBuf {
        self.get_directory_or("LOCALAPPDATA", "AppData/Local")
    }

    pub(crate) fn get_xdg_data_home(&self) -> PathBuf {
        self.get_directory_or("XDG_DATA_HOME", ".local/share")
    }

    pub(crate) fn get_xdg_state_home(&self) -> PathBuf {
        self.get_directory_or("XDG_STATE_HOME", ".local/state")
    }

    /// `$ASB_HOME`: the directory of the journal and of the backups of moves.
    pub fn asb_home(&self) -> PathBuf {
        self.get_path("ASB_HOME").unwrap_or_else(|| {
            let state_directory = match std::env::consts::OS {
                "windows" => self.get_local_app_data(),
                "macos" => self.get_config_directory(),
                _ => self.get_xdg_state_home(),
            };
            state_directory.join("asb")
        })
    }
}
