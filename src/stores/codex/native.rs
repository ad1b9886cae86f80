//! Backing up and relocating a Codex thread.

use std::path::PathBuf;

use super::Codex;
use super::paths::{RolloutName, SESSION_DIRECTORIES};
use super::removal::DATABASE_NAMES;
use super::rollout_cwd::{self, CwdRewrite};
use super::settings::{CodexConfig, DatabaseFiles};
use super::target::HISTORY_CACHE_TABLES;
use crate::changes::bundle::SessionBundle;
use crate::error::{Error, ErrorCode, Result};
use crate::stores::Home;
use crate::stores::native::{self, CwdChange, NativeFormat, Placement};
use crate::support::{files, project_paths};

impl NativeFormat for Codex {
    fn list_mounts(&self, home: &Home, _: Option<&str>) -> Result<Vec<(String, PathBuf)>> {
        let databases = DatabaseFiles::locate(home, &CodexConfig::read(home)?)?;
        let mut mounts = Vec::new();
        for path in DATABASE_NAMES.iter().flat_map(|name| databases.list_all(name)) {
            let name = files::get_name(path);
            let is_taken = mounts.iter().any(|(location, _)| location == name);
            mounts.push((if is_taken { format!("sqlite/{name}") } else { name.into() }, path.to_owned()));
        }
        Ok(mounts)
    }

    fn get_private_locations(&self) -> &'static [&'static str] {
        &["shell_snapshots/", "logs_", "sqlite/logs_"]
    }

    fn get_private_tables(&self) -> &'static [&'static str] {
        &["logs", "rollout_migration_skipped_rollouts"]
    }

    /// The client imports the rollouts at its first start. Goals and queued input exist only as rows.
    fn is_optional_database(&self, location: &str) -> bool {
        !location.starts_with("goals_") && !location.starts_with("queue_")
    }

    fn has_required_sessions(&self) -> bool {
        true
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        // The client compares the row's cwd with its canonical cwd, which on Windows has the `\\?\` prefix.
        bundle.map_cells("threads", &["cwd"], |path| {
            let new_path = change.map.map_path(path)?;
            let verbatim_path = files::canonicalize_verbatim(new_path.as_ref()).ok().filter(|_| cfg!(windows));
            Some(verbatim_path.map_or(new_path, |path| path.to_string_lossy().into_owned()))
        });
        let has_row = bundle.iter_owned_rows().any(|group| group.filter.table == "threads");
        let names = Vec::from_iter(bundle.files.iter().filter_map(|file| RolloutName::parse(file.location.as_ref())));
        let has_rewind = names.iter().any(|name| name.rollout_id != name.thread_id);
        // A sub-agent can be a fork of its parent.
        let is_base = change.has_dependents || has_rewind || names.len() > 1;
        let has_shifted = std::cell::Cell::new(false);
        bundle.rewrite_files(
            |location| RolloutName::parse(location.as_ref()).is_some(),
            |file, new_path| {
                if !has_row && rollout_cwd::has_bare_header(file)? {
                    let cause = "a rollout of this age has its working directory only in the text of a message";
                    return Err(Error::new(ErrorCode::BadCwd, cause)
                        .hint("with the thread in its store at the old path, start Codex once, so that it indexes the thread, and then run `asb relocate`"));
                }
                let rewrite = rollout_cwd::rewrite_rollout(file, new_path, change, is_base)?;
                has_shifted.set(has_shifted.get() || rewrite == CwdRewrite::AllRecords);
                Ok(true)
            },
        )?;
        if has_shifted.get() {
            // The cache has byte offsets, and the client rebuilds it.
            bundle.row_groups.retain(|group| !HISTORY_CACHE_TABLES.contains(&group.filter.table.as_str()));
        }
        Ok(())
    }

    fn adapt_to_home(&self, bundle: &mut SessionBundle, Placement { home, .. }: &Placement) -> Result<()> {
        bundle.map_cells("threads", &["rollout_path"], |path| {
            let new_path = native::rebase_home_path(path, &SESSION_DIRECTORIES, &home.root)?;
            (!project_paths::is_same_path(path, &new_path)).then_some(new_path)
        });
        Ok(())
    }
}
