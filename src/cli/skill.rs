//! `asb skill`.

use std::io::{self, Write};

use agent_session_bridge::skill::{self, SkillLocation};
use agent_session_bridge::{Agent, Env, Error, ErrorCode, Result};
use serde::Serialize;

use super::console::{ACCENT, CliResult, Console, PLAIN};
use super::format::get_serde_name;
use super::report::{CommandReport, Diagnostic};
use super::table::Table;
use super::value_parsers::new_target_parser;

#[derive(clap::Subcommand)]
pub enum SkillCommand {
    /// Install the skill in the skills directory of each installed agent
    #[command(after_help = "Examples:\n  asb skill install --apply\n  asb skill install --agent claude --apply")]
    Install {
        /// Only for this agent, even if it has not been used on this machine
        #[arg(long, value_name = "AGENT", value_parser = new_target_parser(), hide_possible_values = true)]
        agent: Vec<&'static Agent>,
        /// Write the files; the default is a preview
        #[arg(long)]
        apply: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum InstallStatus {
    Preview,
    Installed,
    UpToDate,
}

#[derive(Serialize)]
struct SkillItem {
    status: InstallStatus,
    agents: Vec<&'static str>,
    path: String,
    /// The file exists with different content, which is kept as a backup in the same directory.
    #[serde(rename = "replaces")]
    is_replacement: bool,
}

pub fn run_skill(env: &Env, command: SkillCommand, console: &mut Console) -> CliResult {
    let SkillCommand::Install { agent: requested_agents, apply: is_apply } = command;
    let mut report = CommandReport::new("skill", is_apply);
    for location in skill::find_skill_locations(env, &requested_agents) {
        let path = location.path.to_string_lossy().into_owned();
        match install_or_preview(&location, is_apply) {
            Ok(status) => report.results.push(SkillItem {
                status,
                agents: location.agents.iter().map(|agent| agent.name).collect(),
                path,
                is_replacement: location.is_current == Some(false),
            }),
            Err(error) => report.errors.push(Diagnostic::new(path, error)),
        }
    }
    report.fail_if_empty(
        Error::new(ErrorCode::NoMatch, "no agent that loads skills was found").hint("specify one with --agent"),
    );
    report.print(console, print_locations)
}

fn install_or_preview(location: &SkillLocation, is_apply: bool) -> Result<InstallStatus> {
    if location.is_current == Some(true) {
        return Ok(InstallStatus::UpToDate);
    }
    if !is_apply {
        return Ok(InstallStatus::Preview);
    }
    location.install()?;
    Ok(InstallStatus::Installed)
}

fn print_locations(console: &mut Console, items: &[SkillItem]) -> io::Result<()> {
    let mut rows = Vec::new();
    for item in items {
        rows.push([item.agents.join(", "), get_serde_name(item.status), console.format_path(&item.path)]);
    }
    let columns = [("AGENT", ACCENT), ("STATUS", PLAIN), ("FILE", PLAIN)];
    Table { columns, shrinkable_columns: &[] }.print(console, rows)?;
    if items.iter().any(|item| item.status == InstallStatus::Preview) {
        writeln!(console, "\nAdd --apply to install the skill.")?;
    }
    Ok(())
}
