//! Plans the files and index entries of a new DSH session, and the events that continue an existing one.

use super::paths;
use super::workspaces::WorkspaceIndex;
use crate::changes::{Addition, AppendPlan};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::dsh::log_end::LogEnd;
use crate::readers::dsh::{FORMAT_VERSION, get_image_path};
use crate::stores::{Destination, Home};
use crate::support::{compression, files};
use crate::writers::dsh::{RenderedSession, render_continuation, render_session, render_workspace_entry};
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

struct DshWriter {
    home: Home,
    is_compressed: bool,
    workspaces: Option<WorkspaceIndex>,
}

pub fn create_writer(destination: &Destination) -> Result<Box<dyn Writer>> {
    let home = &destination.home;
    Ok(Box::new(DshWriter {
        home: home.clone(),
        is_compressed: destination.is_portable || find_compression(home)?.unwrap_or(true),
        workspaces: WorkspaceIndex::read(home),
    }))
}

/// Whether the logs in `home` are compressed; `None` if it has none. The client lists no session if a home mixes both encodings.
pub fn find_compression(home: &Home) -> Result<Option<bool>> {
    for project_directory in files::list_directory(&home.join("sessions"))? {
        for session_directory in files::list_directory(&project_directory).unwrap_or_default() {
            if let Some(log_path) = paths::list_logs(&session_directory).unwrap_or_default().last() {
                return Ok(Some(compression::has_zstd_extension(log_path)));
            }
        }
    }
    Ok(None)
}

impl Writer for DshWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let RenderedSession { log, images, cache } = render_session(request, self.is_compressed)?;
        let path = request.get_path_or(|| {
            let project_directory = self.home.join("sessions").join(paths::get_project_directory_name(request.cwd));
            let extension = if self.is_compressed { "jsonl.zstd" } else { "jsonl" };
            project_directory
                .join(paths::escape_name(request.id))
                .join(format!("session.v{FORMAT_VERSION}.{extension}"))
        });
        let mut plan = WritePlan::from_file(path, log);
        if request.output_path.is_none() {
            let image_files = images.into_iter().filter_map(|(sha256, bytes)| {
                Some(Addition::new_shared_file(&get_image_path(&self.home.root, &sha256)?, bytes))
            });
            plan.content.splice(..0, image_files);
            let cache_path = self.home.join(paths::CACHE_DIRECTORY).join(format!("{}.json", request.id));
            plan.registration.push(Addition::new_file(&cache_path, cache));
            if let Some(workspaces) = &self.workspaces
                && let Some(session_list) = workspaces.find_session_list(request.cwd)
            {
                plan.registration.push(render_workspace_entry(session_list, request.id)?);
            }
        }
        Ok(plan)
    }

    /// The cache record is unchanged: the client applies the events after its `seq`, and ignores one beyond the log.
    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        if paths::parse_log_version(base.path) != Some(FORMAT_VERSION) {
            let cause = format!("its log does not have format version {FORMAT_VERSION}");
            return Err(Error::at(ErrorCode::Unsupported, base.path, cause));
        }
        if request.dialogue.messages.iter().any(|message| !message.images.is_empty()) {
            let cause = "the missing turns have images, which DSH stores outside the log";
            return Err(Error::at(ErrorCode::Unsupported, base.path, cause));
        }
        base.require_complete_records()?;
        let end = LogEnd::read(base.path)?;
        if end.has_open_turn || end.has_open_compaction {
            return Err(Error::at(ErrorCode::Unsupported, base.path, "its last turn or compaction has not ended"));
        }
        Ok(AppendPlan::from_lines(render_continuation(request, &end, compression::has_zstd_extension(base.path))?))
    }
}
