//! Sessions in their native form, for backup, restore and relocation.

mod capture;
mod comparison;
mod cwd_map;
mod edits;
mod locations;
mod units;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

pub(crate) use self::capture::{BundleReader, CaptureScope};
pub(crate) use self::comparison::{Fingerprint, SessionRelation, compare_sessions, compute_fingerprint};
pub(crate) use self::cwd_map::{CwdChange, CwdMap};
pub(crate) use self::edits::{get_location_prefix, rebase_home_path};
pub(crate) use self::locations::{Locations, check_location, get_parent_location};
pub(crate) use self::units::{SessionUnit, check_covered, list_home_sessions, plan_units};
use super::{Home, Session};
use crate::changes::SessionArtifacts;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::support::jsonl::LogFile;
use crate::support::project_paths;

/// The location of [`Home::external_index`].
pub(crate) const EXTERNAL_INDEX_LOCATION: &str = "state.vscdb";

/// What an agent adds to its removal plans, so that its sessions can be moved to another home or directory unchanged.
pub(crate) trait NativeFormat: Sync {
    /// The locations that the client's settings put elsewhere, each with its path. `cwd` is that of the session.
    fn list_mounts(&self, _home: &Home, _cwd: Option<&str>) -> Result<Vec<(String, PathBuf)>> {
        Ok(Vec::new())
    }

    /// The prefixes of the locations that can contain credentials or the state of a process. No backup has them.
    fn get_private_locations(&self) -> &'static [&'static str] {
        &[]
    }

    /// [`Self::get_private_locations`] for tables.
    fn get_private_tables(&self) -> &'static [&'static str] {
        &[]
    }

    /// Removes the credentials from the rows of a session that leaves its home.
    fn remove_credentials(&self, _bundle: &mut SessionBundle) {}

    /// Whether the client works without the database at `location`, or rebuilds it.
    fn is_optional_database(&self, _location: &str) -> bool {
        false
    }

    /// Whether a session needs those in whose [`RemovalGuards::dependent_ids`](crate::changes::RemovalGuards) it is.
    fn has_required_sessions(&self) -> bool {
        false
    }

    /// Adds to `shared` what `session` needs and other sessions may use too. Each filter selects rows by one key.
    fn add_dependencies(
        &self,
        _home: &Home,
        _session: &Session,
        _owned: &SessionArtifacts,
        _shared: &mut SessionArtifacts,
    ) -> Result<()> {
        Ok(())
    }

    /// Rewrites the names and fields by which the client finds the session in its working directory.
    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()>;

    /// Checks that sessions can be added to `home` now.
    fn check_restorable(&self, _home: &Home) -> Result<()> {
        Ok(())
    }

    /// Checks that the home can take the session, and rewrites the absolute paths that point into a home.
    fn adapt_to_home(&self, _bundle: &mut SessionBundle, _placement: &Placement) -> Result<()> {
        Ok(())
    }

    /// Restarts the retention period, for a client that does not count it from the mtime.
    fn reset_retention(&self, _bundle: &mut SessionBundle, _now: Timestamp) -> Result<()> {
        Ok(())
    }
}

/// Where a bundle is written.
pub(crate) struct Placement<'a> {
    pub home: &'a Home,
    /// The session's working directory there.
    pub cwd: Option<&'a str>,
    /// That of each session of the agent in this run, sorted. The store may not have them yet.
    pub all_cwds: &'a [String],
}

/// The name of a project's memory directory in most clients.
pub(crate) const MEMORY_DIRECTORY: &str = "memory";

/// Adds the memory of each project that contains the session's working directory. Clients keep it for the root of the
/// repository, which may no longer exist. `get_directory` returns the store's directory for a project.
pub(crate) fn add_project_memory(
    session: &Session,
    shared: &mut SessionArtifacts,
    get_directory: impl Fn(&str) -> Option<PathBuf>,
) {
    let Some(cwd) = &session.cwd else { return };
    let user_home = session.home.as_ref().map(|home| home.env.home());
    for project in project_paths::iter_ancestors(cwd) {
        // The memory of the user's home directory is not that of each project in it.
        if project != cwd && Some(Path::new(project)) == user_home {
            break;
        }
        shared.paths.extend(get_directory(project).map(|directory| directory.join(MEMORY_DIRECTORY)));
    }
}

/// Each SHA-256, in hex, that follows `marker` in the log at `path`, after any white space and punctuation.
pub(crate) fn find_blob_hashes(path: &Path, marker: &str) -> Result<BTreeSet<String>> {
    let finder = memchr::memmem::Finder::new(marker);
    let mut hashes = BTreeSet::new();
    LogFile::open(path)?.scan_blocks_until(|block| {
        for offset in finder.find_iter(block) {
            let rest = block[offset + marker.len()..].iter().skip_while(|byte| b" :\"".contains(byte));
            let hash: String = rest.take_while(|byte| byte.is_ascii_hexdigit()).map(|&byte| char::from(byte)).collect();
            if hash.len() == 64 {
                hashes.insert(hash);
            }
        }
        false
    })?;
    Ok(hashes)
}
