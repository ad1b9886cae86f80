//! `asb inspect`.

use std::process::ExitCode;

use agent_session_bridge::{Env, ReadOptions, catalog};

use super::console::{CliResult, Console};
use super::format::get_serde_name;
use super::selection::{self, SelectionArgs};
use super::table;

const EXAMPLES: &str = "Examples:\n  asb inspect rollout.jsonl\n  asb inspect --session 01a2d694";

#[derive(clap::Args)]
#[command(group = selection::new_required_group(), after_help = EXAMPLES)]
pub struct InspectArgs {
    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn run_inspect(env: &Env, args: InspectArgs, console: &mut Console) -> CliResult {
    let session = catalog::find_one(env, &args.selection.into_selector(env))?;
    let info = session.describe(&session.read(ReadOptions::default())?);
    if console.is_json {
        console.print_json(&info)?;
        return Ok(ExitCode::SUCCESS);
    }
    let event_counts: Vec<String> =
        info.events.iter().map(|(kind, count)| format!("{} {count}", get_serde_name(kind))).collect();
    let fields = [
        ("Format", session.agent.label.to_owned()),
        ("Path", console.format_path(&info.path)),
        ("ID", info.session_id),
        ("Directory", info.cwd.map_or_default(|cwd| console.format_path(cwd))),
        ("Records", info.records.to_string()),
        ("Events", event_counts.join(", ")),
    ];
    table::print_fields(console, &fields)?;
    Ok(ExitCode::SUCCESS)
}
