//! The sidecar files of a chat log: the plans, and the input history that identifies the user's prompts.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::support::{files, json, text};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InputEntry {
    session_id: Option<String>,
    message: Option<String>,
}

pub struct SidecarFiles<'a> {
    /// `None` for a log outside a store.
    project_directory: Option<&'a Path>,
    session_id: &'a str,
}

impl<'a> SidecarFiles<'a> {
    pub fn new(log_path: &'a Path, session_id: &'a str) -> Self {
        let chats_directory = log_path.parent().filter(|directory| directory.ends_with("chats"));
        Self { project_directory: chats_directory.and_then(Path::parent), session_id }
    }

    fn get_plans_directory(&self) -> Option<PathBuf> {
        if !files::is_single_component(self.session_id) {
            return None;
        }
        Some(self.project_directory?.join(self.session_id).join("plans"))
    }

    pub fn has_plans(&self) -> bool {
        self.get_plans_directory().is_some_and(|directory| directory.is_dir())
    }

    pub(super) fn read_plan(&self, file_name: &str) -> Option<String> {
        if !files::is_single_component(file_name) {
            return None;
        }
        let plan = files::read_text(&self.get_plans_directory()?.join(file_name)).ok()?;
        text::non_blank(Some(plan.trim().to_owned()))
    }

    /// Whether the client's input history shows that the user entered `prompt` in this session.
    pub(super) fn has_input(&self, prompt: &str) -> bool {
        let Some(directory) = self.project_directory else { return false };
        let entries: Vec<InputEntry> = json::read_file(&directory.join("logs.json")).unwrap_or_default();
        entries.iter().any(|entry| {
            entry.session_id.as_deref() == Some(self.session_id) && entry.message.as_deref() == Some(prompt)
        })
    }
}
