//! Backing up and relocating an oh-my-pi session.

use std::path::PathBuf;

use super::Omp;
use super::paths::{self, BLOB_DIRECTORY, HISTORY_DATABASE, SEARCH_DATABASE, STATS_DATABASE};
use crate::changes::bundle::SessionBundle;
use crate::changes::{RestorePolicy, SessionArtifacts};
use crate::error::Result;
use crate::readers::omp::BLOB_PREFIX;
use crate::stores::dialects::pi::{PARENT_FIELD, SESSION_DIRECTORY_VARIABLE};
use crate::stores::native::{self, CwdChange, NativeFormat, Placement};
use crate::stores::{Home, Session};
use crate::support::json_edit;

fn get_project_location(home: &Home, cwd: &str) -> String {
    format!("sessions/{}", paths::encode_project_name(&home.env, cwd))
}

impl NativeFormat for Omp {
    fn list_mounts(&self, home: &Home, cwd: Option<&str>) -> Result<Vec<(String, PathBuf)>> {
        let mut mounts = vec![(paths::PINS_FILE.into(), paths::get_settings_directory(home).join(paths::PINS_FILE))];
        mounts.extend(paths::get_stats_database(home).map(|path| (STATS_DATABASE.into(), path)));
        if let Some(directory) = home.get_env_override(SESSION_DIRECTORY_VARIABLE) {
            mounts.push((get_project_location(home, cwd.unwrap_or_default()), directory));
        }
        Ok(mounts)
    }

    /// The history has the arguments of commands such as `/login`. The client rebuilds the other two databases.
    fn get_private_locations(&self) -> &'static [&'static str] {
        &[HISTORY_DATABASE, SEARCH_DATABASE, STATS_DATABASE]
    }

    fn is_optional_database(&self, _: &str) -> bool {
        true
    }

    fn add_dependencies(
        &self,
        home: &Home,
        session: &Session,
        _: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        for log in paths::list_subagent_logs(&session.path).iter().chain([&session.path]) {
            for hash in native::find_blob_hashes(log, BLOB_PREFIX)? {
                shared.add_path(&home.join(BLOB_DIRECTORY).join(hash));
            }
        }
        Ok(())
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        let map_path = |path: &str| change.map.map_path(path);
        for table in ["history", "history_uses", "session_recaps"] {
            bundle.map_cells(table, &["cwd"], map_path);
        }
        // Other files in the artifacts directory, such as those in `local`, are the model's.
        bundle.edit_records(|location| location.ends_with(".jsonl") && !location.contains("/local/"), &|record| {
            json_edit::replace_strings(record, &["cwd"], map_path)
        })
    }

    /// The name of a project directory depends on the user's home and temporary directories.
    fn adapt_to_home(&self, bundle: &mut SessionBundle, Placement { home, cwd, .. }: &Placement) -> Result<()> {
        bundle.row_groups.retain(|group| group.filter.restore_policy != RestorePolicy::Never);
        let Some(cwd) = cwd else { return Ok(()) };
        let [old_location, new_location] =
            [native::get_location_prefix(&bundle.main_location, 2), get_project_location(home, cwd)];
        bundle.rename_location(&old_location, &new_location);
        bundle.map_fields(".jsonl", &[PARENT_FIELD], |path| {
            let path = path.replace('\\', "/");
            let (_, relative_path) = path.rsplit_once(&format!("/{old_location}/"))?;
            home.join(&format!("{new_location}/{relative_path}")).into_os_string().into_string().ok()
        })
    }
}
