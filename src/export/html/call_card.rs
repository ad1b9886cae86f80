//! The collapsible card of a tool call.

use std::fmt::Write;

use super::highlight::{DiffLine, classify_diff_lines, highlight_code, highlight_diff};
use super::page::escape_html;
use crate::activity::Outcome;
use crate::export::blocks::{CallView, SectionKind};

pub(super) fn render_card(view: &CallView) -> String {
    let call = view.call;
    let outcome_class = match call.outcome {
        Outcome::Succeeded => "succeeded",
        Outcome::Failed { .. } => "failed",
        Outcome::Rejected | Outcome::Interrupted | Outcome::Pending | Outcome::Unknown => "incomplete",
    };
    let type_class = match &call.command {
        Some(_) => "command",
        None if call.edited_files.is_empty() => "other",
        None => "edit",
    };
    let mut html = format!(
        "<details class=\"call {outcome_class} {type_class}\" data-kind=\"tool\">\n\
         <summary><b>{}</b> <code>{}</code> ",
        escape_html(&view.format_name()),
        escape_html(&view.format_summary()),
    );
    if let Some(diff) = &call.diff {
        let [added_count, removed_count] = [DiffLine::Added, DiffLine::Removed]
            .map(|expected| classify_diff_lines(diff).filter(|(kind, _)| *kind == expected).count());
        let _ = write!(html, "<span class=\"counts\"><ins>+{added_count}</ins> <del>−{removed_count}</del></span> ");
    }
    if let Some(outcome) = view.format_outcome() {
        let _ = write!(html, "<span class=\"outcome\">{outcome}</span>");
    }
    html.push_str("</summary>\n");
    let sections = view.list_sections();
    for &(kind, content) in &sections {
        let code = match kind {
            SectionKind::Command => highlight_code(content, "sh"),
            SectionKind::Diff => highlight_diff(content, call.edited_files.first().map_or("", String::as_str)),
            SectionKind::Arguments | SectionKind::Output => escape_html(content),
        };
        let _ = writeln!(html, "<h3>{}</h3>\n<pre><code>{code}</code></pre>", kind.get_label());
    }
    // A command or a diff replaces the arguments above, but may not be all of them.
    if call.arguments.contains('\n') && sections.iter().all(|(_, content)| *content != call.arguments) {
        let arguments = escape_html(&call.arguments);
        let _ =
            writeln!(html, "<details><summary>All arguments</summary><pre><code>{arguments}</code></pre></details>");
    }
    html + "</details>\n"
}
