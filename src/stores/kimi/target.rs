//! Writing sessions to a Kimi Code home.

use super::legacy;
use super::paths::{self, STATE_FILE};
use crate::changes::{Addition, AppendPlan};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::kimi::log_end::LogEnd;
use crate::stores::{Destination, Home};
use crate::support::files;
use crate::writers::kimi::{PROTOCOL_VERSION, render_continuation, render_index_entry, render_log, render_state};
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

struct KimiWriter {
    home: Home,
}

pub fn create_writer(destination: &Destination) -> Result<Box<dyn Writer>> {
    let home = &destination.home;
    if !destination.is_portable
        && home.join(legacy::SETTINGS_FILE).exists()
        && home.root != paths::get_default_home(&home.env)
    {
        let cause = format!("the target home contains {}, so it belongs to the older Kimi CLI", legacy::SETTINGS_FILE);
        let hint = "asb writes only for Kimi Code; pass its home as --target-home, or omit that option";
        return Err(Error::at(ErrorCode::UnknownSchema, &home.root, cause).hint(hint));
    }
    Ok(Box::new(KimiWriter { home: home.clone() }))
}

impl Writer for KimiWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let session_directory =
            self.home.join("sessions").join(paths::encode_project_name(request.cwd)).join(request.id);
        let log_path = request.get_path_or(|| paths::get_log_path(&session_directory));
        let mut plan = WritePlan::from_file(log_path, render_log(request)?);
        if request.output_path.is_some() {
            return Ok(plan);
        }
        let state = render_state(request, files::get_parent(&plan.path))?;
        plan.content.push(Addition::new_file(&session_directory.join(STATE_FILE), state));
        let index_entry = render_index_entry(request, &session_directory);
        plan.registration.push(paths::get_session_index(&self.home).add_json(request.id, &index_entry)?);
        Ok(plan)
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        base.require_complete_records()?;
        let end = LogEnd::read(base.path)?;
        if end.protocol_version.as_deref() != Some(PROTOCOL_VERSION) {
            let cause = format!("its log does not have protocol version {PROTOCOL_VERSION}");
            return Err(Error::at(ErrorCode::Unsupported, base.path, cause));
        }
        if end.has_open_turn {
            return Err(Error::at(ErrorCode::Unsupported, base.path, "its last turn has not ended"));
        }
        Ok(AppendPlan::from_lines(render_continuation(request, &end)?))
    }
}
