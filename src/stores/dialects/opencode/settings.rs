//! Selecting the model of a new session. `opencode run` uses the stored model, and fails if it is not configured.

use std::path::{Path, PathBuf};

use rusqlite::Connection;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Client;
use super::project::Project;
use crate::env::Env;
use crate::error::Result;
use crate::stores::Destination;
use crate::support::{json, sqlite};
use crate::writers::dialects::opencode::session::Model;

#[derive(Deserialize)]
struct StoredModel {
    #[serde(rename = "providerID")]
    provider: String,
    #[serde(alias = "modelID")]
    id: String,
}

impl From<StoredModel> for Model {
    fn from(StoredModel { provider, id }: StoredModel) -> Self {
        Self { provider, id }
    }
}

#[derive(Deserialize)]
struct ModelConfig {
    model: String,
}

#[derive(Deserialize)]
struct ModelState {
    recent: Vec<StoredModel>,
}

/// The model of the newest top-level session in `table`, which is `session` or `session_v2`.
pub fn find_last_used_model(connection: &Connection, table: &str) -> Result<Option<Model>> {
    let sql = format!(
        "SELECT model FROM {table} WHERE model IS NOT NULL AND parent_id IS NULL ORDER BY time_updated DESC LIMIT 1"
    );
    let values: Vec<String> = sqlite::query_column(connection, &sql, [])?;
    Ok(values.first().and_then(|value| json::parse_document::<StoredModel>(value.as_bytes()).ok()).map(Model::from))
}

/// The requested model, else the client's default in `cwd`, else `last_used_model`, else a placeholder.
pub fn select_model(
    client: &Client,
    destination: &Destination,
    cwd: &Path,
    project: &Project,
    last_used_model: Option<&Model>,
) -> Model {
    let Destination { home, provider, model, .. } = destination;
    if provider.is_none()
        && let Some(requested_model) = model.as_deref().and_then(parse_model_name)
    {
        return requested_model;
    }
    let default_model = find_configured_model(client, &home.env, cwd, project)
        .or_else(|| find_recent_model(client, &home.env))
        .or_else(|| last_used_model.cloned())
        .unwrap_or_else(Model::new_placeholder);
    Model {
        provider: provider.clone().unwrap_or(default_model.provider),
        id: model.clone().unwrap_or(default_model.id),
    }
}

/// Parses `PROVIDER/MODEL`.
fn parse_model_name(name: &str) -> Option<Model> {
    name.split_once('/').map(|(provider, id)| Model { provider: provider.into(), id: id.into() })
}

/// The paths of the configuration files that apply in `cwd`, in order of precedence.
fn list_config_paths(client: &Client, env: &Env, cwd: &Path, project: &Project) -> Vec<PathBuf> {
    let root_parent = project.root.as_deref().and_then(Path::parent);
    let ancestors: Vec<&Path> = cwd.ancestors().take_while(|&directory| Some(directory) != root_parent).collect();
    let mut directories = Vec::from_iter(env.get_path(&format!("{}_DIR", client.config_variable)));
    for parent in ancestors.iter().chain([&env.home()]) {
        directories.extend(client.config_directories.iter().map(|name| parent.join(name)));
    }
    directories.extend(ancestors.into_iter().map(Path::to_owned));

    let mut paths = Vec::new();
    for directory in directories {
        paths.extend(client.config_files.iter().map(|name| directory.join(name)));
    }
    paths.extend(env.get_path(client.config_variable));
    let global_directory = client.get_config_directory(env);
    paths.extend(client.config_files.iter().map(|name| global_directory.join(name)));
    paths.push(global_directory.join("config.json"));
    paths
}

/// The configuration with the highest precedence in `cwd` among those that have the fields of `T`.
pub fn find_config<T: DeserializeOwned>(client: &Client, env: &Env, cwd: &Path, project: &Project) -> Option<T> {
    env.get_variable(&format!("{}_CONTENT", client.config_variable))
        .and_then(|text| json::parse_document(text.as_bytes()).ok())
        .or_else(|| {
            list_config_paths(client, env, cwd, project).iter().find_map(|path| json::read_commented(path).ok())
        })
}

fn find_configured_model(client: &Client, env: &Env, cwd: &Path, project: &Project) -> Option<Model> {
    let config: ModelConfig = find_config(client, env, cwd, project)?;
    // The client substitutes `{env:…}` and `{file:…}`. asb does not, so a project cannot make it read other data.
    if config.model.contains('{') { None } else { parse_model_name(&config.model) }
}

fn find_recent_model(client: &Client, env: &Env) -> Option<Model> {
    let path = env.get_xdg_state_home().join(client.agent.name).join("model.json");
    let state: ModelState = json::read_file(&path).ok()?;
    state.recent.into_iter().map(Model::from).find(|model| !model.is_placeholder())
}
