//! Writing sessions to a Pi home: the file's path, and the model.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::settings::PiSettings;
use crate::changes::AppendPlan;
use crate::error::{Error, ErrorCode, Result};
use crate::stores::dialects::pi::paths;
use crate::stores::{Destination, Home};
use crate::support::json;
use crate::support::jsonl::LogFile;
use crate::writers::dialects::pi::{self, Dialect};
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

const DIALECT: Dialect =
    Dialect { reply_model: pi::PLACEHOLDER_NAME, has_title_line: false, has_qualified_model: false };

struct PiWriter {
    home: Home,
    provider_override: Option<String>,
    model_override: Option<String>,
}

impl PiWriter {
    fn get_session_path(&self, request: &WriteRequest, settings: &PiSettings) -> PathBuf {
        let directory = settings
            .get_session_directory(&self.home, Path::new(request.cwd))
            .unwrap_or_else(|| self.home.join("sessions").join(paths::encode_project_name(request.cwd)));
        directory.join(paths::format_file_name(request.get_start_time(), request.id))
    }

    /// Pi records a model only together with its provider, so an override needs both.
    fn apply_overrides<'a>(
        &'a self,
        provider: Option<&'a str>,
        model: Option<&'a str>,
    ) -> Result<Option<(&'a str, &'a str)>> {
        let pair = self.provider_override.as_deref().or(provider).zip(self.model_override.as_deref().or(model));
        if pair.is_none() && (self.provider_override.is_some() || self.model_override.is_some()) {
            let cause = "the settings have no `defaultProvider` or `defaultModel` that completes the override";
            return Err(Error::at(ErrorCode::BadOption, self.home.join("settings.json"), cause)
                .hint("pass both --provider and --model"));
        }
        Ok(pair)
    }
}

impl Writer for PiWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        // The settings depend on the project, so they are read for every session.
        let settings = PiSettings::read(&self.home, Path::new(request.cwd));
        let provider_and_model =
            self.apply_overrides(settings.default_provider.as_deref(), settings.default_model.as_deref())?;
        let path = request.get_path_or(|| self.get_session_path(request, &settings));
        let mut plan = WritePlan::from_file(path, pi::render_session(&DIALECT, request, provider_and_model)?);
        plan.model = provider_and_model.map(|(provider, model)| format!("{provider}/{model}"));
        plan.resume_command = request.output_path.map_or_default(build_resume_command);
        Ok(plan)
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        let settings = PiSettings::read(&self.home, Path::new(request.cwd));
        let (provider, model) = match LogFile::open(base.path)?.search_backward("\"provider\"", parse_model)? {
            Some((provider, model)) => (Some(provider), Some(model)),
            None => (settings.default_provider, settings.default_model),
        };
        let provider_and_model = self.apply_overrides(provider.as_deref(), model.as_deref())?;
        let leaf_id = base.require_leaf_id()?;
        Ok(AppendPlan::from_lines(pi::render_continuation(&DIALECT, request, leaf_id, provider_and_model)?))
    }
}

/// The provider and the model of a `model_change` entry, or of a reply that was not imported.
fn parse_model(line: &[u8]) -> serde_json::Result<Option<(String, String)>> {
    let entry: Value = json::parse_record(line)?;
    let provider = entry["provider"].as_str().or(entry["message"]["provider"].as_str());
    let model = entry["modelId"].as_str().or(entry["message"]["model"].as_str());
    let provider = provider.filter(|&provider| provider != pi::PLACEHOLDER_NAME);
    Ok(provider.map(Into::into).zip(model.map(Into::into)))
}

pub fn create_writer(destination: &Destination) -> Box<dyn Writer> {
    let Destination { home, provider, model, .. } = destination.clone();
    Box::new(PiWriter { home, provider_override: provider, model_override: model })
}

/// The client opens a session at any path, so a portable file has the same command.
pub fn build_resume_command(path: &Path) -> Vec<String> {
    vec!["pi".into(), "--session".into(), path.to_string_lossy().into_owned()]
}
