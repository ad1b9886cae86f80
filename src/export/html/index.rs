//! The index page of an export directory.

use std::collections::BTreeSet;
use std::fmt::Write;

use jiff::tz::TimeZone;

use super::page::{Filter, Page, escape_html, render_footer};
use crate::export::index::{INDEX_TITLE, IndexEntry, format_count};

pub(in crate::export) fn render_index(entries: &[IndexEntry]) -> String {
    let zone = TimeZone::system();
    let mut content = String::from("<main class=\"index\">\n");
    for entry in entries {
        let _ = writeln!(
            content,
            "<a href=\"{}\" data-kind=\"{}\"><b>{}</b> <span>{}</span></a>",
            entry.format_url(),
            escape_html(&entry.summary.agent),
            escape_html(&entry.summary.title),
            escape_html(&entry.summary.format_details(&zone)),
        );
    }
    let agents = BTreeSet::from_iter(entries.iter().map(|entry| entry.summary.agent.as_str()));
    let filters = agents.into_iter().map(|agent| Filter { kind: agent, label: agent }).collect();
    let subtitle = &format_count(entries.len(), "session");
    let page = Page { title: INDEX_TITLE, subtitle, index_name: None, filters, has_calls: false };
    [page.render_header(), content, render_footer()].concat()
}
