//! `asb list`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use agent_session_bridge::catalog::{self, Selector};
use agent_session_bridge::cut::{Journal, SessionLinks};
use agent_session_bridge::manifest::{EventKind, SourceInfo};
use agent_session_bridge::{Env, ReadOptions, Session};
use indexmap::IndexSet;
use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;

use super::console::{ACCENT, CliResult, Console, DIM, PLAIN};
use super::format::{abbreviate_ids, format_age};
use super::history::SessionReference;
use super::report::{CommandReport, Diagnostic};
use super::selection::ListFilterArgs;
use super::table::Table;

pub const UNTITLED: &str = "(untitled)";

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  asb list --project . --since 7d\n  asb list --from codex --subagents --limit 20")]
pub struct ListArgs {
    /// Omit `records` and `events` from the JSON, so that no session is parsed in full
    #[arg(long)]
    brief: bool,
    #[command(flatten)]
    filter: ListFilterArgs,
}

/// A session in JSON output.
#[derive(Serialize)]
pub struct SessionItem {
    pub format: &'static str,
    path: String,
    pub session_id: String,
    pub cwd: Option<String>,
    pub title: Option<String>,
    pub updated: Option<Timestamp>,
    parent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    records: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    events: Option<BTreeMap<EventKind, u64>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    links: Vec<SessionReference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    superseded_by: Option<Box<SessionReference>>,
}

impl SessionItem {
    pub fn new(session: Session, info: Option<SourceInfo>, links: &SessionLinks) -> Self {
        Self {
            links: links.list_linked(&session).into_iter().map(SessionReference::from).collect(),
            superseded_by: links.find_successor(&session).map(|successor| Box::new(successor.into())),
            format: session.agent.name,
            path: session.display_path(),
            session_id: session.id,
            cwd: session.cwd,
            title: session.title,
            updated: session.updated,
            parent: session.parent_id,
            records: info.as_ref().map(|info| info.records),
            events: info.map(|info| info.events),
        }
    }

    /// Parses the session in full, for its record and event counts.
    fn read(session: Session, links: &SessionLinks) -> Result<Self, Diagnostic> {
        let parsed =
            session.read(ReadOptions::default()).map_err(|error| Diagnostic::new(session.display_path(), error))?;
        let info = session.describe(&parsed);
        let item = Self::new(session, Some(info), links);
        Ok(Self { title: parsed.dialogue.title, cwd: item.cwd.or(parsed.dialogue.cwd), ..item })
    }

    fn describe_links(&self) -> String {
        if let Some(successor) = &self.superseded_by {
            return format!("superseded by {}", successor.format);
        }
        let agent_names: IndexSet<&str> = self.links.iter().map(|link| link.format.as_str()).collect();
        Vec::from_iter(agent_names).join(", ")
    }
}

pub fn run_list(env: &Env, args: ListArgs, console: &mut Console) -> CliResult {
    let limit = args.filter.get_limit();
    let selector = Selector { titles: true, ..args.filter.into_selector(env) };
    // Without a readable journal, the sessions are listed without links.
    let (selected, journal) = rayon::join(|| catalog::find(env, &selector), || Journal::open(env));
    let mut selected = selected?;
    let omitted_count = selected.sessions.len().saturating_sub(limit);
    selected.sessions.truncate(limit);
    let journal = journal.and_then(|journal| journal.with_related(&selected.sessions)).ok();
    let links = journal.as_ref().map_or_default(SessionLinks::new);

    let mut report = CommandReport::new("list", false);
    report.warnings.extend(selected.errors.into_iter().map(Diagnostic::from));
    let mut read_errors = Vec::new();
    if args.brief || !console.is_json {
        report.results.extend(selected.sessions.into_iter().map(|session| SessionItem::new(session, None, &links)));
    } else {
        let results: Vec<_> =
            selected.sessions.into_par_iter().map(|session| SessionItem::read(session, &links)).collect();
        for result in results {
            match result {
                Ok(item) => report.results.push(item),
                Err(error) => read_errors.push(error),
            }
        }
    }
    // An unreadable session is an error only if it was requested by ID or by path.
    let is_explicit_selection =
        selector.session.is_some() || selector.input.as_ref().is_some_and(|input| !input.is_dir());
    if is_explicit_selection && report.results.is_empty() {
        report.errors = read_errors;
    } else {
        report.warnings.extend(read_errors);
    }
    let hint = if has_filter(&selector) {
        "use fewer selectors; `asb doctor` lists the directories that asb reads"
    } else {
        "`asb doctor` lists the directories that asb reads; --source-root DIR reads another"
    };
    report.fail_if_empty(catalog::new_no_match_error().hint(hint));
    let result = report.print(console, |console, items| print_sessions(console, items, omitted_count));
    // The process exits next, and freeing thousands of items would take a tenth of its run time.
    std::mem::forget((report, links));
    std::mem::forget(journal);
    result
}

fn has_filter(selector: &Selector) -> bool {
    let has_source = selector.from.is_some() || selector.input.is_some();
    let has_time_range = selector.since.is_some() || selector.until.is_some();
    has_source || has_time_range || selector.project.is_some() || selector.session.is_some() || selector.last
}

fn print_sessions(console: &mut Console, items: &[SessionItem], omitted_count: usize) -> io::Result<()> {
    let short_ids = abbreviate_ids(items.iter().map(|item| item.session_id.as_str()));
    let mut rows = Vec::new();
    for (item, short_id) in items.iter().zip(short_ids) {
        let subagent_marker = if item.parent.is_some() { "└ " } else { "" };
        rows.push([
            item.format.into(),
            short_id,
            format_age(item.updated),
            item.cwd.as_ref().map_or_default(|cwd| console.format_path(cwd)),
            format!("{subagent_marker}{}", item.title.as_deref().unwrap_or(UNTITLED)),
            item.describe_links(),
        ]);
    }
    let columns =
        [("AGENT", ACCENT), ("ID", DIM), ("UPDATED", PLAIN), ("DIRECTORY", DIM), ("TITLE", PLAIN), ("LINKS", DIM)];
    Table { columns, shrinkable_columns: &[3, 4] }.print_with_optional_columns(console, rows, &[3, 5, 2])?;
    if omitted_count > 0 {
        writeln!(console, "{}", console.style_text(DIM, &format!("and {omitted_count} more")))?;
    }
    Ok(())
}
