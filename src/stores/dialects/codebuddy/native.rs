//! Backing up and relocating the engine's files of a session.

use super::paths;
use crate::changes::SessionArtifacts;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::stores::native::{self, CwdChange};
use crate::stores::{Home, Session};
use crate::support::files;

fn get_project_location(cwd: &str) -> String {
    format!("projects/{}", paths::encode_project_name(cwd))
}

pub fn add_dependencies(
    home: &Home,
    session: &Session,
    owned: &SessionArtifacts,
    shared: &mut SessionArtifacts,
) -> Result<()> {
    native::add_project_memory(session, shared, |cwd| Some(home.join(&get_project_location(cwd))));
    let blob_directory = paths::get_blob_directory(&home.root);
    if !blob_directory.exists() {
        return Ok(());
    }
    let owned_files = owned.paths.iter().flat_map(|path| files::walk_files(path)).flatten();
    for transcript in owned_files.filter(|path| paths::is_transcript(path)) {
        for sha256 in native::find_blob_hashes(&transcript, "\"blob_id\"")? {
            let blobs = files::list_directory(&blob_directory.join(&sha256[..2]))?;
            shared.paths.extend(blobs.into_iter().filter(|path| files::get_stem(path) == sha256));
        }
    }
    Ok(())
}

pub fn rewrite_cwd(bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
    bundle.rename_project(change, get_project_location);
    bundle.map_fields(".jsonl", &["cwd"], |path| change.map.map_path(path))
}

/// The engine loads an image by its absolute path.
pub fn rebase_blob_paths(bundle: &mut SessionBundle, home: &Home) -> Result<()> {
    if !bundle.files.iter().any(|file| file.location.starts_with("blobs/")) {
        return Ok(());
    }
    bundle.map_fields(".jsonl", &["content.*.blob_path"], |path| native::rebase_home_path(path, &["blobs"], &home.root))
}
