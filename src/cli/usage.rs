//! `asb usage`.

use std::io::{self, Write};
use std::path::PathBuf;

use agent_session_bridge::usage::{self, Group, Grouping, Options, PriceList, UsageReport, UsageRow, UsageTotals};
use agent_session_bridge::{Env, Error, ErrorCode, catalog};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use strum::VariantNames;
use unicode_width::UnicodeWidthStr;

use super::console::{ACCENT, BOLD, CliResult, Console, DIM, PLAIN};
use super::figures::{UNKNOWN, align_right, format_bar, format_tokens};
use super::format::{abbreviate_ids, format_count};
use super::list::UNTITLED;
use super::report::{CommandReport, Diagnostic};
use super::selection::ListFilterArgs;
use super::table::Table;

const TOTAL_LABEL: &str = "Total";
const MAX_BAR_WIDTH: usize = 20;
const MIN_BAR_WIDTH: usize = 6;
/// The width of the numbers and the separators in a table that is not by session.
const FIGURES_WIDTH: usize = 73;

#[derive(clap::Args)]
#[command(after_help = "\
--since and --until apply to each response. Sub-agents always count; --subagents gives each its own row.

Examples:
  asb usage --since 7d
  asb usage --by session --project .
  asb usage --by model --prices api.json")]
pub struct UsageArgs {
    /// What each row sums
    #[arg(long, value_name = "GROUP", default_value = "day")]
    #[arg(value_parser = PossibleValuesParser::new(Grouping::VARIANTS).try_map(|name| name.parse::<Grouping>()))]
    by: Grouping,
    /// Compute the cost from a price list in the format of models.dev or LiteLLM
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    #[command(flatten)]
    filter: ListFilterArgs,
}

/// A row in JSON output.
#[derive(Serialize)]
struct UsageItem<'a> {
    #[serde(flatten)]
    group: GroupFields<'a>,
    #[serde(flatten)]
    totals: UsageTotals,
    total_tokens: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum GroupFields<'a> {
    Day(Option<&'a str>),
    Month(Option<&'a str>),
    Agent(Option<&'a str>),
    Project(Option<&'a str>),
    Model(Option<&'a str>),
    #[serde(untagged)]
    Session {
        format: &'static str,
        path: String,
        session_id: &'a str,
        cwd: Option<&'a str>,
        title: Option<&'a str>,
        parent: Option<&'a str>,
        peak_context_tokens: Option<u64>,
        compactions: Option<u64>,
    },
}

impl<'a> UsageItem<'a> {
    fn new(row: &'a UsageRow, grouping: Grouping) -> Self {
        let group = match (&row.group, grouping) {
            (Group::Session { session, peak_context_tokens, compaction_count }, _) => GroupFields::Session {
                format: session.agent.name,
                path: session.display_path(),
                session_id: &session.id,
                cwd: session.cwd.as_deref(),
                title: session.title.as_deref(),
                parent: session.parent_id.as_deref(),
                peak_context_tokens: *peak_context_tokens,
                compactions: *compaction_count,
            },
            (Group::Named(name), Grouping::Day) => GroupFields::Day(name.as_deref()),
            (Group::Named(name), Grouping::Month) => GroupFields::Month(name.as_deref()),
            (Group::Named(name), Grouping::Project) => GroupFields::Project(name.as_deref()),
            (Group::Named(name), Grouping::Model) => GroupFields::Model(name.as_deref()),
            (Group::Named(name), Grouping::Agent | Grouping::Session) => GroupFields::Agent(name.as_deref()),
        };
        Self { group, totals: row.totals, total_tokens: row.totals.tokens.sum_all() }
    }
}

pub fn run_usage(env: &Env, args: UsageArgs, console: &mut Console) -> CliResult {
    let prices_path = args.prices.map(|path| env.resolve_path(path));
    let options = Options {
        grouping: args.by,
        session_limit: Some(args.filter.get_limit()).filter(|limit| *limit < usize::MAX),
        prices: prices_path.as_deref().map(PriceList::read).transpose()?,
    };
    let mut usage = usage::run(env, &args.filter.into_selector(env), &options)?;

    let mut report = CommandReport::new("usage", false);
    if let Some(path) = prices_path
        && !usage.unpriced_models.is_empty()
    {
        let cause = format!("no unique and complete price for {}", usage.unpriced_models.join(", "));
        let hint = "add each model under exactly that name, with its cache rates";
        report.warnings.push(Error::at(ErrorCode::NoMatch, path, cause).hint(hint).into());
    }
    report.warnings.extend(usage.errors.drain(..).map(Diagnostic::from));
    report.results.extend(usage.rows.iter().map(|row| UsageItem::new(row, args.by)));
    if usage.session_count == 0 {
        report.fail_if_empty(catalog::new_no_match_error());
    }
    report.print(console, |console, _| print_usage(console, &usage, args.by))
}

fn print_usage(console: &mut Console, usage: &UsageReport, grouping: Grouping) -> io::Result<()> {
    let rows: Vec<&UsageRow> = usage.rows.iter().filter(|row| row.totals != UsageTotals::default()).collect();
    if rows.is_empty() {
        return writeln!(console, "The selected sessions have no recorded usage.");
    }
    match grouping {
        Grouping::Day => print_groups(console, "DAY", &rows, &usage.totals)?,
        Grouping::Month => print_groups(console, "MONTH", &rows, &usage.totals)?,
        Grouping::Agent => print_groups(console, "AGENT", &rows, &usage.totals)?,
        Grouping::Project => print_groups(console, "PROJECT", &rows, &usage.totals)?,
        Grouping::Model => print_groups(console, "MODEL", &rows, &usage.totals)?,
        Grouping::Session => print_sessions(console, &rows, &usage.totals)?,
    }
    let mut notes = Vec::new();
    if usage.totals.has_unpriced_tokens && usage.totals.cost_usd.is_some() {
        notes.push("+ excludes tokens whose cost is unknown; see --prices".to_owned());
    }
    if rows.len() < usage.rows.len() {
        notes.push(format!("{} without recorded usage omitted", format_count(usage.rows.len() - rows.len(), "row")));
    }
    notes.iter().try_for_each(|note| writeln!(console, "{}", console.style_text(DIM, note)))
}

fn format_cost(totals: &UsageTotals) -> String {
    let suffix = if totals.has_unpriced_tokens { "+" } else { "" };
    match totals.cost_usd {
        None => UNKNOWN.into(),
        Some(cost) if cost > 0.0 && cost < 0.005 => format!("<$0.01{suffix}"),
        Some(cost) => format!("${cost:.2}{suffix}"),
    }
}

/// For each of `rows`, a bar that is proportional to its tokens.
fn format_bars(rows: &[&UsageRow], width: usize) -> Vec<String> {
    let counts = rows.iter().map(|row| row.totals.tokens.sum_all().unwrap_or(0) as f64);
    let max_count = counts.clone().fold(1.0, f64::max);
    counts.map(|count| format_bar(count / max_count, width)).collect()
}

fn print_groups(
    console: &mut Console,
    heading: &'static str,
    rows: &[&UsageRow],
    totals: &UsageTotals,
) -> io::Result<()> {
    let format_cells = |label: String, totals: &UsageTotals, bar: String| {
        let tokens = totals.tokens;
        let [input, cache_read, cache_write, output, reasoning, total] =
            [tokens.input, tokens.cache_read, tokens.cache_write, tokens.output, tokens.reasoning, tokens.sum_all()]
                .map(format_tokens);
        [label, input, cache_read, cache_write, output, reasoning, total, format_cost(totals), bar]
    };
    let format_label = |row: &&UsageRow| match &row.group {
        Group::Named(Some(name)) => console.format_path(name),
        _ => "(unknown)".into(),
    };
    let labels: Vec<String> = rows.iter().map(format_label).collect();
    let used_width = labels.iter().map(|label| label.width()).fold(heading.len(), usize::max) + FIGURES_WIDTH;
    let free_width = console.get_terminal_width().unwrap_or(usize::MAX).saturating_sub(used_width);
    let bars = format_bars(rows, free_width.clamp(MIN_BAR_WIDTH, MAX_BAR_WIDTH));
    let mut cells = Vec::new();
    for ((row, label), bar) in rows.iter().zip(labels).zip(bars) {
        cells.push(format_cells(label, &row.totals, bar));
    }
    cells.push(format_cells(TOTAL_LABEL.into(), totals, String::new()));
    let columns = [
        (heading, PLAIN),
        (" INPUT", PLAIN),
        ("CACHE READ", PLAIN),
        ("CACHE WRITE", PLAIN),
        ("OUTPUT", PLAIN),
        ("REASONING", DIM),
        (" TOTAL", BOLD),
        ("    COST", PLAIN),
        ("", ACCENT),
    ];
    print_table(console, Table { columns, shrinkable_columns: &[0] }, 1, &[8, 5, 3, 2], cells)
}

fn print_sessions(console: &mut Console, rows: &[&UsageRow], totals: &UsageTotals) -> io::Result<()> {
    let get_id = |row: &&UsageRow| match &row.group {
        Group::Session { session, .. } => session.id.clone(),
        Group::Named(_) => String::new(),
    };
    let ids: Vec<String> = rows.iter().map(get_id).collect();
    let short_ids = abbreviate_ids(ids.iter().map(String::as_str));
    let mut cells = Vec::new();
    for ((row, short_id), bar) in rows.iter().zip(short_ids).zip(format_bars(rows, MIN_BAR_WIDTH)) {
        let Group::Session { session, peak_context_tokens, compaction_count } = &row.group else { continue };
        let subagent_marker = if session.parent_id.is_some() { "└ " } else { "" };
        let title = format!("{subagent_marker}{}", session.title.as_deref().unwrap_or(UNTITLED));
        let [peak, compactions, output, total] =
            [*peak_context_tokens, *compaction_count, row.totals.tokens.output, row.totals.tokens.sum_all()]
                .map(format_tokens);
        cells.push([
            session.agent.name.into(),
            short_id,
            title,
            peak,
            compactions,
            output,
            total,
            format_cost(&row.totals),
            bar,
        ]);
    }
    let [output, total] = [totals.tokens.output, totals.tokens.sum_all()].map(format_tokens);
    cells.push([TOTAL_LABEL, "", "", "", "", &output, &total, &format_cost(totals), ""].map(Into::into));
    let columns = [
        ("AGENT", ACCENT),
        ("ID", DIM),
        ("TITLE", PLAIN),
        ("  PEAK", PLAIN),
        ("COMPACTED", PLAIN),
        ("OUTPUT", PLAIN),
        (" TOTAL", BOLD),
        ("    COST", PLAIN),
        ("", ACCENT),
    ];
    print_table(console, Table { columns, shrinkable_columns: &[2] }, 3, &[8, 4, 3, 5], cells)
}

/// The columns from `first_number_column` to the bar, which is the last, are aligned on the right. Their headings are
/// padded to the typical width of their cells.
fn print_table<const N: usize>(
    console: &mut Console,
    table: Table<N>,
    first_number_column: usize,
    optional_columns: &[usize],
    mut cells: Vec<[String; N]>,
) -> io::Result<()> {
    for (column, (heading, _)) in table.columns.iter().enumerate().take(N - 1).skip(first_number_column) {
        align_right(&mut cells, column, heading);
    }
    table.print_with_optional_columns(console, cells, optional_columns)
}
