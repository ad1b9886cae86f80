//! The arguments of `asb convert`, and their translation to library options.

use std::path::PathBuf;

use agent_session_bridge::catalog::{self, Selector};
use agent_session_bridge::convert::{DEFAULT_HANDOFF_TOKENS, MoveOptions, Options, Output, UpdateOptions};
use agent_session_bridge::{Agent, Env, Project};

use crate::cli::selection::{self, SelectionArgs, TimeRangeArgs};
use crate::cli::value_parsers::{new_target_parser, parse_mapping, parse_token_count};

const EXAMPLES: &str = "\
Examples:
  asb convert --last --to codex --apply --open
  asb convert --session current --to claude --handoff --update --apply
  asb convert --from codex --to pi --project ~/shop --move --apply
  asb convert /mnt/laptop/.claude --to codex --map-cwd 'C:\\work=~/work' --apply
  asb convert rollout.jsonl --to dialogue --output chat.json --redact --apply";

#[derive(clap::Args)]
#[command(group = selection::new_required_group().args(["since", "until"]), after_help = EXAMPLES)]
pub struct ConvertArgs {
    /// The target agent; `asb formats` lists them
    #[arg(long, value_name = "AGENT", value_parser = new_target_parser(), hide_possible_values = true)]
    to: &'static Agent,
    /// Write the target; the default is a preview
    #[arg(long)]
    apply: bool,
    /// After writing, resume the session in the target's client
    #[arg(long, requires = "apply")]
    open: bool,
    /// Create a new copy even if the same dialogue was copied before
    #[arg(long)]
    again: bool,
    /// Append only the missing turns to the session that the source came from or was copied to, if there is one
    #[arg(long, group = "forceable", conflicts_with_all = ["again", "output", "output_dir"])]
    update: bool,
    /// Remove the source after the target is verified; `asb undo` restores it
    #[arg(long = "move", group = "forceable")]
    is_move: bool,
    /// Delete the original immediately instead of setting it aside
    #[arg(long, requires = "is_move")]
    purge: bool,
    /// Move or update despite a running client; move despite a possible loss; purge an incomplete or expiring copy's original
    #[arg(long, requires = "forceable")]
    force: bool,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    time_range: TimeRangeArgs,

    /// Tell the next agent the state of the work: recent tool calls, plan, todos, changed files and last commands
    #[arg(long, help_heading = "Content")]
    handoff: bool,
    /// The token limit of what --handoff adds [default: 8000]
    #[arg(long, value_name = "N", requires = "handoff", value_parser = parse_token_count, help_heading = "Content")]
    handoff_tokens: Option<usize>,
    /// Add a line for each tool call: the tool, its file or command, and a failure or rejection, never its output
    #[arg(long, help_heading = "Content")]
    tool_notes: bool,
    /// Mask keys and tokens in the text and the title
    #[arg(long, help_heading = "Content")]
    redact: bool,
    /// The token limit of the live context; older turns become history. 0 disables the limit [default: 100k]
    #[arg(long, value_name = "N", value_parser = parse_token_count, help_heading = "Content")]
    max_context: Option<usize>,

    /// The target's working directory [default: the source's]
    #[arg(long, value_name = "DIR", help_heading = "Target")]
    cwd: Option<PathBuf>,
    /// Replace the prefix OLD of each working directory with NEW; may be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_mapping, conflicts_with = "cwd", help_heading = "Target")]
    map_cwd: Vec<(PathBuf, PathBuf)>,
    /// Override the target agent's home directory
    #[arg(long, value_name = "DIR", group = "destination", help_heading = "Target")]
    target_home: Option<PathBuf>,
    /// Write one portable file, which no client lists; - is standard output
    #[arg(long, value_name = "FILE", group = "destination", help_heading = "Target")]
    output: Option<PathBuf>,
    /// Write portable files into this directory
    #[arg(long, value_name = "DIR", group = "destination", help_heading = "Target")]
    output_dir: Option<PathBuf>,
    /// Override the target's configured provider
    #[arg(long, value_name = "ID", help_heading = "Target")]
    provider: Option<String>,
    /// Override the target's configured model
    #[arg(long, value_name = "ID", help_heading = "Target")]
    model: Option<String>,
    /// The WorkBuddy account for the session, if there are several
    #[arg(long, value_name = "ID", help_heading = "Target")]
    workbuddy_user_id: Option<String>,
    /// The Antigravity IDE's state.vscdb, for a non-default home
    #[arg(long, value_name = "FILE", help_heading = "Target")]
    target_state_db: Option<PathBuf>,
}

pub struct ConvertRequest {
    pub selector: Selector,
    pub options: Options,
    pub is_apply: bool,
    pub should_open: bool,
}

impl ConvertArgs {
    pub(super) fn into_request(self, env: &Env) -> ConvertRequest {
        let selector = Selector {
            except: Some(self.to),
            target_home: self.target_home.as_ref().map(|home| env.resolve_path(home)),
            ..self.time_range.apply_to(self.selection.into_selector(env))
        };
        let output = match (self.output, self.output_dir) {
            (Some(file), _) if file.as_os_str() == "-" => Output::Stream,
            (Some(file), _) => Output::File(file),
            (None, Some(directory)) => Output::Directory(directory),
            (None, None) => Output::Store(self.target_home),
        };
        let mut project = selector.project.clone();
        if project.is_none() && selector.last {
            project = Some(catalog::find_current_project(env));
        }
        let options = Options {
            to: self.to,
            output,
            moving: self.is_move.then_some(MoveOptions { purge: self.purge, force: self.force }),
            update: self.update.then_some(UpdateOptions { force: self.force }),
            cwd: self.cwd,
            map_cwd: self.map_cwd.into_iter().map(|(old, new)| (Project::new(env, &old), new)).collect(),
            project,
            provider: self.provider,
            model: self.model,
            account_id: self.workbuddy_user_id,
            external_index: self.target_state_db,
            max_context: self.max_context,
            tool_notes: self.tool_notes,
            handoff_tokens: self.handoff.then_some(self.handoff_tokens.unwrap_or(DEFAULT_HANDOFF_TOKENS)),
            redact: self.redact,
            again: self.again,
        };
        ConvertRequest { selector, options, is_apply: self.apply, should_open: self.open }
    }
}
