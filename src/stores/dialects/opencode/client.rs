//! What differs between the clients that use OpenCode's store, and the locations that follow from it.

use std::path::PathBuf;

use super::Version;
use crate::env::Env;
use crate::error::Result;
use crate::stores::{Agent, Home};
use crate::writers::dialects::opencode::session::ClientDefaults;

pub struct Client {
    /// Its name is also that of the client's directories, and of its file in a repository's `.git`.
    pub agent: &'static Agent,
    pub database_file: &'static str,
    pub database_variable: &'static str,
    /// The variable that names a configuration file. With the suffixes `_DIR` and `_CONTENT`, it names a directory or
    /// contains the configuration.
    pub config_variable: &'static str,
    /// In order of precedence.
    pub config_files: &'static [&'static str],
    /// The names of the configuration directories in a project and in the user's home, in order of precedence.
    pub config_directories: &'static [&'static str],
    pub defaults: ClientDefaults,
    pub has_version_2: bool,
    pub find_installed_version: fn(&Env) -> Option<Version>,
    /// Returns the command that starts a version.
    pub select_command: fn(&Env, Version) -> &'static str,
}

impl Client {
    /// The value of [`Self::database_variable`], which applies only to the default home.
    pub fn get_database_override<'a>(&self, home: &'a Home) -> Option<&'a str> {
        if home.is_default { home.env.get_variable(self.database_variable) } else { None }
    }

    /// The databases that exist. The client uses the first.
    pub fn find_databases(&self, home: &Home) -> Result<Vec<PathBuf>> {
        let Some(database_override) = self.get_database_override(home) else {
            return super::paths::find_databases(home, self.agent.name);
        };
        let path = home.root.join(database_override);
        Ok(if path.exists() { vec![path] } else { Vec::new() })
    }

    /// The database that the client uses; `None` if there is none or the home cannot be listed.
    pub fn find_active_database(&self, home: &Home) -> Option<PathBuf> {
        self.find_databases(home).ok()?.into_iter().next()
    }

    /// The session that runs asb, if the client's shell tool has started it.
    pub fn find_calling_session(&self, env: &Env) -> Option<String> {
        let database = self.find_active_database(self.agent.get_homes(env).first()?)?;
        super::open_state::find_calling_session(&database).ok()?
    }

    pub fn get_config_directory(&self, env: &Env) -> PathBuf {
        env.get_directory_or("XDG_CONFIG_HOME", ".config").join(self.agent.name)
    }
}
