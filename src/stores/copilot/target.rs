//! Writing sessions to a Copilot home.

use std::path::PathBuf;

use super::AGENT;
use super::paths::SESSIONS_DIRECTORY;
use crate::changes::{Addition, AppendPlan};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::copilot::LOG_FILE;
use crate::readers::copilot::workspace::WORKSPACE_FILE;
use crate::stores::Destination;
use crate::support::json_prefix::JsonPrefix;
use crate::support::jsonl::LogFile;
use crate::writers::copilot::{render_continuation, render_log, render_workspace};
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

struct CopilotWriter {
    sessions_directory: PathBuf,
}

pub fn create_writer(destination: &Destination) -> Box<dyn Writer> {
    Box::new(CopilotWriter { sessions_directory: destination.home.join(SESSIONS_DIRECTORY) })
}

impl Writer for CopilotWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let path = request.get_path_or(|| self.sessions_directory.join(request.id).join(LOG_FILE));
        let mut plan = WritePlan::from_file(path, render_log(request, AGENT.version)?);
        if request.output_path.is_some() {
            return Ok(plan);
        }
        let workspace_path = plan.path.with_file_name(WORKSPACE_FILE);
        plan.content.insert(0, Addition::new_file(&workspace_path, render_workspace(request)?));
        Ok(plan)
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        if !base.path.ends_with(LOG_FILE) {
            return Err(Error::at(ErrorCode::Unsupported, base.path, "it has the layout of an older release"));
        }
        base.require_complete_records()?;
        let last_id = LogFile::open(base.path)?
            .search_backward("\"id\"", |line| Ok(JsonPrefix::new(line).get_string("id").map(String::from)))?;
        Ok(AppendPlan::from_lines(render_continuation(request, last_id)?))
    }
}
