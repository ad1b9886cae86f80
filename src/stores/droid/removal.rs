//! The artifacts of a Droid session. The client does not record which sessions are open.

use std::collections::HashMap;
use std::path::Path;

use super::list;
use super::paths::{SNAPSHOT_MANIFEST_SUFFIX, SNAPSHOTS_DIRECTORY};
use crate::changes::{RemovalPlan, SessionArtifacts, SessionIdLocation, SessionIndex};
use crate::error::Result;
use crate::stores::{Home, ListQuery, Session};
use crate::support::{files, tree};

const DISCOVERY_INDEX: &str = "cache/session-discovery-index.json";
/// Each index that names sessions: its location, the key of its entries, and the field of an entry with the ID.
const INDEXES: [(&str, &str, &str); 5] = [
    (DISCOVERY_INDEX, "entries", "id"),
    ("cache/search/manifest.json", "sessions", "sessionId"),
    ("snapshots/.index.json", "boundaryQueue", "sessionId"),
    ("state/task-invocations.json", "invocations", "parentSessionId"),
    ("state/task-invocations.json.bak", "invocations", "parentSessionId"),
];

/// A fork has a copy of its parent's messages, so it does not depend on the parent.
pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let listing = list::list_sessions(home, &ListQuery::default())?;
    let subagents_by_parent = listing.group_subagents_by_parent();
    let paths_by_id: HashMap<&str, &Path> =
        listing.entries.iter().map(|entry| (entry.id.as_str(), entry.path.as_path())).collect();
    let mut plans = Vec::new();
    for session in sessions {
        let mut plan = RemovalPlan::default().with_open_state_inferred();
        add_artifacts(&mut plan.artifacts, home, &session.id, &session.path);
        for id in tree::collect_descendants(&session.id, |id| subagents_by_parent.get(id).cloned().unwrap_or_default())
        {
            if id != session.id
                && let Some(path) = paths_by_id.get(id.as_str())
            {
                add_artifacts(&mut plan.artifacts, home, &id, path);
                plan.subagent_count += 1;
            }
        }
        plans.push(plan);
    }
    Ok(plans)
}

fn add_artifacts(artifacts: &mut SessionArtifacts, home: &Home, id: &str, log_path: &Path) {
    artifacts.add_path(log_path);
    let settings_path = log_path.with_extension("settings.json");
    artifacts.add_path(&settings_path);
    artifacts.add_path(&files::append_suffix(&settings_path, ".bak"));
    let manifests_directory = home.join(SNAPSHOTS_DIRECTORY).join("manifests");
    artifacts.add_child_path(&manifests_directory, &format!("{id}{SNAPSHOT_MANIFEST_SUFFIX}"));
    for (location, key, id_field) in INDEXES {
        let index = SessionIndex::new_json(home.join(location), &[key], SessionIdLocation::field(id_field));
        artifacts.add_index_entries(index, id);
    }
    let key_path = ["directories", &files::get_parent(log_path).to_string_lossy(), "sessionFiles"];
    let file_names = SessionIndex::new_json(home.join(DISCOVERY_INDEX), &key_path, SessionIdLocation::Value);
    artifacts.add_index_entries(file_names, files::get_name(log_path));
}
