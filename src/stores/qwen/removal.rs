//! The artifacts of a Qwen Code session, and the guards of its removal.

use std::path::{Path, PathBuf};

use super::{AGENT, open_state, paths};
use crate::changes::{RemovalPlan, SessionIdLocation, SessionIndex};
use crate::error::{Error, Result};
use crate::readers::dialects::gemini_chat::is_document;
use crate::stores::dialects::gemini_chat::get_input_history;
use crate::stores::{Home, Session};
use crate::support::files;

/// The suffixes of a session's files in a `chats` directory.
const FILE_SUFFIXES: [&str; 15] = [
    ".jsonl",
    ".jsonl.manifest.json",
    ".ledger.jsonl",
    ".artifacts.json",
    ".attribution.json",
    ".branch.json",
    ".cwd.json",
    ".goal.json",
    ".pr.json",
    ".prompt-time.json",
    ".recency.json",
    ".runtime.json",
    ".telemetry.json",
    ".title.json",
    ".worktree.json",
];

/// The directory with the settings and the PID files. For a session that was given by its path, `home` is the runtime
/// directory, which can differ from it.
fn find_config_directory(home: &Home) -> PathBuf {
    for default_home in AGENT.get_homes(&home.env) {
        if files::is_same_file(&paths::resolve_runtime_directory(&default_home, home.env.cwd()), &home.root) {
            return default_home.root;
        }
    }
    home.root.clone()
}

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let config_directory = find_config_directory(home);
    let open_errors = open_state::find_open_sessions(&config_directory)?;
    Ok(sessions.iter().map(|session| plan_removal(session, &config_directory, open_errors.get(&session.id))).collect())
}

fn plan_removal(session: &Session, config_directory: &Path, open_error: Option<&Error>) -> RemovalPlan {
    let id = &session.id;
    let mut plan = RemovalPlan::for_file(&session.path);
    let Some(chats_directory) = session.path.ancestors().take(3).find(|directory| directory.ends_with("chats")) else {
        return plan;
    };
    let project_directory = files::get_parent(chats_directory);
    let runtime_directory = files::get_parent(files::get_parent(project_directory));
    if is_document(&session.path) {
        plan.artifacts.add_index_entries(get_input_history(project_directory), id);
        return plan.with_open_state_inferred();
    }

    if let Some(error) = open_error {
        plan.guards.add_blocker(error.clone());
    }
    if let Err(error) = open_state::check_writer_lock(runtime_directory, id) {
        plan.guards.add_blocker(error);
    }
    add_chat_files(&mut plan, session, chats_directory);
    add_chat_files(&mut plan, session, &chats_directory.join("archive"));
    let subagent_paths = files::list_directory(&project_directory.join("subagents").join(id)).unwrap_or_default();
    plan.subagent_count = subagent_paths.iter().filter(|path| paths::is_subagent_log(path)).count();
    plan.artifacts.add_child_path(&project_directory.join("subagents"), id);
    plan.artifacts.add_child_path(&config_directory.join("file-history"), id);
    plan.artifacts.add_child_path(&config_directory.join("plans"), &format!("{id}.md"));
    plan.artifacts.add_child_path(&runtime_directory.join("todos"), &format!("{id}.json"));
    plan.artifacts.add_child_path(&runtime_directory.join("debug"), &format!("{id}.txt"));
    let organization_path = project_directory.join("session-organization.v1.json");
    plan.artifacts
        .add_index_entries(SessionIndex::new_json(organization_path, &["sessions"], SessionIdLocation::Key), id);
    if let Some(cwd) = &session.cwd {
        let tmp_directory = runtime_directory.join("tmp").join(paths::hash_project_path(cwd));
        plan.artifacts.add_index_entries(get_input_history(&tmp_directory), id);
    }
    plan
}

fn add_chat_files(plan: &mut RemovalPlan, session: &Session, directory: &Path) {
    let log_path = directory.join(files::get_name(&session.path));
    if log_path != session.path && log_path.exists() {
        plan.guards.add_forceable_blocker(format!("{} has the same session ID, and is not read", log_path.display()));
    }
    for suffix in FILE_SUFFIXES {
        plan.artifacts.add_child_path(directory, &format!("{}{suffix}", session.id));
    }
}
