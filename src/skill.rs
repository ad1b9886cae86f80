//! The skill that lets an agent run asb, and its installation in each agent's skills directory.

use std::io::Write;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use crate::doctor;
use crate::env::Env;
use crate::error::{PathContext, Result};
use crate::stores::{AGENTS, Agent};
use crate::support::{files, hash};

const SKILL_TEXT: &str = include_str!("../skills/migrate-agent-session/SKILL.md");
const SKILL_NAME: &str = "migrate-agent-session";

/// A file from which agents load the skill.
#[derive(Debug, Clone)]
pub struct SkillLocation {
    /// The path of `SKILL.md`.
    pub path: PathBuf,
    /// The agents that load it.
    pub agents: Vec<&'static Agent>,
    /// Whether it contains this release's skill; `None` if it does not exist.
    pub is_current: Option<bool>,
}

/// The locations for `requested_agents`; if that is empty, for the agents that are installed.
pub fn find_skill_locations(env: &Env, requested_agents: &[&'static Agent]) -> Vec<SkillLocation> {
    let mut agents = requested_agents.to_vec();
    if agents.is_empty() {
        agents.extend(AGENTS.iter().filter(|agent| doctor::is_installed(env, agent)));
    }
    let mut agents_by_directory: IndexMap<PathBuf, Vec<&'static Agent>> = IndexMap::new();
    for agent in agents {
        if let Some(target) = agent.target
            && let Some(home) = agent.get_homes(env).first()
            && let Some(directory) = target.get_skills_directory(home)
        {
            agents_by_directory.entry(directory).or_default().push(agent);
        }
    }
    let mut locations = Vec::new();
    for (directory, agents) in agents_by_directory {
        let path = directory.join(SKILL_NAME).join("SKILL.md");
        let is_current = files::read_bytes(&path).ok().map(|bytes| bytes == SKILL_TEXT.as_bytes());
        locations.push(SkillLocation { path, agents, is_current });
    }
    locations
}

impl SkillLocation {
    /// Writes the skill. An existing file with different content is kept as `SKILL.md.<hash>.old`.
    pub fn install(&self) -> Result<()> {
        match self.is_current {
            Some(true) => return Ok(()),
            Some(false) => {
                let previous = files::read_raw(&self.path)?;
                let suffix = format!(".{}.old", &hash::hash_bytes(&previous)[..8]);
                write_atomically(&files::append_suffix(&self.path, &suffix), &previous)?;
            }
            None => {}
        }
        write_atomically(&self.path, SKILL_TEXT.as_bytes())
    }
}

fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let directory = files::get_parent(path);
    fs_err::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory).with_path(directory)?;
    file.write_all(bytes).with_path(path)?;
    file.as_file().sync_all().with_path(path)?;
    file.persist(path).map_err(|error| error.error).with_path(path)?;
    Ok(())
}
