//! Writing sessions to a Droid home.

use std::path::{Path, PathBuf};

use super::paths::{self, LOG_SUFFIX, SESSIONS_DIRECTORY};
use crate::changes::AppendPlan;
use crate::error::Result;
use crate::stores::Destination;
use crate::support::json_prefix::JsonPrefix;
use crate::support::marked_lines;
use crate::writers::droid::{self, LogEnd};
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

struct DroidWriter {
    sessions_directory: PathBuf,
    user_name: String,
}

pub fn create_writer(destination: &Destination) -> Box<dyn Writer> {
    let home = &destination.home;
    let user_name = ["USER", "USERNAME"].into_iter().find_map(|name| home.env.get_variable(name)).unwrap_or("unknown");
    Box::new(DroidWriter { sessions_directory: home.join(SESSIONS_DIRECTORY), user_name: user_name.into() })
}

impl Writer for DroidWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let path = request.get_path_or(|| {
            let project_directory = self.sessions_directory.join(paths::encode_project_name(request.cwd));
            project_directory.join(format!("{}{LOG_SUFFIX}", request.id))
        });
        Ok(WritePlan::from_file(path, droid::render_session(request, &self.user_name)?))
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        base.require_complete_records()?;
        Ok(AppendPlan::from_lines(droid::render_continuation(request, read_log_end(base.path)?)?))
    }
}

fn read_log_end(path: &Path) -> Result<LogEnd> {
    let mut log_end = LogEnd::default();
    marked_lines::for_each_record(path, &["\"message\""], |line| {
        let record = JsonPrefix::new(line);
        if record.get_string("type").as_deref() == Some("message") {
            log_end.last_message_id = record.get_string("id").map(String::from);
            log_end.message_count += 1;
        }
        Ok(())
    })?;
    Ok(log_end)
}
