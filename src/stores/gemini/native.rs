//! Backing up and relocating a Gemini CLI session.

use jiff::Timestamp;

use super::Gemini;
use super::paths::{self, MARKER_FILE};
use super::projects::ProjectIndex;
use crate::changes::SessionArtifacts;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::stores::native::{self, CwdChange, MEMORY_DIRECTORY, NativeFormat, Placement};
use crate::stores::{Home, Session};
use crate::support::{files, hash, json_edit, project_paths, time};
use crate::writers;

/// The directory of older releases.
fn get_legacy_location(cwd: &str) -> String {
    format!("tmp/{}", hash::hash_bytes(cwd))
}

impl NativeFormat for Gemini {
    fn add_dependencies(
        &self,
        _: &Home,
        session: &Session,
        _: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        if let Some(directory) = paths::get_project_directory(&session.path) {
            shared.add_path(&directory.join(MARKER_FILE));
            shared.add_path(&directory.join(MEMORY_DIRECTORY));
        }
        Ok(())
    }

    /// [`Self::adapt_to_home`] selects the new directory.
    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        bundle.rename_location(&get_legacy_location(change.old_cwd), &get_legacy_location(change.new_cwd));
        let new_hash = hash::hash_bytes(change.new_cwd);
        bundle.edit_records(|location| location.contains("/chats/"), &|record| {
            json_edit::replace_strings(record, &["projectHash"], |_| Some(new_hash.clone()))
        })
    }

    /// The name of a project's directory depends on the other projects of the home.
    fn adapt_to_home(&self, bundle: &mut SessionBundle, placement: &Placement) -> Result<()> {
        let Some(cwd) = placement.cwd else { return Ok(()) };
        let mut projects = ProjectIndex::read(placement.home)?;
        for other_cwd in placement.all_cwds {
            projects.reserve_directory(other_cwd);
        }
        let directory = projects.reserve_directory(cwd);
        let marker_location = format!("tmp/{}/{MARKER_FILE}", files::get_name(&directory));
        let directory = projects.find_unmigrated_directory(cwd, &directory).unwrap_or(directory);
        bundle.files.retain(|file| !file.location.ends_with(MARKER_FILE));
        let old_location = native::get_location_prefix(&bundle.main_location, 2);
        bundle.rename_location(&old_location, &format!("tmp/{}", files::get_name(&directory)));
        if placement.home.join(&marker_location).exists() {
            return Ok(());
        }
        bundle.set_shared_file(marker_location, project_paths::fold_windows_case(cwd).as_bytes())
    }

    fn reset_retention(&self, bundle: &mut SessionBundle, now: Timestamp) -> Result<()> {
        let location = bundle.main_location.clone();
        if location.ends_with(".jsonl") {
            return bundle.append_to_file(&location, writers::gemini::render_refresh_line(now).as_bytes());
        }
        bundle.map_fields(&location, &["lastUpdated"], |_| Some(time::format_iso(now)))
    }
}
