//! `asb formats`.

use std::io;
use std::process::ExitCode;

use agent_session_bridge::{AGENTS, Agent, Evidence};
use serde::Serialize;

use super::console::{ACCENT, CliResult, Console, DIM, PLAIN};
use super::format::get_serde_name;
use super::table::Table;

#[derive(Serialize)]
struct FormatsReport {
    formats: Vec<&'static str>,
    agents: Vec<AgentCapabilities>,
    dsh: &'static str,
    default: &'static str,
}

#[derive(Serialize)]
struct AgentCapabilities {
    name: &'static str,
    label: &'static str,
    #[serde(rename = "read")]
    can_read: bool,
    #[serde(rename = "write")]
    can_write: bool,
    #[serde(rename = "move")]
    can_move: bool,
    #[serde(rename = "update")]
    can_update: bool,
    version: &'static str,
    evidence: Evidence,
}

impl AgentCapabilities {
    fn new(agent: &Agent) -> Self {
        Self {
            name: agent.name,
            label: agent.label,
            can_read: true,
            can_write: agent.is_target(),
            can_move: agent.is_target(),
            can_update: agent.is_updatable(),
            version: agent.version,
            evidence: agent.evidence,
        }
    }
}

pub fn run_formats(console: &mut Console) -> CliResult {
    if console.is_json {
        console.print_json(&FormatsReport {
            formats: AGENTS.iter().map(|agent| agent.name).collect(),
            agents: AGENTS.iter().map(|agent| AgentCapabilities::new(agent)).collect(),
            dsh: "reads session logs v0 to v4, writes v4",
            default: "a preview of a copy; --apply writes, --move removes the source",
        })?;
    } else {
        print_agents(console)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_agents(console: &mut Console) -> io::Result<()> {
    let mut rows = Vec::new();
    for agent in AGENTS {
        let operations = if agent.is_updatable() {
            "read, write, move, update"
        } else if agent.is_target() {
            "read, write, move"
        } else {
            "read"
        };
        let evidence = get_serde_name(agent.evidence);
        rows.push([agent.name.into(), agent.label.into(), operations.into(), agent.version.into(), evidence]);
    }
    let columns = [("NAME", ACCENT), ("AGENT", PLAIN), ("OPERATIONS", PLAIN), ("VERSION", DIM), ("EVIDENCE", DIM)];
    Table { columns, shrinkable_columns: &[1] }.print(console, rows)
}
