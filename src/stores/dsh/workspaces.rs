//! The workspaces in the web UI's sidebar. A session needs no entry in them, and a stale entry is harmless.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use crate::changes::{SessionIdLocation, SessionIndex};
use crate::stores::Home;
use crate::support::{json, project_paths};

const SUPPORTED_VERSION: u32 = 2;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WorkspaceIndex {
    #[serde(skip)]
    file: PathBuf,
    /// `None` in the home that a backup is unpacked to, where the file has only one session's entries.
    unit: Option<StorageUnit>,
    tables: WorkspaceTables,
}

#[derive(Default, Deserialize)]
struct StorageUnit {
    version: u32,
}

#[derive(Default, Deserialize)]
struct WorkspaceTables {
    #[serde(default)]
    workspaces: BTreeMap<String, Workspace>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Workspace {
    #[serde(default)]
    path: String,
    session_ids: Vec<String>,
}

impl WorkspaceIndex {
    /// `None` if the file is missing or has an unsupported version. The web UI creates it at its first start, and
    /// then assigns all sessions to workspaces.
    pub fn read(home: &Home) -> Option<Self> {
        let file = home.join("storages/workspace.json");
        let index = json::read_file::<Self>(&file)
            .ok()
            .filter(|index| index.unit.as_ref().is_none_or(|unit| unit.version == SUPPORTED_VERSION))?;
        Some(Self { file, ..index })
    }

    fn get_list_at(&self, key_path: &[&str]) -> SessionIndex {
        SessionIndex::new_json(self.file.clone(), key_path, SessionIdLocation::Value)
    }

    fn get_session_list(&self, workspace_id: &str) -> SessionIndex {
        self.get_list_at(&["tables", "workspaces", workspace_id, "sessionIds"])
    }

    /// The session list of the workspace whose path is `cwd`.
    pub fn find_session_list(&self, cwd: &str) -> Option<SessionIndex> {
        let (workspace_id, _) =
            self.tables.workspaces.iter().find(|(_, workspace)| project_paths::is_same_path(&workspace.path, cwd))?;
        Some(self.get_session_list(workspace_id))
    }

    /// The lists that can contain `session_id`.
    pub fn find_referencing_lists(&self, session_id: &str) -> Vec<SessionIndex> {
        let mut lists = Vec::new();
        for (workspace_id, workspace) in &self.tables.workspaces {
            if workspace.session_ids.iter().any(|id| id == session_id) {
                lists.push(self.get_session_list(workspace_id));
            }
        }
        for key in ["archivedSessionIds", "pinnedSessionIds"] {
            lists.push(self.get_list_at(&["global", key]));
        }
        lists
    }
}
