//! The command line: parses the arguments, calls the library, and prints text or JSON.

mod browser;
mod client;
mod console;
mod convert;
mod doctor;
mod export;
mod figures;
mod format;
mod formats;
mod history;
mod inspect;
mod list;
mod native;
mod operation_text;
mod progress;
mod prompts;
mod quota;
mod recovery;
mod report;
mod resume;
mod search;
mod selection;
mod show;
mod skill;
mod table;
mod tree;
mod undo;
mod usage;
mod value_parsers;

use std::io::Write;
use std::process::ExitCode;

use agent_session_bridge::Env;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser, Subcommand};

use self::console::{CliResult, Console, OutputMode};

const EXAMPLES: &str = "\
Examples:
  asb resume --to codex                         Continue this project's newest session in Codex
  asb resume rounding error                     Find a session, and start its own client on it
  asb                                           Browse, search and preview every session
  asb convert --from codex --to pi --project .  Preview copying a project's history
  asb search \"rounding error\"                   Find a conversation in any agent
  asb show --last --format html > chat.html     Export a session
  asb backup --output ~/sessions --apply        Back up every agent's sessions

Nothing is written without --apply or a confirmation.
Output is JSON when stdout is not a terminal, except that of `show`, `search` and `completions`.";

/// Transfers a conversation from one coding agent's store to another's.
#[derive(Parser)]
#[command(name = "asb", after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON, even on a terminal
    #[arg(long, global = true, display_order = 900)]
    json: bool,
    /// Print the version
    #[arg(short = 'V', long)]
    version: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Continue a session in its own client, or in another agent
    Resume(resume::ResumeArgs),
    /// Copy or move sessions to another agent
    Convert(Box<convert::ConvertArgs>),
    /// List sessions, newest first
    List(list::ListArgs),
    /// Find sessions by their dialogue, their tool calls or the files that they changed
    Search(search::SearchArgs),
    /// Print one session as text, JSON, Markdown or HTML
    Show(show::ShowArgs),
    /// Write sessions as HTML or Markdown files, with an index
    Export(export::ExportArgs),
    /// Show forks, sub-agents and copies across agents
    Tree(tree::TreeArgs),
    /// Count the records and events of one session
    Inspect(inspect::InspectArgs),
    /// Sum tokens and cost by day, month, agent, project, model or session
    Usage(usage::UsageArgs),
    /// Show the latest recorded usage limit of each agent
    Quota(quota::QuotaArgs),
    /// Store sessions in their native form, with their tool history
    Backup(native::BackupArgs),
    /// Put sessions from a backup or from a copied home into their stores
    Restore(native::RestoreArgs),
    /// Give the sessions of a renamed project its new path
    Relocate(native::RelocateArgs),
    /// Remove sessions from their stores, and set them aside
    Delete(native::DeleteArgs),
    /// List past operations
    History(history::HistoryArgs),
    /// Revert a conversion, a restore, a relocation or a deletion
    Undo(undo::UndoArgs),
    /// Permanently delete the sessions that are set aside
    Purge(undo::PurgeArgs),
    /// Complete or roll back interrupted operations
    Recover,
    /// Check each agent's store, and whether it is ready as a target
    Doctor,
    /// List the agents and the operations that each supports
    Formats,
    /// Manage the skill that lets an agent run asb
    #[command(subcommand)]
    Skill(skill::SkillCommand),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  asb completions bash > ~/.local/share/bash-completion/completions/asb")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Cli {
    fn select_output_mode(&self) -> OutputMode {
        match &self.command {
            _ if self.json => OutputMode::Json,
            Some(Command::Show(args)) if args.is_json() => OutputMode::Json,
            None | Some(Command::Show(_) | Command::Search(_) | Command::Completions { .. }) => OutputMode::Text,
            Some(_) => OutputMode::Auto,
        }
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| add_word_hint(error).exit());
    let mut console = Console::new(cli.select_output_mode());
    let result = dispatch_command(cli, &mut console);
    console.finish(result)
}

/// A surplus argument is most often one of several words that were meant as one query.
fn add_word_hint(mut error: clap::Error) -> clap::Error {
    if error.kind() == ErrorKind::UnknownArgument
        && matches!(error.get(ContextKind::InvalidArg), Some(ContextValue::String(word)) if !word.starts_with('-'))
    {
        let hint = "quote several words as one argument; `asb search --all-words \"WORDS\"` finds them in any order";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![hint.into()]));
    }
    error
}

fn dispatch_command(cli: Cli, console: &mut Console) -> CliResult {
    if cli.version {
        writeln!(console, "{}", env!("CARGO_PKG_VERSION"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let env = &Env::of_process()?;
    console.set_home_directory(env.home());
    match cli.command {
        None if console.is_interactive() => browser::run_browser(env, console),
        None => print_help(console),
        Some(Command::Resume(args)) => resume::run_resume(env, args, cli.json, console),
        Some(Command::Convert(args)) => convert::run_convert(env, *args, console),
        Some(Command::List(args)) => list::run_list(env, args, console),
        Some(Command::Search(args)) => search::run_search(env, args, console),
        Some(Command::Show(args)) => show::run_show(env, args, console),
        Some(Command::Export(args)) => export::run_export(env, args, console),
        Some(Command::Tree(args)) => tree::run_tree(env, args, console),
        Some(Command::Inspect(args)) => inspect::run_inspect(env, args, console),
        Some(Command::Usage(args)) => usage::run_usage(env, args, console),
        Some(Command::Quota(args)) => quota::run_quota(env, args, console),
        Some(Command::Backup(args)) => native::run_backup(env, args, console),
        Some(Command::Restore(args)) => native::run_restore(env, args, console),
        Some(Command::Relocate(args)) => native::run_relocate(env, args, console),
        Some(Command::Delete(args)) => native::run_delete(env, args, console),
        Some(Command::History(args)) => history::run_history(env, &args, console),
        Some(Command::Undo(args)) => undo::run_undo(env, &args, console),
        Some(Command::Purge(args)) => undo::run_purge(env, &args, console),
        Some(Command::Recover) => recovery::run_recover(env, console),
        Some(Command::Doctor) => doctor::run_doctor(env, console),
        Some(Command::Formats) => formats::run_formats(console),
        Some(Command::Skill(command)) => skill::run_skill(env, command, console),
        Some(Command::Completions { shell }) => print_completions(shell, console),
    }
}

fn print_help(console: &mut Console) -> CliResult {
    write!(console, "{}", Cli::command().render_help())?;
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: clap_complete::Shell, console: &mut Console) -> CliResult {
    // The generator panics on a failed write, so it writes to a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "asb", &mut script);
    console.write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
