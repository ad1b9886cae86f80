//! `asb resume`.

mod switch;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use agent_session_bridge::catalog::Selector;
use agent_session_bridge::convert::UpdateOptions;
use agent_session_bridge::resume::{self, Candidate};
use agent_session_bridge::{Agent, Env, Error, ErrorCode, Project, Result, Session};
use serde::Serialize;

pub use self::switch::AgentSwitch;
use super::client::{self, ClientCommand};
use super::console::{CliResult, Console, DIM};
use super::format::format_age;
use super::list::UNTITLED;
use super::prompts;
use super::report::CommandReport;
use super::table::truncate_to_width;
use super::value_parsers::{SourceAgent, new_source_parser, new_target_parser};

const MAX_TITLE_WIDTH: usize = 60;
/// The number of sessions that an `ambiguous` error names.
const MAX_LISTED_MATCHES: usize = 5;

const EXAMPLES: &str = "\
Examples:
  asb resume                    Start this project's newest session in its own client
  asb resume --to codex         Continue it in Codex, with the state of the work
  asb resume --to claude        Return later: the original session gets the new turns
  asb resume rounding error     Find the session by words of its title or dialogue

With another agent in --to, this is `asb convert --handoff --update --open`. --json starts no client.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ResumeArgs {
    /// A session ID or a prefix of one, or words of the title or dialogue [default: this project's newest session]
    query: Vec<String>,
    /// The agent to continue in [default: the session's own]
    #[arg(long, value_name = "AGENT", value_parser = new_target_parser(), hide_possible_values = true)]
    to: Option<&'static Agent>,
    /// Write the target without asking
    #[arg(long)]
    apply: bool,
    /// Create a new copy instead of updating a linked session
    #[arg(long, requires = "to")]
    again: bool,
    /// Update a linked session although its client is running in its directory
    #[arg(long, requires = "to", conflicts_with = "again")]
    force: bool,
    /// The working directory of the copy [default: the source's]
    #[arg(long, value_name = "DIR", requires = "to")]
    cwd: Option<PathBuf>,

    /// Only the sessions of this agent
    #[arg(long, value_name = "AGENT", value_parser = new_source_parser(), hide_possible_values = true, help_heading = "Source")]
    from: Option<SourceAgent>,
    /// Only sessions in this directory or its subdirectories
    #[arg(long, value_name = "DIR", help_heading = "Source")]
    project: Option<PathBuf>,
    /// Override the source agent's home or sessions directory
    #[arg(long, value_name = "DIR", help_heading = "Source")]
    source_root: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct ResumeMode {
    /// Write without a confirmation.
    pub is_apply: bool,
    /// If false, the command is only reported.
    pub should_start_client: bool,
}

/// A session that its own client resumes, in JSON output.
#[derive(Serialize)]
struct ResumeItem<'a> {
    status: &'static str,
    format: &'static str,
    path: String,
    session_id: &'a str,
    #[serde(flatten)]
    client_command: ClientCommand,
}

pub fn run_resume(env: &Env, args: ResumeArgs, has_json_flag: bool, console: &mut Console) -> CliResult {
    if let Some(agent) = args.to
        && agent.get_homes(env).is_empty()
    {
        let error = Error::new(ErrorCode::BadOption, format!("`{}` has no client", agent.name));
        return Err(error.hint("give an agent in --to, or write a file with `asb convert --output FILE`").into());
    }
    let selector = Selector {
        input: args.source_root,
        from: args.from.and_then(|SourceAgent(agent)| agent),
        project: args.project.map(|directory| Project::new(env, &directory)),
        ..Selector::default()
    };
    let matches = resume::find_matches(env, &selector, &args.query.join(" "))?;
    let selected = match matches.as_slice() {
        [candidate] => Some(candidate),
        _ if console.is_interactive() => prompts::prompt_for_session(console, &matches)?,
        _ => return Err(new_ambiguous_error(&matches).into()),
    };
    let Some(candidate) = selected else { return Ok(ExitCode::SUCCESS) };
    let session = &candidate.session;
    let mode = ResumeMode { is_apply: args.apply, should_start_client: !has_json_flag };
    let agent = args.to.unwrap_or(session.agent);
    // --again and --cwd describe a copy, even in the session's own agent.
    if agent == session.agent && !args.again && args.cwd.is_none() {
        return resume_in_place(env, candidate, mode, console);
    }
    let mut switch = AgentSwitch::new(session, agent, mode);
    switch.options.cwd = args.cwd;
    switch.options.update = Some(UpdateOptions { force: args.force });
    if args.again {
        switch.select_new_copy();
    }
    switch.run(env, console)
}

fn new_ambiguous_error(matches: &[Candidate]) -> Error {
    let mut names = Vec::new();
    for Candidate { session, .. } in matches.iter().take(MAX_LISTED_MATCHES) {
        names.push(format!("{} {}", session.agent.name, session.id));
    }
    let cause = format!("{} sessions match, among them {}", matches.len(), names.join(", "));
    Error::new(ErrorCode::Ambiguous, cause).hint("give one of these IDs or more words, or add --from or --project")
}

/// Starts the session's own client. asb writes nothing.
pub fn resume_in_place(env: &Env, candidate: &Candidate, mode: ResumeMode, console: &mut Console) -> CliResult {
    let session = &candidate.session;
    let client_command = build_client_command(env, session)?;
    if !mode.should_start_client {
        let mut report = CommandReport::new("resume", false);
        report.results.push(ResumeItem {
            status: "found",
            format: session.agent.name,
            path: session.display_path(),
            session_id: &session.id,
            client_command,
        });
        return report.print(console, |_, _| Ok(()));
    }
    client_command.check_installed("or continue in another agent with --to AGENT")?;
    if let Some((agent, id)) = &candidate.successor {
        console.print_warning(&format!("the newer copy {agent} {id} supersedes this session"));
    }
    let title = truncate_to_width(session.title.as_deref().unwrap_or(UNTITLED), MAX_TITLE_WIDTH);
    console.print_diagnostic(
        DIM,
        "resuming",
        &format!("{title}  {}  {}", session.agent.label, format_age(session.updated)),
    );
    client_command.start_client(console)
}

fn build_client_command(env: &Env, session: &Session) -> Result<ClientCommand> {
    let arguments = session.get_resume_command();
    if arguments.is_empty() {
        let cause = match session.home {
            Some(_) => format!("asb has no command that opens a session in {}", session.agent.label),
            None => format!("this file is not in a store of {}", session.agent.label),
        };
        let hint = "continue it in another agent with --to AGENT; `asb formats` lists the targets";
        return Err(Error::at(ErrorCode::Unsupported, session.display_path(), cause).hint(hint));
    }
    let cwd = session.cwd.clone().unwrap_or_else(|| env.cwd().to_string_lossy().into_owned());
    if !Path::new(&cwd).is_dir() {
        let id = client::quote_argument(&session.id);
        let to = if session.agent.is_target() { session.agent.name } else { "AGENT" };
        let hint = format!("{}; or continue in a copy: asb resume {id} --to {to} --cwd DIR", suggest_relocation(&cwd));
        return Err(Error::at(ErrorCode::BadCwd, cwd, "the session's working directory does not exist").hint(hint));
    }
    let variables = session.home.as_ref().map_or_default(|home| session.agent.get_resume_env(home));
    Ok(ClientCommand { cwd, arguments, variables: variables.into_iter().collect() })
}

/// The hint for a session whose working directory `cwd` does not exist.
fn suggest_relocation(cwd: &str) -> String {
    format!("if the project was renamed, run `asb relocate {} NEW_DIR`", client::quote_argument(cwd))
}
