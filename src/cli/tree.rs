//! `asb tree`.

use std::io::{self, Write};

use agent_session_bridge::tree::{self, EdgeKind, TreeNode};
use agent_session_bridge::{Env, catalog};
use jiff::Timestamp;
use serde::Serialize;

use super::console::{ACCENT, CliResult, Console, DIM, PLAIN, WARNING};
use super::format::{abbreviate_ids, format_age, get_serde_name};
use super::list::UNTITLED;
use super::report::{CommandReport, Diagnostic};
use super::selection::{SelectionArgs, TimeRangeArgs};
use super::table::truncate_to_width;

const MAX_TITLE_WIDTH: usize = 60;
const MIN_TITLE_WIDTH: usize = 16;
/// A deeper node is printed at this depth, so that the output for a long chain of forks is not quadratic.
const MAX_INDENT_DEPTH: usize = 16;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  asb tree\n  asb tree 01a2d694\n  asb tree --project . --json")]
pub struct TreeArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    time_range: TimeRangeArgs,
}

#[derive(Serialize)]
struct ParentReference {
    format: String,
    session_id: String,
}

/// A node in JSON output.
#[derive(Serialize)]
struct TreeItem {
    format: String,
    session_id: String,
    path: Option<String>,
    title: Option<String>,
    cwd: Option<String>,
    updated: Option<Timestamp>,
    depth: usize,
    edge: Option<EdgeKind>,
    parent: Option<ParentReference>,
    missing: bool,
    cycle: bool,
}

impl From<TreeNode> for TreeItem {
    fn from(TreeNode { agent, id, session, depth, parent, is_in_cycle }: TreeNode) -> Self {
        Self {
            format: agent,
            session_id: id,
            path: session.as_ref().map(|session| session.display_path()),
            cwd: session.as_ref().and_then(|session| session.cwd.clone()),
            updated: session.as_ref().and_then(|session| session.updated),
            missing: session.is_none(),
            title: session.and_then(|session| session.title),
            depth,
            edge: parent.as_ref().map(|&(kind, ..)| kind),
            parent: parent.map(|(_, format, session_id)| ParentReference { format, session_id }),
            cycle: is_in_cycle,
        }
    }
}

pub fn run_tree(env: &Env, args: TreeArgs, console: &mut Console) -> CliResult {
    let selector = args.time_range.apply_to(args.selection.into_selector(env));
    let forest = tree::build_forest(env, &selector)?;
    let mut report = CommandReport::new("tree", false);
    report.warnings.extend(forest.errors.into_iter().map(Diagnostic::from));
    report.results.extend(forest.nodes.into_iter().map(TreeItem::from));
    if selector.session.is_some() || selector.last {
        report.fail_if_empty(catalog::new_no_match_error());
    }
    report.print(console, print_forest)
}

/// For each node, whether a sibling follows it.
fn find_later_siblings(items: &[TreeItem]) -> Vec<bool> {
    let mut flags = vec![false; items.len()];
    // By depth, whether a later node at that depth has the same parent as the current one would.
    let mut open_depths: Vec<bool> = Vec::new();
    for (item, flag) in items.iter().zip(&mut flags).rev() {
        open_depths.resize(item.depth + 1, false);
        *flag = std::mem::replace(&mut open_depths[item.depth], true);
    }
    flags
}

fn print_forest(console: &mut Console, items: &[TreeItem]) -> io::Result<()> {
    if items.is_empty() {
        return writeln!(console, "No selected session has a fork, a sub-agent or a copy.");
    }
    let short_ids = abbreviate_ids(items.iter().map(|item| item.session_id.as_str()));
    let mut guides: Vec<&str> = Vec::new();
    for (index, ((item, short_id), has_later_sibling)) in
        items.iter().zip(short_ids).zip(find_later_siblings(items)).enumerate()
    {
        guides.truncate(item.depth.saturating_sub(1));
        let mut prefix = String::new();
        if item.depth > 0 {
            let edge = item.edge.map_or_default(get_serde_name).replace("subagent", "sub-agent");
            let indent = guides[..guides.len().min(MAX_INDENT_DEPTH)].concat();
            prefix = format!("{indent}{}─ {edge}: ", if has_later_sibling { '├' } else { '└' });
            guides.push(if has_later_sibling { "│  " } else { "   " });
        } else if index > 0 {
            writeln!(console)?;
        }
        let details = format!("{short_id}  {}", format_age(item.updated));
        let used_width = prefix.chars().count() + item.format.len() + details.len() + 5;
        let title_width =
            console.get_terminal_width().map_or(MAX_TITLE_WIDTH, |width| width.saturating_sub(used_width));
        let title = if item.missing {
            console.style_text(WARNING, "(missing)")
        } else {
            let title = item.title.as_deref().unwrap_or(UNTITLED);
            console.style_text(PLAIN, &truncate_to_width(title, title_width.clamp(MIN_TITLE_WIDTH, MAX_TITLE_WIDTH)))
        };
        let [prefix, details] =
            [&prefix, &truncate_to_width(details.trim_end(), usize::MAX)].map(|text| console.style_text(DIM, text));
        write!(console, "{prefix}{}  {title}  {details}", console.style_text(ACCENT, &item.format))?;
        if item.cycle {
            write!(console, "  {}", console.style_text(WARNING, "(cycle: its parent is one of its descendants)"))?;
        }
        writeln!(console)?;
    }
    Ok(())
}
