//! The artifacts of a Gemini CLI session.

use std::collections::HashMap;
use std::path::Path;

use indexmap::IndexSet;

use super::list::{ChatFiles, is_same_project};
use super::paths;
use crate::changes::RemovalPlan;
use crate::error::Result;
use crate::manifest;
use crate::readers::dialects::gemini_chat::ChatMetadata;
use crate::stores::dialects::gemini_chat::get_input_history;
use crate::stores::{Home, ListQuery, Listing, Session};
use crate::support::{files, tree};

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let chats = ChatFiles::scan(home, &ListQuery::default(), &mut Listing::default())?;
    let mut paths_by_short_id: HashMap<Option<&str>, Vec<&Path>> = HashMap::new();
    for path in &chats.session_paths {
        paths_by_short_id.entry(paths::parse_short_id(path)).or_default().push(path);
    }
    let mut plans = Vec::new();
    for session in sessions {
        let short_ids = [Some(paths::get_short_id(&session.id)), None];
        let candidates = short_ids.iter().filter_map(|short_id| paths_by_short_id.get(short_id)).flatten().copied();
        // Older copies are removed first. Otherwise an interrupted move would leave one for the client to resume.
        let mut chat_paths: Vec<&Path> = candidates.filter(|path| is_older_copy(path, session, &chats)).collect();
        chat_paths.push(&session.path);
        plans.push(plan_removal(&session.id, &chat_paths));
    }
    Ok(plans)
}

fn is_older_copy(path: &Path, session: &Session, chats: &ChatFiles) -> bool {
    path != session.path
        && is_same_project(chats.get_cwd(path), session.cwd.as_deref())
        && ChatMetadata::read(path).is_ok_and(|metadata| metadata.id == session.id)
}

fn plan_removal(session_id: &str, chat_paths: &[&Path]) -> RemovalPlan {
    let mut plan = RemovalPlan::default();
    let mut project_directories = IndexSet::new();
    for path in chat_paths {
        plan.artifacts.add_path(path);
        project_directories.extend(paths::get_project_directory(path));
    }
    for directory in project_directories {
        add_sidecar_files(&mut plan, directory, session_id);
    }
    plan.with_open_state_inferred()
}

fn list_subagent_ids(chats_directory: &Path, parent_id: &str) -> Vec<String> {
    if !files::is_single_component(parent_id) {
        return Vec::new();
    }
    let subagent_paths = paths::list_subagent_files(&chats_directory.join(parent_id));
    subagent_paths.iter().map(|path| files::get_stem(path).to_owned()).collect()
}

fn add_sidecar_files(plan: &mut RemovalPlan, project_directory: &Path, session_id: &str) {
    let chats_directory = project_directory.join("chats");
    let ids = tree::collect_descendants(session_id, |id| list_subagent_ids(&chats_directory, id));
    plan.subagent_count = plan.subagent_count.max(ids.len() - 1);
    plan.artifacts.add_child_path(&chats_directory, &format!("{session_id}{}", manifest::MANIFEST_SUFFIX));
    for id in &ids {
        plan.artifacts.add_child_path(&chats_directory, id);
        // An ID such as `chats` must not select one of the project's shared directories.
        if uuid::Uuid::try_parse(id).is_ok() {
            plan.artifacts.add_child_path(project_directory, id);
        }
        plan.artifacts.add_child_path(&project_directory.join("logs"), &format!("session-{id}.jsonl"));
        plan.artifacts.add_child_path(&project_directory.join("tool-outputs"), &format!("session-{id}"));
    }
    plan.artifacts.add_index_entries(get_input_history(project_directory), session_id);
}
