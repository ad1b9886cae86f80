//! `asb convert`.

mod args;
mod execution;
mod report;
mod text;

use std::process::ExitCode;

use agent_session_bridge::catalog::{self, Selector};
use agent_session_bridge::convert::{self, Options, Output};
use agent_session_bridge::manifest::WarningCode;
use agent_session_bridge::{Env, Error, ErrorCode};

pub use self::args::ConvertArgs;
use self::args::ConvertRequest;
pub use self::execution::{ConversionResults, convert_sessions};
use super::client::ClientCommand;
use super::console::{CliResult, Console};
use super::recovery;

pub fn run_convert(env: &Env, args: ConvertArgs, console: &mut Console) -> CliResult {
    let ConvertRequest { selector, options, is_apply, should_open } = args.into_request(env);
    if options.output == Output::Stream {
        return print_converted_session(env, &selector, &options, console);
    }
    // Recovery can restore a session, so it precedes the listing.
    let transaction = recovery::begin_unless_preview(env, is_apply, console)?;
    let selected = catalog::find(env, &selector)?;
    if should_open && selected.sessions.len() > 1 {
        let cause = format!("--open requires one session, but {} match", selected.sessions.len());
        return Err(Error::new(ErrorCode::BadOption, cause).hint("select one with --session or --last").into());
    }
    let (exit_code, conversions) =
        convert_sessions(env, selected, &options, transaction, console)?.print_report("convert", &options, console)?;
    if let Some(conversion) = conversions.first() {
        if should_open {
            return ClientCommand::from(conversion).start_client(console);
        }
        if !is_apply && !console.is_json {
            text::print_apply_hint(console, &conversions)?;
        }
    }
    Ok(exit_code)
}

/// Prints the converted session instead of a report. No file changes, so `--apply` is not required.
fn print_converted_session(env: &Env, selector: &Selector, options: &Options, console: &mut Console) -> CliResult {
    console.is_json = false;
    let file = convert::render_session(env, &catalog::find_one(env, selector)?, options)?;
    file.write_to(console)?;
    for warning in file.warnings.iter().filter(|warning| warning.code != WarningCode::DroppedEventKind) {
        console.print_warning(&warning.message);
    }
    Ok(ExitCode::SUCCESS)
}
