//! Writing sessions to a Qwen Code home.

use std::path::{Path, PathBuf};

use super::{AGENT, paths};
use crate::changes::{Addition, AppendPlan, NewFile};
use crate::error::Result;
use crate::stores::{Destination, Home};
use crate::writers::qwen::render_records;
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

struct QwenWriter {
    home: Home,
}

pub fn create_writer(destination: &Destination) -> Box<dyn Writer> {
    Box::new(QwenWriter { home: destination.home.clone() })
}

impl QwenWriter {
    fn get_log_path(&self, request: &WriteRequest) -> PathBuf {
        let runtime_directory = paths::resolve_runtime_directory(&self.home, Path::new(request.cwd));
        let project_directory = runtime_directory.join("projects").join(paths::encode_project_name(request.cwd));
        project_directory.join("chats").join(format!("{}.jsonl", request.id))
    }
}

impl Writer for QwenWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let path = request.get_path_or(|| self.get_log_path(request));
        let records = render_records(request, AGENT.version, None, Some(request.title()))?;
        // The client paginates its list by mtime, and would skip sessions that share one.
        let file = NewFile { modified: Some(request.now), ..NewFile::new(&path, records) };
        Ok(WritePlan { path, content: vec![Addition::File(file)], ..WritePlan::default() })
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        let records =
            render_records(request, AGENT.version, Some(base.require_leaf_id()?), base.cursor.title.as_deref())?;
        Ok(AppendPlan::from_lines(records))
    }
}
