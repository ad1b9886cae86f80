//! `asb doctor`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use agent_session_bridge::Env;
use agent_session_bridge::doctor::{self, AgentStatus};
use agent_session_bridge::manifest::UnknownType;
use serde::Serialize;

use super::console::{ACCENT, CliResult, Console, DIM, PLAIN, WARNING};
use super::report::{CommandReport, Diagnostic};
use super::table::Table;

/// The limit for each agent in text output.
const MAX_PRINTED_LIST_ERRORS: usize = 3;

#[derive(Serialize)]
struct AgentItem {
    format: &'static str,
    home: String,
    #[serde(rename = "found")]
    is_home_present: bool,
    #[serde(rename = "sessions")]
    session_count: usize,
    #[serde(rename = "schema_known")]
    is_schema_supported: bool,
    /// `None` for a read-only agent.
    #[serde(rename = "ready")]
    is_ready: Option<bool>,
    #[serde(rename = "obstacle", skip_serializing_if = "Option::is_none")]
    target_error: Option<Diagnostic>,
    #[serde(rename = "problems")]
    list_errors: Vec<Diagnostic>,
    #[serde(skip)]
    tested_version: &'static str,
    unknown_types: BTreeMap<String, UnknownType>,
}

impl From<AgentStatus> for AgentItem {
    fn from(status: AgentStatus) -> Self {
        Self {
            format: status.agent.name,
            home: status.home.to_string_lossy().into_owned(),
            is_home_present: status.is_home_present,
            session_count: status.session_count,
            is_schema_supported: status.is_schema_supported(),
            is_ready: status.readiness.as_ref().map(Result::is_ok),
            target_error: status.readiness.and_then(Result::err).map(Diagnostic::from),
            list_errors: status.errors.into_iter().map(Diagnostic::from).collect(),
            tested_version: status.agent.version,
            unknown_types: status.unknown_types,
        }
    }
}

pub fn run_doctor(env: &Env, console: &mut Console) -> CliResult {
    let mut report = CommandReport::new("doctor", false);
    report.results.extend(doctor::check_all(env).into_iter().map(AgentItem::from));
    report.print(console, print_agents)
}

fn print_agents(console: &mut Console, items: &[AgentItem]) -> io::Result<()> {
    let (table_items, absent_sources): (Vec<_>, Vec<_>) =
        items.iter().partition(|item| item.is_home_present || item.is_ready.is_some());
    let rows = table_items.iter().map(|item| format_row(console, item)).collect();
    let columns = [("AGENT", ACCENT), ("HOME", DIM), ("SESSIONS", PLAIN), ("SCHEMA", PLAIN), ("AS A TARGET", PLAIN)];
    Table { columns, shrinkable_columns: &[1] }.print(console, rows)?;
    if !absent_sources.is_empty() {
        let names: Vec<&str> = absent_sources.iter().map(|item| item.format).collect();
        writeln!(console, "\nRead-only agents that were not found: {}", names.join(", "))?;
    }
    for item in table_items {
        for error in item.target_error.iter().chain(item.list_errors.iter().take(MAX_PRINTED_LIST_ERRORS)) {
            let cause = if item.is_home_present { format!("{}; ", error.message) } else { String::new() };
            console.print_diagnostic(WARNING, item.format, &format!("{cause}{}", error.hint));
        }
    }
    print_unknown_types(console, items)
}

/// Prints a block without paths, IDs or values, which can be pasted into a public bug report.
fn print_unknown_types(console: &mut Console, items: &[AgentItem]) -> io::Result<()> {
    if items.iter().all(|item| item.unknown_types.is_empty()) {
        return Ok(());
    }
    let session_count = doctor::INSPECTED_SESSION_COUNT;
    writeln!(console, "\nUnknown record types in the {session_count} newest sessions of each agent.")?;
    writeln!(console, "Paste this into a bug report, with the client's version; it has no content of a session.\n")?;
    writeln!(console, "asb {} on {}", env!("CARGO_PKG_VERSION"), std::env::consts::OS)?;
    for item in items {
        for (name, unknown_type) in &item.unknown_types {
            let (agent, version, count) = (item.format, item.tested_version, unknown_type.count);
            let effect = if unknown_type.blocks_move { "has text, blocks a move" } else { "no text" };
            writeln!(console, "{agent} (tested with {version}): `{name}` x {count}, {effect}")?;
            for key_path in &unknown_type.key_paths {
                writeln!(console, "    {key_path}")?;
            }
        }
    }
    Ok(())
}

fn format_row(console: &Console, item: &AgentItem) -> [String; 5] {
    let session_count = if item.is_home_present { item.session_count.to_string() } else { "not found".into() };
    let schema = if !item.is_home_present {
        ""
    } else if item.is_schema_supported {
        "supported"
    } else {
        "unsupported"
    };
    let readiness = match item.is_ready {
        None => "read-only",
        Some(true) => "ready",
        Some(false) => "not ready",
    };
    [item.format.into(), console.format_path(&item.home), session_count, schema.into(), readiness.into()]
}
