//! Backing up and relocating a Droid session.

use super::Droid;
use super::list::SessionHeader;
use super::paths::{self, LOG_SUFFIX, SESSIONS_DIRECTORY, SNAPSHOT_MANIFEST_SUFFIX, SNAPSHOTS_DIRECTORY};
use crate::changes::SessionArtifacts;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::stores::native::{self, CwdChange, NativeFormat};
use crate::stores::{Home, Session};
use crate::support::files;
use crate::support::jsonl::LogFile;

/// The client rebuilds these indexes, whose entries have the absolute paths of logs.
const CACHE_LOCATION: &str = "cache/";

impl NativeFormat for Droid {
    fn get_private_locations(&self) -> &'static [&'static str] {
        &[CACHE_LOCATION, "state/", "snapshots/.index.json"]
    }

    /// The content of the files that a rewind restores.
    fn add_dependencies(
        &self,
        home: &Home,
        _: &Session,
        owned: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        let content_directory = home.join(SNAPSHOTS_DIRECTORY).join("content");
        for path in &owned.paths {
            if files::get_name(path).ends_with(SNAPSHOT_MANIFEST_SUFFIX) && path.is_file() {
                for hash in native::find_blob_hashes(path, "\"contentHash\"")? {
                    shared.add_path(&content_directory.join(&hash[..2]).join(&hash[2..]));
                }
            }
        }
        Ok(())
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        let map_path = |path: &str| change.map.map_path(path);
        for (old_location, new_location) in list_renames(bundle, change)? {
            bundle.rename_location(&old_location, &new_location);
        }
        bundle.entries.retain(|entry| !entry.location.starts_with(CACHE_LOCATION));
        for suffix in ["task-invocations.json", "task-invocations.json.bak"] {
            bundle.map_entry_fields(suffix, &["cwd", "parentCwd"], map_path);
        }
        bundle.map_fields(SNAPSHOT_MANIFEST_SUFFIX, &["boundaries.*.*.*.filePath"], map_path)?;
        bundle.map_fields(LOG_SUFFIX, &["cwd", "lastCwd"], map_path)
    }
}

/// The old and the new location of each file whose log is in a project directory and has a header `cwd` that moves.
/// After `/cd`, that field differs from the session's working directory, and between a session and its sub-agents.
fn list_renames(bundle: &SessionBundle, change: &CwdChange) -> Result<Vec<(String, String)>> {
    let mut renames = Vec::new();
    for log in &bundle.files {
        let Some(log_stem) = log.location.strip_suffix(LOG_SUFFIX) else { continue };
        if !log_stem.starts_with(&format!("{SESSIONS_DIRECTORY}/-")) {
            continue;
        }
        let header = SessionHeader::read(&LogFile::open(&log.content_path)?)?;
        let Some(new_cwd) = header.cwd.and_then(|cwd| change.map.map_path(&cwd)) else { continue };
        let new_directory = format!("{SESSIONS_DIRECTORY}/{}", paths::encode_project_name(&new_cwd));
        let location_prefix = format!("{log_stem}.");
        for file in bundle.files.iter().filter(|file| file.location.starts_with(&location_prefix)) {
            if let Some((_, name)) = file.location.rsplit_once('/') {
                renames.push((file.location.clone(), format!("{new_directory}/{name}")));
            }
        }
    }
    Ok(renames)
}
