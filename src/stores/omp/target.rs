//! Writing sessions to an oh-my-pi home: the file's path, and the model.

use std::path::{Path, PathBuf};

use super::{paths, settings};
use crate::changes::AppendPlan;
use crate::error::{Error, ErrorCode, Result};
use crate::stores::dialects::pi::SESSION_DIRECTORY_VARIABLE;
use crate::stores::dialects::pi::paths::format_file_name;
use crate::stores::{Destination, Home};
use crate::writers::dialects::pi::{self, Dialect};
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

/// The client fails to resume if the model of the last reply is unavailable, unless that is `<synthetic>`. It then
/// keeps the session's model, or selects its default.
const DIALECT: Dialect = Dialect { reply_model: "<synthetic>", has_title_line: true, has_qualified_model: true };

struct OmpWriter {
    home: Home,
    /// The provider and the model that the user has specified.
    model_override: Option<(String, String)>,
}

impl OmpWriter {
    fn get_session_path(&self, request: &WriteRequest) -> PathBuf {
        let directory = self.home.get_env_override(SESSION_DIRECTORY_VARIABLE).unwrap_or_else(|| {
            self.home.join("sessions").join(paths::encode_project_name(&self.home.env, request.cwd))
        });
        directory.join(format_file_name(request.get_start_time(), request.id))
    }

    fn get_model_override(&self) -> Option<(&str, &str)> {
        self.model_override.as_ref().map(|(provider, model)| (provider.as_str(), model.as_str()))
    }
}

impl Writer for OmpWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let path = request.get_path_or(|| self.get_session_path(request));
        let mut plan = WritePlan::from_file(path, pi::render_session(&DIALECT, request, self.get_model_override())?);
        plan.model = self.get_model_override().map(|(provider, model)| format!("{provider}/{model}"));
        plan.resume_command = request.output_path.map_or_default(build_resume_command);
        Ok(plan)
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        let leaf_id = base.require_leaf_id()?;
        Ok(AppendPlan::from_lines(pi::render_continuation(&DIALECT, request, leaf_id, self.get_model_override())?))
    }
}

pub fn create_writer(destination: &Destination) -> Result<Box<dyn Writer>> {
    Ok(Box::new(OmpWriter { home: destination.home.clone(), model_override: resolve_model_override(destination)? }))
}

/// `--provider` and `--model`. If only one of them is given, the other is that of the default model.
fn resolve_model_override(Destination { home, provider, model, .. }: &Destination) -> Result<Option<(String, String)>> {
    if provider.is_none() && model.is_none() {
        return Ok(None);
    }
    let default_model = settings::read_default_model(home).unwrap_or_default();
    let (default_provider, default_model) = default_model.split_once('/').unzip();
    match provider.as_deref().or(default_provider).zip(model.as_deref().or(default_model)) {
        Some((provider, model)) => Ok(Some((provider.into(), model.into()))),
        None => {
            let cause = "`modelRoles.default` in config.yml has no `provider/model` that completes the override";
            Err(Error::at(ErrorCode::BadOption, paths::get_settings_directory(home), cause)
                .hint("pass both --provider and --model"))
        }
    }
}

/// The client opens a session at any path, so a portable file has the same command.
pub fn build_resume_command(path: &Path) -> Vec<String> {
    vec!["omp".into(), "--resume".into(), path.to_string_lossy().into_owned()]
}
