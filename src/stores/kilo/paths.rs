//! The locations of the files that only Kilo has for a session.

use std::path::PathBuf;

use crate::stores::Home;

/// It has a directory for each session, with a file for each working directory. Both names are SHA-256 hashes.
pub const SANDBOX_POLICY_LOCATION: &str = "kilo-sandbox-policy";

/// That of the default home is outside it, so that a sandboxed command cannot change its own policy.
pub fn get_sandbox_policy_directory(home: &Home) -> PathBuf {
    let parent = if home.is_default { home.env.get_xdg_state_home() } else { home.root.clone() };
    parent.join(SANDBOX_POLICY_LOCATION)
}
