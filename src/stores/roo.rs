//! Roo Code: a fork of Cline, with the same task format in other directories.

use std::path::PathBuf;

use indexmap::IndexSet;
use serde::Deserialize;

use super::dialects::cline::{Extension, TaskStore, get_editor_directories};
use super::{Agent, Evidence};
use crate::env::Env;
use crate::support::{json, text};

pub static AGENT: Agent = Agent {
    name: "roo",
    label: "Roo Code",
    version: "3.54",
    evidence: Evidence::VendorSource,
    store: &TaskStore { extension: Extension::Roo, get_home_directories },
    target: None,
};

#[derive(Deserialize)]
struct EditorSettings {
    #[serde(rename = "roo-cline.customStoragePath")]
    storage_path: Option<String>,
}

fn get_home_directories(env: &Env) -> Vec<PathBuf> {
    let mut directories = IndexSet::new();
    for editor_directory in get_editor_directories(env).chain([env.join_home(".vscode-server/data/Machine")]) {
        if let Ok(settings) = json::read_commented::<EditorSettings>(&editor_directory.join("settings.json"))
            && let Some(storage_path) = text::non_blank(settings.storage_path)
        {
            directories.insert(env.resolve_path(storage_path));
        }
    }
    directories.extend(Extension::Roo.get_storage_directories(env));
    // The storage of Roo Code's terminal client.
    directories.insert(env.join_home(".vscode-mock/global-storage"));
    directories.into_iter().collect()
}
