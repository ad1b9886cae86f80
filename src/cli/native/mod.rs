//! `asb backup`, `asb restore`, `asb relocate` and `asb delete`.

mod report;

use std::path::PathBuf;

use agent_session_bridge::catalog::{self, Selector};
use agent_session_bridge::native::{self, RelocateOptions, RestoreOptions};
use agent_session_bridge::{Env, Error, ErrorCode, Project, backup};

use self::report::NativeCommand;
use super::console::{CliResult, Console};
use super::recovery;
use super::selection::{FilterArgs, SelectionArgs, TimeRangeArgs};
use super::value_parsers::parse_mapping;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  asb backup --output ~/sessions --apply\n  asb backup --from claude --project . --output /mnt/usb/shop --apply\n  asb search \"rounding error\" ~/sessions"
)]
pub struct BackupArgs {
    /// The backup's directory: a new or empty one, or an earlier backup to add to
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,
    /// Write the backup; the default is a preview
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    time_range: TimeRangeArgs,
}

#[derive(clap::Args)]
#[command(
    mut_arg("source_root", |arg| arg.hide(true)),
    after_help = "Examples:\n  asb restore ~/sessions --apply\n  asb restore /mnt/laptop/.claude --map-cwd 'C:\\work=~/work' --apply"
)]
pub struct RestoreArgs {
    /// A backup, one archive in it, or a copy of an agent's home
    #[arg(conflicts_with = "source_root")]
    input: PathBuf,
    /// Replace the prefix OLD of each working directory with NEW; may be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_mapping)]
    map_cwd: Vec<(PathBuf, PathBuf)>,
    /// Override the agent's home directory
    #[arg(long, value_name = "DIR")]
    target_home: Option<PathBuf>,
    /// The Antigravity IDE's state.vscdb, for a non-default home
    #[arg(long, value_name = "FILE")]
    target_state_db: Option<PathBuf>,
    /// Update a session even if its client is running in its directory
    #[arg(long)]
    force: bool,
    /// Restore the sessions; the default is a preview
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    time_range: TimeRangeArgs,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mv ~/shop ~/work/shop\n  asb relocate ~/shop ~/work/shop --apply")]
pub struct RelocateArgs {
    /// The project's old directory
    old: PathBuf,
    /// Its new directory, which must exist: asb does not move the project's own files
    new: PathBuf,
    /// Relocate a session even if its client is running in its directory
    #[arg(long)]
    force: bool,
    /// Relocate the sessions; the default is a preview
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    time_range: TimeRangeArgs,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  asb delete --session 0199a2c4 --apply\n  asb delete --from codex --project ~/shop --until 90d\n\n\
    `asb undo` restores the sessions, and `asb purge` deletes them permanently."
)]
pub struct DeleteArgs {
    /// Delete a session even if its client is running in its directory
    #[arg(long)]
    force: bool,
    /// Delete the sessions; the default is a preview
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    time_range: TimeRangeArgs,
}

/// A sub-agent can be a unit of its own, and a hidden session must not be lost either.
fn include_all(selector: Selector) -> Selector {
    Selector { subagents: !selector.last && selector.session.is_none(), hidden: true, titles: true, ..selector }
}

pub fn run_backup(env: &Env, args: BackupArgs, console: &mut Console) -> CliResult {
    let selector = include_all(args.time_range.apply_to(args.selection.into_selector(env)));
    let command = NativeCommand::new("backup", args.apply, catalog::find(env, &selector)?);
    command
        .run(console, |sessions, on_session| backup::write_backup(env, sessions, &args.output, args.apply, on_session))
}

pub fn run_restore(env: &Env, args: RestoreArgs, console: &mut Console) -> CliResult {
    let input_path = env.resolve_path(&args.input);
    let selector = Selector { input: Some(args.input), ..args.filter.into_selector(env) };
    let selector = include_all(args.time_range.apply_to(selector));
    let options = RestoreOptions {
        map_cwd: args.map_cwd.into_iter().map(|(old, new)| (Project::new(env, &old), new)).collect(),
        target_home: args.target_home,
        external_index: args.target_state_db.map(|path| env.resolve_path(path)),
        force: args.force,
    };
    let mut transaction = recovery::begin_unless_preview(env, args.apply, console)?;
    let hint = "give the output of `asb backup` or a copy of an agent's home, or use fewer selectors";
    NativeCommand::new("restore", args.apply, catalog::find(env, &selector)?).with_no_match_hint(&input_path, hint).run(
        console,
        move |sessions, on_session| {
            native::restore_sessions(env, &sessions, &options, transaction.as_mut(), on_session)
        },
    )
}

pub fn run_relocate(env: &Env, args: RelocateArgs, console: &mut Console) -> CliResult {
    let old_project = Project::new(env, &args.old);
    let mut selector = include_all(args.time_range.apply_to(args.filter.into_selector(env)));
    selector.project.get_or_insert_with(|| old_project.clone());
    let options = RelocateOptions { old_project, new_directory: args.new, force: args.force };
    // Recovery can restore a session, so it precedes the listing.
    let mut transaction = recovery::begin_unless_preview(env, args.apply, console)?;
    let hint = "give the old directory first, as `asb list` shows it, or use fewer selectors";
    NativeCommand::new("relocate", args.apply, catalog::find(env, &selector)?)
        .with_no_match_hint(&env.resolve_path(&args.old), hint)
        .run(console, move |sessions, on_session| {
            native::relocate_sessions(env, &sessions, &options, transaction.as_mut(), on_session)
        })
}

pub fn run_delete(env: &Env, args: DeleteArgs, console: &mut Console) -> CliResult {
    let selector = Selector { titles: true, ..args.time_range.apply_to(args.selection.into_selector(env)) };
    let has_selector = selector.session.is_some() || selector.last || selector.project.is_some();
    let has_time_range = selector.since.is_some() || selector.until.is_some();
    // `--source-root`, like `--from`, names an entire store.
    if !has_selector && !has_time_range && selector.input.as_ref().is_none_or(|input| env.resolve_path(input).is_dir())
    {
        let error = Error::new(ErrorCode::BadOption, "`asb delete` needs a selector beyond an agent or its directory");
        return Err(error
            .hint("add --session ID, --project DIR, --last or --until WHEN, or give a session's path")
            .into());
    }
    let mut transaction = recovery::begin_unless_preview(env, args.apply, console)?;
    NativeCommand::new("delete", args.apply, catalog::find(env, &selector)?).run(
        console,
        move |sessions, on_session| {
            Ok(native::delete_sessions(env, sessions, args.force, transaction.as_mut(), on_session))
        },
    )
}
