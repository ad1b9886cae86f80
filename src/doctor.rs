//! The state of each agent on this machine.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rayon::prelude::*;

use crate::catalog::{self, Selector};
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::UnknownType;
use crate::readers::ReadOptions;
use crate::stores::{AGENTS, Agent, Destination, ListError, Session};

/// The number of newest sessions of each agent that are read.
pub const INSPECTED_SESSION_COUNT: usize = 10;

/// The result of `asb doctor` for one agent.
#[derive(Debug)]
pub struct AgentStatus {
    /// The agent.
    pub agent: &'static Agent,
    /// The first of its homes that exists, else the first.
    pub home: PathBuf,
    /// Whether `home` exists.
    pub is_home_present: bool,
    /// The number of sessions that it lists.
    pub session_count: usize,
    /// The errors from listing its sessions, and from reading the newest.
    pub errors: Vec<ListError>,
    /// The unknown record types in its newest sessions, by name.
    pub unknown_types: BTreeMap<String, UnknownType>,
    /// Whether sessions can be written to it now; `None` for a read-only source.
    pub readiness: Option<Result<()>>,
}

impl AgentStatus {
    /// Whether asb supports the schema of every database and index that it has opened.
    pub fn is_schema_supported(&self) -> bool {
        let target_error = self.readiness.as_ref().and_then(|readiness| readiness.as_ref().err());
        let mut errors = self.errors.iter().map(|list_error| &list_error.error).chain(target_error);
        errors.all(|error| error.code != ErrorCode::UnknownSchema)
    }
}

/// Checks that sessions can be written to the agent's default home.
pub fn check_target(env: &Env, agent: &Agent) -> Result<()> {
    let (Some(target), Some(home)) = (agent.target, agent.get_homes(env).into_iter().next()) else {
        return Err(Error::new(ErrorCode::Unsupported, format!("{} has no writable store", agent.label)));
    };
    target.create_writer(&Destination::new(home)).map(drop)
}

/// Whether the agent has been used on this machine.
pub fn is_installed(env: &Env, agent: &Agent) -> bool {
    agent.get_homes(env).iter().any(|home| agent.is_present(home))
}

/// The status of every agent that has a home.
pub fn check_all(env: &Env) -> Vec<AgentStatus> {
    AGENTS.par_iter().filter_map(|agent| check_agent(env, agent)).collect()
}

fn check_agent(env: &Env, agent: &'static Agent) -> Option<AgentStatus> {
    let homes = agent.get_homes(env);
    let home = homes.iter().find(|home| agent.is_present(home)).or(homes.first())?;
    let (sessions, mut errors) = match catalog::find(env, &Selector { from: Some(agent), ..Selector::default() }) {
        Ok(list) => (list.sessions, list.errors),
        Err(error) => (Vec::new(), vec![ListError { path: home.root.clone(), error }]),
    };
    let unknown_types = find_unknown_types(&sessions, &mut errors);
    Some(AgentStatus {
        agent,
        home: home.root.clone(),
        is_home_present: agent.is_present(home),
        session_count: sessions.len(),
        errors,
        unknown_types,
        readiness: agent.is_target().then(|| check_target(env, agent)),
    })
}

fn find_unknown_types(sessions: &[Session], errors: &mut Vec<ListError>) -> BTreeMap<String, UnknownType> {
    let mut unknown_types = BTreeMap::<String, UnknownType>::new();
    for session in sessions.iter().take(INSPECTED_SESSION_COUNT) {
        match session.read(ReadOptions::default()) {
            Ok(parsed) => {
                for (name, found) in parsed.stats.unknown_types {
                    unknown_types.entry(name).or_default().add(found.count, found.blocks_move, found.key_paths);
                }
            }
            Err(error) => errors.push(ListError { path: session.path.clone(), error }),
        }
    }
    unknown_types
}
