//! Detecting which client hosts the engine: the CodeBuddy CLI or the WorkBuddy desktop application.
//!
//! The engine's environment variables are the same in both, so each store must exclude the other host.

use std::path::PathBuf;

use crate::env::Env;

pub const HOME_VARIABLE: &str = "CODEBUDDY_CONFIG_DIR";
pub const DESKTOP_HOME_VARIABLE: &str = "WORKBUDDY_CONFIG_DIR";
/// Only a home of the desktop application contains this file.
pub const DESKTOP_DATABASE_NAME: &str = "workbuddy.db";

fn has_desktop_host_variable(env: &Env) -> bool {
    env.get_variable("CODEBUDDY_HOST") == Some("workbuddy-desktop")
}

/// Whether the engine that runs asb belongs to the desktop application.
pub fn is_desktop_engine(env: &Env) -> bool {
    env.get_variable(DESKTOP_HOME_VARIABLE).is_some() || has_desktop_host_variable(env)
}

/// The desktop application's home, if `env` specifies it. The application also sets [`HOME_VARIABLE`] to it.
pub fn get_desktop_home(env: &Env) -> Option<PathBuf> {
    match env.get_path(DESKTOP_HOME_VARIABLE) {
        None if has_desktop_host_variable(env) => env.get_path(HOME_VARIABLE),
        directory => directory,
    }
}

/// The ID of the session from which the engine runs asb.
pub fn get_session_id(env: &Env) -> Option<String> {
    env.get_variable("CODEBUDDY_SESSION_ID").map(str::to_owned)
}
