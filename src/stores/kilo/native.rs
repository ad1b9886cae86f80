//! Backing up and relocating a Kilo session: OpenCode's format, with the billing rows and the sandbox policies.

use std::path::PathBuf;

use jiff::Timestamp;

use super::paths::{SANDBOX_POLICY_LOCATION, get_sandbox_policy_directory};
use super::removal::{BILLING_TABLE, list_session_ids};
use super::{CLIENT, Kilo};
use crate::changes::bundle::SessionBundle;
use crate::changes::{RowFilter, SessionArtifacts};
use crate::error::Result;
use crate::stores::native::{CwdChange, NativeFormat};
use crate::stores::{Home, Session};
use crate::support::{hash, project_paths, sqlite};

impl NativeFormat for Kilo {
    fn list_mounts(&self, home: &Home, cwd: Option<&str>) -> Result<Vec<(String, PathBuf)>> {
        let mut mounts = CLIENT.list_mounts(home, cwd)?;
        mounts.push((SANDBOX_POLICY_LOCATION.into(), get_sandbox_policy_directory(home)));
        Ok(mounts)
    }

    /// A backup must not decide what a command may access on another machine.
    fn get_private_locations(&self) -> &'static [&'static str] {
        &["storage/session_share/", SANDBOX_POLICY_LOCATION]
    }

    fn get_private_tables(&self) -> &'static [&'static str] {
        CLIENT.get_private_tables()
    }

    fn add_dependencies(
        &self,
        home: &Home,
        session: &Session,
        owned: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        CLIENT.add_dependencies(home, session, owned, shared)?;
        if !session.is_in_shared_file {
            return Ok(());
        }
        sqlite::read_snapshot(&session.path, |connection| {
            if !connection.table_exists(None, BILLING_TABLE)? {
                return Ok(());
            }
            let sql = format!("SELECT coalesce(source, id) FROM {BILLING_TABLE} WHERE id = ?1");
            for session_id in list_session_ids(owned) {
                for source_id in sqlite::query_column::<String, Vec<_>>(connection, &sql, [session_id])? {
                    let row = RowFilter::from_key(&session.path, BILLING_TABLE, "id", &source_id);
                    if !owned.rows.contains(&row) {
                        shared.rows.push(row);
                    }
                }
            }
            Ok(())
        })
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        // The database has a Windows directory with forward slashes, and the client hashes its native form.
        let [old_name, new_name] = [change.old_cwd, change.new_cwd].map(|cwd| {
            let separator = if project_paths::is_windows(cwd) { "\\" } else { "/" };
            hash::hash_bytes(cwd.replace('/', separator)) + ".json"
        });
        let mut renames = Vec::new();
        for file in bundle.files.iter().filter(|file| file.location.starts_with(SANDBOX_POLICY_LOCATION)) {
            if let Some(directory) = file.location.strip_suffix(&old_name) {
                renames.push((file.location.clone(), format!("{directory}{new_name}")));
            }
        }
        for (old_location, new_location) in renames {
            // The session may have been opened in the new directory already.
            if bundle.files.iter().all(|file| file.location != new_location) {
                bundle.rename_location(&old_location, &new_location);
            }
        }
        CLIENT.rewrite_cwd(bundle, change)
    }

    fn reset_retention(&self, bundle: &mut SessionBundle, now: Timestamp) -> Result<()> {
        bundle.edit_cells("session", "time_updated", "id", |cell, _| *cell = now.as_millisecond().into());
        Ok(())
    }
}
