//! `asb show`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use agent_session_bridge::dialogue::Role;
use agent_session_bridge::export::{self, ToolView, Transcript, TranscriptOptions};
use agent_session_bridge::manifest::WarningCode;
use agent_session_bridge::{Env, catalog};

use super::console::{BOLD, CliResult, Console, escape_json_for_stdout};
use super::selection::{self, SelectionArgs};
use super::value_parsers::{new_role_parser, parse_positive_count};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DocumentFormat {
    Text,
    Json,
    #[value(name = "md", alias = "markdown")]
    Markdown,
    Html,
}

#[derive(clap::Args)]
#[command(group = selection::new_required_group())]
#[command(
    after_help = "Examples:\n  asb show --last --role user\n  asb show --last --from claude --handoff --tail 10\n  asb show --session 01a2d694 --format html --tools --redact > chat.html"
)]
pub struct ShowArgs {
    /// The output format; `json` is the `dialogue` format
    #[arg(long = "format", id = "output_format", value_name = "FORMAT", value_enum, default_value = "text")]
    format: DocumentFormat,
    /// Only messages with these roles
    #[arg(long, value_delimiter = ',', value_parser = new_role_parser())]
    role: Vec<Role>,
    /// Mask keys and tokens
    #[arg(long)]
    redact: bool,
    /// Add each tool call with its outcome, output and diff
    #[arg(long, conflicts_with_all = ["tool_notes", "handoff"])]
    tools: bool,
    /// Add a line for each tool call: the tool and its file or command, never its output
    #[arg(long)]
    tool_notes: bool,
    /// Add the recent tool calls, and end with the state of the work: plan, todos, changed files and last commands
    #[arg(long)]
    handoff: bool,
    /// Only the last N messages
    #[arg(long, value_name = "N", value_parser = parse_positive_count)]
    tail: Option<NonZeroUsize>,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl ShowArgs {
    pub fn is_json(&self) -> bool {
        self.format == DocumentFormat::Json
    }
}

pub fn run_show(env: &Env, args: ShowArgs, console: &mut Console) -> CliResult {
    let session = catalog::find_one(env, &args.selection.into_selector(env))?;
    let tool_view = if args.tools {
        ToolView::Full
    } else if args.handoff {
        ToolView::Handoff { has_all_tool_notes: args.tool_notes }
    } else if args.tool_notes {
        ToolView::Notes
    } else {
        ToolView::Hidden
    };
    let options = TranscriptOptions { tool_view, is_redacted: args.redact, roles: args.role, tail_length: args.tail };
    let transcript = Transcript::read(&session, &options)?;
    let document = match args.format {
        DocumentFormat::Markdown => export::render_markdown(&transcript).into_bytes(),
        DocumentFormat::Html => export::render_html(&transcript).into_bytes(),
        _ if console.is_json => escape_json_for_stdout(export::render_json(&transcript)?),
        _ => export::render_text(&transcript, |heading| console.style_text(BOLD, heading)).into_bytes(),
    };
    console.write_all(&document)?;
    for warning in transcript.warnings.iter().filter(|warning| warning.code != WarningCode::AbandonedBranches) {
        console.print_warning(&warning.message);
    }
    Ok(ExitCode::SUCCESS)
}
