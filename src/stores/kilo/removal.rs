//! The artifacts that a Kilo session has in addition to those of an OpenCode session.

use std::collections::HashMap;
use std::path::Path;

use super::{CLIENT, paths};
use crate::changes::{RemovalPlan, SessionArtifacts};
use crate::error::{Error, ErrorCode, Result};
use crate::stores::dialects::opencode;
use crate::stores::{Home, Session};
use crate::support::{files, hash, sqlite};

/// The account that pays for a session. The row of a fork or a sub-agent refers to another one by its `source`.
pub const BILLING_TABLE: &str = "kilo_session_billing";
/// The directories of `storage` with a file `<id>.json`.
const ID_FILE_DIRECTORIES: [&str; 2] = ["session_diff_base", "session_pr_link_session"];
/// The directories of `storage` with a file `<SHA-256 of the ID>.json`.
const HASH_FILE_DIRECTORIES: [&str; 2] = ["session-visibility", "session-ingest-owner"];
/// The directories of `storage` with a directory `<id>`, which has a file for each scheduled prompt.
const SCHEDULE_DIRECTORIES: [&str; 2] = ["wakeup", "cron"];

/// The IDs of the existing sessions, by the `source` of their billing rows.
type BillingReferences = HashMap<String, Vec<String>>;

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let mut plans = opencode::plan_removals(&CLIENT, home, sessions)?;
    let mut references_by_database: HashMap<&Path, BillingReferences> = HashMap::new();
    for (plan, session) in plans.iter_mut().zip(sessions).filter(|(_, session)| session.is_in_shared_file) {
        let database = session.path.as_path();
        if !references_by_database.contains_key(database) {
            references_by_database.insert(database, read_billing_references(database)?);
        }
        let session_ids = list_session_ids(&plan.artifacts);
        for id in &session_ids {
            add_files(plan, home, id)?;
            // The client refuses to continue a fork whose source has no billing row.
            let mut referring_ids = references_by_database[database].get(id).into_iter().flatten();
            if referring_ids.all(|referring_id| session_ids.contains(referring_id)) {
                plan.artifacts.add_rows(database, BILLING_TABLE, "id", id);
            }
        }
    }
    Ok(plans)
}

/// The IDs of the session and of its sub-agents.
pub fn list_session_ids(artifacts: &SessionArtifacts) -> Vec<String> {
    artifacts.rows.iter().filter(|rows| rows.table == "session").map(|rows| rows.value.clone()).collect()
}

fn read_billing_references(database: &Path) -> Result<BillingReferences> {
    sqlite::read_snapshot(database, |connection| {
        let mut references = BillingReferences::new();
        if connection.table_exists(None, BILLING_TABLE)? {
            let sql = format!("SELECT source, id FROM {BILLING_TABLE} JOIN session USING (id) WHERE source NOTNULL");
            sqlite::for_each_row(connection, &sql, [], |row| {
                references.entry(row.get(0)?).or_default().push(row.get(1)?);
                Ok(())
            })?;
        }
        Ok(references)
    })
}

fn add_files(plan: &mut RemovalPlan, home: &Home, session_id: &str) -> Result<()> {
    let storage_directory = home.join("storage");
    let id_hash = hash::hash_bytes(session_id);
    for (directories, stem) in [(ID_FILE_DIRECTORIES, session_id), (HASH_FILE_DIRECTORIES, &id_hash)] {
        for directory in directories {
            plan.artifacts.add_child_path(&storage_directory.join(directory), &format!("{stem}.json"));
        }
    }
    plan.artifacts.add_path(&paths::get_sandbox_policy_directory(home).join(&id_hash));
    if !files::is_single_component(session_id) {
        return Ok(());
    }
    for name in SCHEDULE_DIRECTORIES {
        let directory = storage_directory.join(name).join(session_id);
        plan.artifacts.add_path(&directory);
        if !files::list_directory(&directory)?.is_empty() {
            let error = Error::at(ErrorCode::HasDependents, directory, "the session has an active schedule");
            plan.guards.add_blocker(error.hint("cancel the schedule in Kilo Code, or copy it without --move"));
        }
    }
    Ok(())
}
