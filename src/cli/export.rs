//! `asb export`.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use agent_session_bridge::catalog::{self, Selector};
use agent_session_bridge::export::{self, ExportFormat, ExportOptions, ExportReport, ExportedFile};
use agent_session_bridge::{Env, Error, ErrorCode};
use serde::Serialize;

use super::console::{ACCENT, CliResult, Console, DIM, PLAIN};
use super::format::format_count;
use super::list::UNTITLED;
use super::progress::start_progress_bar;
use super::report::{CommandReport, Diagnostic};
use super::selection::ListFilterArgs;
use super::table::Table;
use super::value_parsers::parse_positive_count;

/// The limit for text output. JSON output has every session.
const MAX_PRINTED_SESSIONS: usize = 30;

#[derive(Clone, Copy, clap::ValueEnum)]
enum FileFormat {
    Html,
    #[value(name = "md", alias = "markdown")]
    Markdown,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  asb export --project . --output-dir sessions --tools --apply\n  asb export --from codex --since 7d --output-dir notes --format md --redact --apply"
)]
pub struct ExportArgs {
    /// The directory for the files and the index; an earlier export in it is updated
    #[arg(long = "output-dir", short, value_name = "DIR")]
    output_directory: PathBuf,
    /// The format of the files
    #[arg(long = "format", id = "output_format", value_name = "FORMAT", value_enum, default_value = "html")]
    format: FileFormat,
    /// Add each tool call with its outcome, output and diff
    #[arg(long)]
    tools: bool,
    /// Mask keys and tokens
    #[arg(long)]
    redact: bool,
    /// Only the last N messages of each session
    #[arg(long, value_name = "N", value_parser = parse_positive_count)]
    tail: Option<NonZeroUsize>,
    /// Write the files; the default is a preview
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    filter: ListFilterArgs,
}

/// A session in JSON output.
#[derive(Serialize)]
struct ExportItem {
    /// `preview` or `exported`.
    status: &'static str,
    format: &'static str,
    session_id: String,
    source: String,
    target: String,
    index: String,
    #[serde(skip)]
    title: Option<String>,
}

pub fn run_export(env: &Env, args: ExportArgs, console: &mut Console) -> CliResult {
    let limit = args.filter.get_limit();
    let mut selected = catalog::find(env, &Selector { titles: !console.is_json, ..args.filter.into_selector(env) })?;
    selected.sessions.truncate(limit);
    let format = match args.format {
        FileFormat::Html => ExportFormat::Html,
        FileFormat::Markdown => ExportFormat::Markdown,
    };
    let options = ExportOptions {
        includes_tools: args.tools,
        is_redacted: args.redact,
        tail_length: args.tail,
        ..ExportOptions::new(env.resolve_path(args.output_directory), format)
    };
    let progress_bar = start_progress_bar(console, selected.sessions.len());
    let result = export::write_sessions(&selected.sessions, &options, args.apply, &|| progress_bar.inc(1));
    progress_bar.finish_and_clear();
    let ExportReport { index_path, outcomes } = result?;

    let mut report = CommandReport::new("export", args.apply);
    report.warnings.extend(selected.errors.into_iter().map(Diagnostic::from));
    for (session, result) in outcomes {
        if let Ok(ExportedFile { possible_loss: Some(cause), .. }) = &result {
            let error = Error::at(ErrorCode::PossibleLoss, session.display_path(), cause).hint("run `asb doctor`");
            report.warnings.push(Diagnostic::new(session.display_path(), error));
        }
        match result {
            Ok(ExportedFile { path, .. }) => report.results.push(ExportItem {
                status: if args.apply { "exported" } else { "preview" },
                format: session.agent.name,
                source: session.display_path(),
                session_id: session.id,
                target: path.to_string_lossy().into_owned(),
                index: index_path.to_string_lossy().into_owned(),
                title: session.title,
            }),
            Err(error) => report.errors.push(Diagnostic::new(session.display_path(), error)),
        }
    }
    report.fail_if_empty(catalog::new_no_match_error());
    report.print(console, |console, items| print_items(console, items, &index_path, args.apply))
}

fn print_items(console: &mut Console, items: &[ExportItem], index_path: &Path, is_apply: bool) -> io::Result<()> {
    let mut rows = Vec::new();
    for item in items.iter().take(MAX_PRINTED_SESSIONS) {
        let file_name = Path::new(&item.target).file_name().unwrap_or_default().to_string_lossy();
        rows.push([item.format.into(), item.title.as_deref().unwrap_or(UNTITLED).into(), file_name.into_owned()]);
    }
    let columns = [("AGENT", ACCENT), ("TITLE", PLAIN), ("FILE", DIM)];
    Table { columns, shrinkable_columns: &[1, 2] }.print(console, rows)?;
    if items.len() > MAX_PRINTED_SESSIONS {
        writeln!(console, "and {} more; --json lists them all", items.len() - MAX_PRINTED_SESSIONS)?;
    }
    let count = format_count(items.len(), "session");
    let index_path = console.format_path(index_path);
    if is_apply {
        writeln!(console, "\nExported {count}. Index: {index_path}")
    } else {
        writeln!(console, "\n{count} to export, with the index {index_path}. Add --apply to write the files.")
    }
}
