//! Cline's classic tasks, in the storage of each editor and in Cline's data directory.

use std::path::PathBuf;

use super::dialects::cline::{Extension, TaskStore, get_data_directory};
use super::{Agent, Evidence};
use crate::env::Env;

pub static AGENT: Agent = Agent {
    name: "cline",
    label: "Cline",
    version: "3.89",
    evidence: Evidence::ClientSample,
    store: &TaskStore { extension: Extension::Cline, get_home_directories },
    target: None,
};

fn get_home_directories(env: &Env) -> Vec<PathBuf> {
    Extension::Cline.get_storage_directories(env).chain([get_data_directory(env)]).collect()
}
