//! `asb search`.

use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;

use agent_session_bridge::catalog::Selector;
use agent_session_bridge::cut::{Journal, SessionLinks};
use agent_session_bridge::dialogue::Role;
use agent_session_bridge::search::{MatchSource, MessageMatch, Needle, QueryMode, SearchOptions, SessionHit};
use agent_session_bridge::{Env, catalog};
use agent_session_bridge::{Error, ErrorCode};
use anstyle::{AnsiColor, Style};
use serde::Serialize;

use super::client::quote_argument;
use super::console::{ACCENT, BOLD, CliResult, Console, DIM, PLAIN};
use super::format::format_age;
use super::list::{SessionItem, UNTITLED};
use super::report::{CommandReport, Diagnostic};
use super::selection::ListFilterArgs;
use super::table::{MAX_CELL_WIDTH, truncate_to_width};
use super::value_parsers::new_role_parser;

/// The limit for each session in text output.
const MAX_PRINTED_MATCHES: usize = 3;
const MAX_TITLE_WIDTH: usize = 80;
/// The minimum number of sessions that are searched in parallel before `--limit` is checked.
const MIN_BATCH_SIZE: usize = 256;
const MATCH_STYLE: Style = AnsiColor::Red.on_default().bold();

const EXAMPLES: &str = "\
Examples:
  asb search \"rounding error\"                     A phrase, also across a line break
  asb search --all-words \"deadlock postgres\"      Each word, anywhere in the session
  asb search test_cart --tools --project .        Also in commands, diffs and output
  asb search --regex 'E\\d{4}' --role user
  asb search --file src/cart.py --since 7d        The sessions that changed a file";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct SearchArgs {
    /// The text to find, case-insensitively
    #[arg(required_unless_present = "file")]
    text: Option<String>,
    /// Find sessions that have each word of the text, in any order and in any message
    #[arg(long, short = 'w')]
    all_words: bool,
    /// Read the text as a regular expression
    #[arg(long, short = 'e', conflicts_with = "all_words")]
    regex: bool,
    /// Only messages with these roles
    #[arg(long, value_delimiter = ',', value_parser = new_role_parser())]
    role: Vec<Role>,
    /// Also search tool calls, with their arguments, diffs and output
    #[arg(long)]
    tools: bool,
    /// Only sessions that changed this file. A relative path matches in any project, unless it starts with ./
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    #[command(flatten)]
    filter: ListFilterArgs,
}

#[derive(Serialize)]
struct SearchItem {
    #[serde(flatten)]
    session: SessionItem,
    matches: Vec<MatchItem>,
}

impl SearchItem {
    fn new(mut hit: SessionHit, links: &SessionLinks) -> Self {
        hit.session.title = hit.session.title.or(hit.stored_title);
        Self {
            session: SessionItem::new(hit.session, Some(hit.info), links),
            matches: hit.matches.into_iter().map(MatchItem::from).collect(),
        }
    }
}

#[derive(Serialize)]
struct MatchItem {
    index: usize,
    role: &'static str,
    excerpt: String,
    /// The matching bytes of `excerpt`.
    #[serde(skip)]
    range: Range<usize>,
}

impl From<MessageMatch> for MatchItem {
    fn from(MessageMatch { index, source, excerpt, range }: MessageMatch) -> Self {
        let role = match source {
            MatchSource::Message(role) => role.name(),
            MatchSource::Tool => "tool",
            MatchSource::File => "file",
        };
        Self { index, role, excerpt, range }
    }
}

pub fn run_search(env: &Env, args: SearchArgs, console: &mut Console) -> CliResult {
    let mode = match (args.all_words, args.regex) {
        (true, _) => QueryMode::AllWords,
        (_, true) => QueryMode::Regex,
        _ => QueryMode::Phrase,
    };
    let options = SearchOptions { mode, roles: args.role, includes_tools: args.tools, changed_file: args.file };
    let needle = Needle::with_options(env, args.text.as_deref(), &options)?;
    let limit = args.filter.get_limit();
    let selector = args.filter.into_selector(env);
    let (selected, journal) = rayon::join(|| catalog::find(env, &selector), || Journal::open(env));
    let selected = selected.map_err(|error| add_quoting_hint(error, args.text.as_deref(), &selector))?;
    let journal = journal.and_then(|journal| journal.with_related(&selected.sessions)).ok();
    let links = journal.as_ref().map_or_default(SessionLinks::new);
    let mut report = CommandReport::new("search", false);
    report.warnings.extend(selected.errors.into_iter().map(Diagnostic::from));
    let mut hits = Vec::new();
    // Once the limit is reached, the older sessions are not read.
    for batch in selected.sessions.chunks(limit.max(MIN_BATCH_SIZE)) {
        for result in needle.search(batch) {
            match result {
                Ok(hit) => hits.push(hit),
                Err(error) => report.warnings.push(error.into()),
            }
        }
        if hits.len() >= limit {
            break;
        }
    }
    hits.truncate(limit);
    catalog::add_titles(&mut Vec::from_iter(hits.iter_mut().map(|hit| &mut hit.session)));
    report.results.extend(hits.into_iter().map(|hit| SearchItem::new(hit, &links)));
    report.fail_if_empty(catalog::new_no_match_error().hint(suggest_wider_search(args.text.as_deref(), &options)));
    report.print(console, print_results)
}

/// The second of two unquoted words is read as the input.
fn add_quoting_hint(error: Error, text: Option<&str>, selector: &Selector) -> Error {
    match (text, &selector.input) {
        (Some(text), Some(input)) if error.code == ErrorCode::NotFound && error.path.is_none() => {
            let words = quote_argument(&format!("{text} {}", input.display()));
            error.hint(format!("to search for both words, quote them: asb search --all-words {words}"))
        }
        _ => error,
    }
}

fn suggest_wider_search(text: Option<&str>, options: &SearchOptions) -> String {
    let mut steps = Vec::new();
    if options.mode == QueryMode::Phrase && text.is_some_and(|text| text.split_whitespace().count() > 1) {
        steps.push("add --all-words to find the words in any order");
    }
    if text.is_some() && !options.includes_tools {
        steps.push("add --tools to search commands and their output too");
    }
    steps.push("or use fewer selectors; `asb doctor` lists the directories that asb reads");
    steps.join("; ").trim_prefix("or ").into()
}

fn print_results(console: &mut Console, items: &[SearchItem]) -> io::Result<()> {
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            writeln!(console)?;
        }
        print_session_heading(console, &item.session)?;
        print_matches(console, &item.matches)?;
    }
    Ok(())
}

fn print_session_heading(console: &mut Console, session: &SessionItem) -> io::Result<()> {
    let title = truncate_to_width(session.title.as_deref().unwrap_or(UNTITLED), MAX_TITLE_WIDTH);
    writeln!(console, "{}", console.style_text(BOLD, &title))?;
    let cwd = session.cwd.as_ref().map_or_default(|cwd| console.format_path(cwd));
    let metadata = format!("{}  {}  {cwd}", session.session_id, format_age(session.updated));
    let metadata = console.style_text(DIM, truncate_to_width(&metadata, MAX_CELL_WIDTH).trim_end());
    writeln!(console, "{}  {metadata}", console.style_text(ACCENT, session.format))
}

fn print_matches(console: &mut Console, matches: &[MatchItem]) -> io::Result<()> {
    for MatchItem { role, excerpt, range, .. } in matches.iter().take(MAX_PRINTED_MATCHES) {
        let label = console.style_text(DIM, &format!("{role}:"));
        let before = console.style_text(PLAIN, &excerpt[..range.start]);
        let matched = console.style_text(MATCH_STYLE, &excerpt[range.clone()]);
        let after = console.style_text(PLAIN, &excerpt[range.end..]);
        writeln!(console, "  {label} {before}{matched}{after}")?;
    }
    let omitted_count = matches.len().saturating_sub(MAX_PRINTED_MATCHES);
    if omitted_count > 0 {
        writeln!(console, "  {}", console.style_text(DIM, &format!("and {omitted_count} more")))?;
    }
    Ok(())
}
