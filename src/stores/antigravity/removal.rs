//! The artifacts of a conversation, and the guards of its removal.

use std::collections::HashMap;
use std::path::Path;

use super::indexes::{self, SUMMARY_TABLE};
use super::paths::{self, ANNOTATIONS_DIRECTORY, CONVERSATIONS_DIRECTORY, PRESENCE_DIRECTORY};
use super::{ide_state, list, open_state};
use crate::changes::{RemovalPlan, SessionArtifacts, SessionIdLocation, SessionIndex, SessionLock};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest;
use crate::readers::antigravity::Client;
use crate::readers::antigravity::database::DatabaseHeader;
use crate::readers::antigravity::metadata::IndexMetadata;
use crate::stores::{Home, ListQuery, Listing, Session};
use crate::support::{files, sqlite, tree};

pub const GENERATED_DIRECTORY: &str = ".system_generated";

/// What the removal plans of one home share.
struct RemovalContext<'a> {
    home: &'a Home,
    metadata_by_id: HashMap<String, IndexMetadata>,
    session_indexes: Vec<SessionIndex>,
    subagent_ids_by_parent: HashMap<String, Vec<String>>,
    /// An error that blocks every removal: the client is running, or an index is unreadable.
    home_blocker: Option<Error>,
}

pub fn plan_removals(client: Client, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let context = RemovalContext::read(client, home)?;
    Ok(sessions.iter().map(|session| context.plan_removal(session)).collect())
}

fn list_session_indexes(home: &Home, state_db: Option<&Path>) -> Vec<SessionIndex> {
    let mut session_indexes = vec![
        SessionIndex::new_json(home.join("cache/last_conversations.json"), &[], SessionIdLocation::Value),
        SessionIndex::new_json(
            home.join("cache/conversation_metadata.json"),
            &["conversations"],
            SessionIdLocation::Key,
        ),
        SessionIndex::new_jsonl(home.join("history.jsonl"), "conversationId"),
    ];
    session_indexes.extend(indexes::get_caches(home));
    if let Some(state_db) = state_db {
        session_indexes.extend([ide_state::get_summary_index(state_db), ide_state::get_chat_index(state_db)]);
    }
    session_indexes
}

impl<'a> RemovalContext<'a> {
    fn read(client: Client, home: &'a Home) -> Result<Self> {
        let state_db = match client {
            Client::Cli => None,
            Client::Desktop => Some(ide_state::require_state_db(home, "--source-state-db")?),
        };
        let mut index_listing = Listing::default();
        let metadata_by_id = indexes::read_metadata(client, home, &ListQuery::default(), &mut index_listing);
        let index_error = index_listing.errors.pop().map(|list_error| list_error.error);
        let running_error = open_state::check_not_running(home, state_db.as_deref(), ErrorCode::SessionOpen).err();
        Ok(Self {
            home,
            metadata_by_id,
            session_indexes: list_session_indexes(home, state_db.as_deref()),
            subagent_ids_by_parent: list::list_sessions(client, home, &ListQuery::default())?
                .group_subagents_by_parent(),
            home_blocker: running_error.or(index_error),
        })
    }

    fn plan_removal(&self, session: &Session) -> RemovalPlan {
        let mut plan = RemovalPlan::for_file(&session.path);
        let ids = tree::collect_descendants(&session.id, |id| {
            self.subagent_ids_by_parent.get(id).cloned().unwrap_or_default()
        });
        plan.subagent_count = ids.len() - 1;
        for id in &ids {
            self.add_guards(&mut plan, id);
            self.add_artifacts(&mut plan.artifacts, id);
        }
        if let Some(error) = &self.home_blocker {
            plan.guards.add_blocker(error.clone());
        }
        plan
    }

    fn add_guards(&self, plan: &mut RemovalPlan, id: &str) {
        let path = self.home.join(CONVERSATIONS_DIRECTORY).join(format!("{id}.db"));
        let presence_directory = self.home.join(PRESENCE_DIRECTORY);
        let lock_name = format!("{id}.lock");
        let open_error = Error::at(ErrorCode::SessionOpen, &path, format!("conversation {id} is open in Antigravity"));
        if open_state::is_lock_held(&presence_directory.join(&lock_name)) || open_state::is_database_in_use(&path) {
            plan.guards.add_blocker(open_error.clone());
        } else if let Err(error) = self.check_removable(id, &path) {
            plan.guards.add_blocker(error);
        }
        plan.guards.add_lock(SessionLock::new(&presence_directory, &lock_name, open_error));
    }

    fn check_removable(&self, id: &str, path: &Path) -> Result<()> {
        const COPY_HINT: &str = "copy it without --move";
        if !files::is_single_component(id)
            || sqlite::read_snapshot(path, DatabaseHeader::read)?.id.as_deref() != Some(id)
        {
            let cause = format!("the `cascade_id` in the database differs from the ID {id:?} in its file name");
            return Err(Error::at(ErrorCode::Unreadable, path, cause).hint(COPY_HINT));
        }
        if path.with_extension("pb").exists() {
            let cause = format!("the older, encrypted copy {id}.pb exists and would be listed instead");
            return Err(Error::at(ErrorCode::Unsupported, path, cause).hint(COPY_HINT));
        }
        if self.metadata_by_id.get(id).is_some_and(|metadata| metadata.is_busy) {
            let cause = format!("conversation {id} is marked as running in `{SUMMARY_TABLE}`");
            let hint = "open it in Antigravity, let it finish and quit, or copy it without --move";
            return Err(Error::at(ErrorCode::SessionOpen, path, cause).hint(hint));
        }
        Ok(())
    }

    fn add_artifacts(&self, artifacts: &mut SessionArtifacts, id: &str) {
        let home = self.home;
        for suffix in ["", "-wal", "-shm", "-journal", manifest::MANIFEST_SUFFIX] {
            artifacts.add_child_path(&home.join(CONVERSATIONS_DIRECTORY), &format!("{id}.db{suffix}"));
        }
        artifacts.add_child_path(&home.join(ANNOTATIONS_DIRECTORY), &paths::format_annotation_name(id));
        artifacts.add_child_path(&home.join(PRESENCE_DIRECTORY), &format!("{id}.lock"));
        // Plans and screenshots in this directory belong to the user, and are not removed.
        let brain_directory = home.join("brain").join(id);
        match files::list_directory(&brain_directory).as_deref() {
            Ok([only_child]) if files::get_name(only_child) == GENERATED_DIRECTORY && !brain_directory.is_symlink() => {
                artifacts.add_child_path(&home.join("brain"), id);
            }
            _ => artifacts.add_child_path(&brain_directory, GENERATED_DIRECTORY),
        }
        for table in [SUMMARY_TABLE, "conversations_fts"] {
            artifacts.add_rows(&indexes::get_summary_database(home), table, "conversation_id", id);
        }
        for index in &self.session_indexes {
            artifacts.add_index_entries(index.clone(), id);
        }
    }
}
