//! Selects the model of a new session from the flags, the environment and `config.toml`.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::Result;
use crate::manifest::{Warning, WarningCode};
use crate::stores::Destination;
use crate::support::{files, text};

/// Matches no model, so Grok falls back to its built-in default, as it does in a new session.
const PLACEHOLDER_MODEL: &str = "imported";

#[derive(Default, Deserialize)]
#[serde(default)]
struct GrokConfig {
    models: ModelsSection,
    model: HashMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct ModelsSection {
    default: Option<String>,
}

pub struct ModelSelection {
    pub model: String,
    pub warning: Option<Warning>,
}

/// The session's model determines which provider receives its history: for an unknown model, Grok uses xAI's and not
/// the user's default. An unreadable configuration is therefore an error, and an unknown `--model` gets a warning.
pub fn select_model(destination: &Destination) -> Result<ModelSelection> {
    let home = &destination.home;
    let config: GrokConfig = files::read_toml(&home.join("config.toml"), "Grok")?;
    let mut warning = None;
    if let Some(name) = &destination.model
        && !config.model.contains_key(name)
        && !name.starts_with("grok")
    {
        let message = format!("config.toml has no model `{name}`; Grok may use xAI's default model instead");
        warning = Some(Warning::new(WarningCode::ModelUnknown, message));
    }
    let env_model = if home.is_default { home.env.get_variable("GROK_DEFAULT_MODEL") } else { None };
    let candidates = [destination.model.as_deref(), env_model, config.models.default.as_deref()];
    let model = candidates.into_iter().find_map(text::non_blank).unwrap_or(PLACEHOLDER_MODEL);
    Ok(ModelSelection { model: model.into(), warning })
}
