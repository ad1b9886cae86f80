//! The artifacts of a Claude Code session, and the guards against removing it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{paths, plan_files};
use crate::changes::{RemovalPlan, SessionIdLocation, SessionIndex};
use crate::error::Result;
use crate::readers::ReadOptions;
use crate::stores::{Home, Session, pid_files};
use crate::support::{files, process, text};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PidFile {
    #[serde(default)]
    proc_start: serde_json::Value,
    pid_domain: Option<String>,
}

impl PidFile {
    fn is_alive(&self, pid: u32) -> bool {
        let namespace = self.pid_domain.as_deref().and_then(|domain| text::find_between(domain, "pid:[", "]"));
        namespace.is_some_and(process::is_other_namespace)
            || process::is_alive_since(pid, pid_files::parse_start_ticks(&self.proc_start).as_deref())
    }
}

/// Whether the dialogue of the transcript at `path` is a prefix of that of `session`.
fn is_redundant_copy(path: &Path, session: &Session) -> bool {
    if files::starts_with_file(&session.path, path).unwrap_or(false) {
        return true;
    }
    let copy = Session { path: path.to_owned(), ..session.clone() }.read(ReadOptions::default());
    match (copy, session.read(ReadOptions::default())) {
        (Ok(copy), Ok(newest)) => {
            !copy.stats.has_possible_loss() && newest.dialogue.messages.starts_with(&copy.dialogue.messages)
        }
        _ => false,
    }
}

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let open_errors = pid_files::find_open_sessions(&super::AGENT, &home.root, PidFile::is_alive)?;
    let paths_by_id = group_paths_by_id(home)?;
    let plan_files = plan_files::find_exclusive_plans(home, sessions)?;
    let mut plans = Vec::new();
    for session in sessions {
        let mut plan = plan_removal(home, session, paths_by_id.get(&session.id).map_or(&[], Vec::as_slice));
        if let Some(error) = open_errors.get(&session.id) {
            plan.guards.add_blocker(error.clone());
        }
        for path in plan_files.get(&session.id).into_iter().flatten() {
            plan.artifacts.add_path(path);
        }
        plans.push(plan);
    }
    Ok(plans)
}

/// A session that was resumed from another directory has files in several projects. Their names start with its ID.
fn group_paths_by_id(home: &Home) -> Result<HashMap<String, Vec<PathBuf>>> {
    let mut paths_by_id: HashMap<String, Vec<PathBuf>> = HashMap::new();
    for directory in files::list_directory(&home.join("projects"))?.into_iter().chain([home.join("todos")]) {
        for path in files::list_directory(&directory)? {
            let id = text::truncate_chars(files::get_name(&path), paths::SESSION_ID_LENGTH).to_owned();
            paths_by_id.entry(id).or_default().push(path);
        }
    }
    Ok(paths_by_id)
}

fn plan_removal(home: &Home, session: &Session, session_paths: &[PathBuf]) -> RemovalPlan {
    let id = &session.id;
    let mut plan = RemovalPlan::for_file(&session.path);
    for path in session_paths {
        let is_other_copy =
            files::get_name(path) == files::get_name(&session.path) && !files::is_same_file(path, &session.path);
        if is_other_copy && !is_redundant_copy(path, session) {
            plan.guards.add_forceable_blocker(format!(
                "{} has the same session ID and other messages, and is not read",
                path.display()
            ));
        }
        plan.artifacts.add_path(path);
    }
    for directory in ["file-history", "session-env", "tasks", "image-cache"] {
        plan.artifacts.add_child_path(&home.join(directory), id);
    }
    plan.artifacts.add_child_path(&home.join("debug"), &format!("{id}.txt"));
    plan.artifacts.add_index_entries(SessionIndex::new_jsonl(home.join("history.jsonl"), "sessionId"), id);
    let old_index_path = files::get_parent(&session.path).join("sessions-index.json");
    let old_index = SessionIndex::new_json(old_index_path, &["entries"], SessionIdLocation::field("sessionId"));
    plan.artifacts.add_index_entries(old_index, id);
    let subagent_files = files::walk_files(&session.path.with_extension("").join("subagents")).flatten();
    plan.subagent_count = subagent_files.filter(|path| paths::is_subagent_transcript(path)).count();
    plan
}
