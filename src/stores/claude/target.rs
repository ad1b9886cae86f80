//! Writing a session into a Claude Code home.

use std::path::PathBuf;

use super::{HOME_VARIABLE, paths};
use crate::changes::AppendPlan;
use crate::error::Result;
use crate::stores::Destination;
use crate::support::files;
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer, claude};

struct ClaudeWriter {
    projects_directory: PathBuf,
    /// Replaces the key of every project. The client honours it only together with [`HOME_VARIABLE`].
    project_key_override: Option<String>,
}

pub fn create_writer(Destination { home, .. }: &Destination) -> Box<dyn Writer> {
    let project_key_override = match home.env.get_variable("CLAUDE_CODE_PROJECT_DIR_NAME") {
        Some(name) if files::is_single_component(name) && home.get_env_override(HOME_VARIABLE).is_some() => {
            Some(name.to_owned())
        }
        _ => None,
    };
    Box::new(ClaudeWriter { projects_directory: home.join("projects"), project_key_override })
}

impl Writer for ClaudeWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let key = self.project_key_override.clone().unwrap_or_else(|| paths::encode_project_key(request.cwd));
        let path = request.get_path_or(|| self.projects_directory.join(key).join(format!("{}.jsonl", request.id)));
        Ok(WritePlan::from_file(path, claude::render_rows(request, None, Some(request.title()))?))
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        let rows = claude::render_rows(request, Some(base.require_leaf_id()?), base.cursor.title.as_deref())?;
        Ok(AppendPlan::from_lines(rows))
    }
}
