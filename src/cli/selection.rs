//! The flags that select sessions, which several commands share.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use agent_session_bridge::catalog::Selector;
use agent_session_bridge::{Env, Project};
use clap::builder::NonEmptyStringValueParser;
use jiff::Timestamp;

use super::value_parsers::{SourceAgent, new_source_parser, parse_positive_count, parse_time};

#[derive(clap::Args)]
#[command(next_help_heading = "Source")]
pub struct SelectionArgs {
    /// A session ID or file, a directory to search, a backup, <database>/<id>, or - for standard input
    #[arg(conflicts_with = "source_root")]
    input: Option<PathBuf>,
    #[command(flatten)]
    filter: FilterArgs,
}

/// The selection flags, for a command with other positional arguments.
#[derive(clap::Args)]
#[command(next_help_heading = "Source")]
pub struct FilterArgs {
    /// The source agent; `asb formats` lists them
    #[arg(long, value_name = "AGENT", value_parser = new_source_parser(), hide_possible_values = true)]
    from: Option<SourceAgent>,
    /// The Antigravity IDE's state.vscdb, for a non-default home
    #[arg(long, value_name = "FILE")]
    source_state_db: Option<PathBuf>,
    /// Override the source agent's home or sessions directory
    #[arg(long, value_name = "DIR")]
    source_root: Option<PathBuf>,
    /// Only sessions in this directory or its subdirectories
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// A session ID, a unique prefix of one, or `current` for the calling agent's session; may be repeated
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    session: Vec<String>,
    /// The newest session of the current project
    #[arg(long, conflicts_with = "session")]
    last: bool,
}

/// The flags that select sessions by the time of their last message.
#[derive(clap::Args)]
#[command(next_help_heading = "Source")]
pub struct TimeRangeArgs {
    /// Only sessions with a message since a date (2027-01-02, today, yesterday) or within a span (2h, 7d)
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only sessions whose last message is before a date, or older than a span
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    until: Option<Timestamp>,
}

impl TimeRangeArgs {
    pub fn apply_to(self, selector: Selector) -> Selector {
        Selector { since: self.since, until: self.until, ..selector }
    }
}

/// Requires at least one selection flag, for `convert`, `show` and `inspect`.
pub fn new_required_group() -> clap::ArgGroup {
    clap::ArgGroup::new("selection")
        .args(["input", "from", "source_root", "project", "session", "last"])
        .multiple(true)
        .required(true)
}

impl SelectionArgs {
    pub fn into_selector(self, env: &Env) -> Selector {
        let selector = self.filter.into_selector(env);
        Selector { input: self.input.or(selector.input), ..selector }
    }
}

impl FilterArgs {
    pub fn into_selector(self, env: &Env) -> Selector {
        Selector {
            input: self.source_root,
            from: self.from.and_then(|SourceAgent(agent)| agent),
            external_index: self.source_state_db.map(|path| env.resolve_path(path)),
            project: self.project.map(|directory| Project::new(env, &directory)),
            session: self.session.first().cloned(),
            other_sessions: self.session.into_iter().skip(1).collect(),
            last: self.last,
            ..Selector::default()
        }
    }
}

/// The flags of `list` and `search`.
#[derive(clap::Args)]
pub struct ListFilterArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    time_range: TimeRangeArgs,
    /// Include sub-agent sessions, each after its parent
    #[arg(long)]
    subagents: bool,
    /// The maximum number of sessions
    #[arg(long, short = 'n', value_name = "N", value_parser = parse_positive_count)]
    limit: Option<NonZeroUsize>,
}

impl ListFilterArgs {
    pub fn get_limit(&self) -> usize {
        self.limit.map_or(usize::MAX, NonZeroUsize::get)
    }

    pub fn into_selector(self, env: &Env) -> Selector {
        self.time_range.apply_to(Selector { subagents: self.subagents, ..self.selection.into_selector(env) })
    }
}
