//! Writing sessions to a Gemini CLI home.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use super::paths::{self, MARKER_FILE};
use super::projects::ProjectIndex;
use crate::changes::{Addition, AppendPlan};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest;
use crate::readers::dialects::gemini_chat;
use crate::stores::Destination;
use crate::support::{files, project_paths};
use crate::writers::gemini::{render_continuation, render_log};
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

struct GeminiWriter {
    /// `None` for portable files.
    reservations: Option<Mutex<Reservations>>,
}

/// The project directories and short IDs in use. A run shares them, since two new projects can have the same slug.
struct Reservations {
    projects: ProjectIndex,
    directories_by_cwd: HashMap<String, (ProjectPaths, HashSet<String>)>,
}

#[derive(Clone)]
struct ProjectPaths {
    marker_file: PathBuf,
    chats_directory: PathBuf,
}

pub fn create_writer(destination: &Destination) -> Result<Box<dyn Writer>> {
    if destination.is_portable {
        return Ok(Box::new(GeminiWriter { reservations: None }));
    }
    let projects = ProjectIndex::read(&destination.home)?;
    let reservations = Reservations { projects, directories_by_cwd: HashMap::new() };
    Ok(Box::new(GeminiWriter { reservations: Some(Mutex::new(reservations)) }))
}

impl Reservations {
    /// Reserves the project directory of `request.cwd`, and in it the short ID of `request.id`.
    fn reserve(&mut self, request: &WriteRequest) -> Result<ProjectPaths> {
        let (project, short_ids) = self.directories_by_cwd.entry(request.cwd.to_owned()).or_insert_with(|| {
            let directory = self.projects.reserve_directory(request.cwd);
            let marker_file = directory.join(MARKER_FILE);
            let chats_directory =
                self.projects.find_unmigrated_directory(request.cwd, &directory).unwrap_or(directory).join("chats");
            let existing_paths = files::list_directory(&chats_directory).unwrap_or_default();
            let short_ids = existing_paths.iter().filter_map(|path| paths::parse_short_id(path)).map(str::to_owned);
            (ProjectPaths { marker_file, chats_directory }, short_ids.collect())
        });
        // With an expired session, the client deletes every file that has the same short ID.
        let short_id = paths::get_short_id(request.id);
        if !short_ids.insert(short_id.to_owned()) {
            let cause = format!("the generated session ID prefix `{short_id}` collides with an existing session");
            return Err(Error::at(ErrorCode::Exists, &project.chats_directory, cause).hint("try again"));
        }
        Ok(project.clone())
    }
}

impl Writer for GeminiWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        match &self.reservations {
            Some(reservations) => {
                let project = reservations.lock().unwrap_or_else(PoisonError::into_inner).reserve(request)?;
                plan_stored_session(request, &project)
            }
            None => Ok(WritePlan::from_file(request.get_path_or(PathBuf::new), render_log(request)?)),
        }
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        if gemini_chat::is_document(base.path) {
            return Err(Error::at(ErrorCode::Unsupported, base.path, "it is a JSON document of an older release"));
        }
        Ok(AppendPlan::from_lines(render_continuation(request, &base.cursor.live_ids)?))
    }
}

fn plan_stored_session(request: &WriteRequest, project: &ProjectPaths) -> Result<WritePlan> {
    let path = project.chats_directory.join(paths::format_file_name(request.id, request.get_start_time()));
    let mut plan = WritePlan::from_file(path, render_log(request)?);
    // The default name starts with `session-`, so the client would delete the manifest as a corrupt session.
    plan.manifest_path = Some(project.chats_directory.join(format!("{}{}", request.id, manifest::MANIFEST_SUFFIX)));
    let marker_content = project_paths::fold_windows_case(request.cwd).into_bytes();
    plan.content.insert(0, Addition::new_shared_file(&project.marker_file, marker_content));
    Ok(plan)
}
