//! Drawing the browser: the query, the list, the preview, the keys and a dialog.

use std::path::Path;

use agent_session_bridge::dialogue::Role;
use agent_session_bridge::resume::Candidate;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Clear, Padding, Paragraph};
use unicode_width::UnicodeWidthStr;

use super::actions::EXPORT_DIRECTORY;
use super::preview::PreviewLine;
use super::state::{BrowserState, Dialog};
use super::update::EXPORT_FORMATS;
use crate::cli::format::{format_age, format_count};
use crate::cli::list::UNTITLED;
use crate::cli::table::{pad_to_width, truncate_to_width};

/// From this width on, the preview is beside the list instead of below it.
const MIN_SIDE_BY_SIDE_WIDTH: u16 = 110;
/// A narrower list has no column for the project.
const MIN_PROJECT_COLUMN_WIDTH: usize = 60;
const PROJECT_WIDTH: usize = 14;
const MAX_AGENT_WIDTH: usize = 11;
const AGE_WIDTH: usize = 4;
const MAX_STATUS_LINES: usize = 3;
const QUERY_PROMPT: &str = "› ";

pub fn draw_browser(frame: &mut Frame, state: &mut BrowserState) {
    let footer = build_footer(state, frame.area().width.into());
    let [query_area, body, footer_area] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(footer.len() as u16)])
            .areas(frame.area());
    let is_wide = body.width >= MIN_SIDE_BY_SIDE_WIDTH;
    let layout = if is_wide {
        Layout::horizontal(Constraint::from_fills([6, 5]))
    } else {
        Layout::vertical(Constraint::from_fills([1, 1]))
    };
    let [list_area, preview_area] = layout.areas(body);
    draw_query(frame, state, query_area);
    draw_list(frame, state, list_area);
    draw_preview(frame, state, preview_area, is_wide);
    frame.render_widget(Paragraph::new(footer), footer_area);
    if let Some(dialog) = state.dialog {
        draw_dialog(frame, state, dialog, body);
    }
    if !state.has_color {
        for cell in &mut frame.buffer_mut().content {
            cell.set_fg(Color::Reset);
        }
    }
}

fn draw_query(frame: &mut Frame, state: &BrowserState, area: Rect) {
    let scope = if state.is_project_only { "this project" } else { "all projects" };
    let activity = if state.is_searching { "…" } else { "" };
    let marks = if state.marked.is_empty() { String::new() } else { format!("{} marked · ", state.marked.len()) };
    let summary = format!(" {marks}{}{activity} in {scope}", state.rows.len());
    let width = usize::from(area.width).saturating_sub(summary.width() + QUERY_PROMPT.width());
    // The end of a long query stays visible.
    let mut query = state.query.as_str();
    while !query.is_empty() && query.width() >= width {
        query = &query[query.ceil_char_boundary(1)..];
    }
    let text = if state.query.is_empty() {
        pad_to_width("Type to search", width).dim()
    } else {
        pad_to_width(query, width).bold()
    };
    frame.render_widget(Line::from(vec![QUERY_PROMPT.cyan(), text, summary.dim()]), area);
    if state.dialog.is_none() {
        frame.set_cursor_position((area.x + (QUERY_PROMPT.width() + query.width()) as u16, area.y));
    }
}

fn draw_list(frame: &mut Frame, state: &mut BrowserState, area: Rect) {
    state.page_size = usize::from(area.height).max(1);
    let last_first_row = state.rows.len().saturating_sub(state.page_size).min(state.selected_row);
    state.first_row = state.first_row.max((state.selected_row + 1).saturating_sub(state.page_size)).min(last_first_row);
    if state.rows.is_empty() {
        let message = match (&state.candidates, state.is_searching) {
            (None, _) => "Listing sessions…",
            (_, true) => "Searching the dialogue…",
            _ if state.is_project_only => "No session in this project. ^A shows all.",
            _ => "No session has all these words.",
        };
        return frame.render_widget(Line::from(format!("  {message}")).dim(), area);
    }
    let candidates = state.get_candidates();
    let agent_width =
        candidates.iter().map(|candidate| candidate.session.agent.name.len()).max().unwrap_or(0).min(MAX_AGENT_WIDTH);
    let mut lines = Vec::new();
    for (row, &index) in state.rows.iter().enumerate().skip(state.first_row).take(state.page_size) {
        let is_selected = row == state.selected_row;
        let marker =
            format!("{}{}", if is_selected { '›' } else { ' ' }, if state.marked.contains(&index) { '*' } else { ' ' });
        let line = build_row(&candidates[index], marker, agent_width, area.width.into());
        lines.push(if is_selected { line.reversed() } else { line });
    }
    frame.render_widget(Paragraph::new(lines), area);
}

fn build_row(
    Candidate { session, successor, .. }: &Candidate,
    marker: String,
    agent_width: usize,
    width: usize,
) -> Line<'static> {
    let mut project = String::new();
    if width >= MIN_PROJECT_COLUMN_WIDTH {
        let name = session.cwd.as_deref().and_then(|cwd| cwd.rsplit(['/', '\\']).find(|name| !name.is_empty()));
        project = format!(" {}", pad_to_width(name.unwrap_or_default(), PROJECT_WIDTH));
    }
    let agent = pad_to_width(session.agent.name, agent_width) + " ";
    let age = format!(" {:>AGE_WIDTH$} ", format_age(session.updated).trim_suffix(" ago"));
    let title_width = width.saturating_sub(marker.width() + agent.width() + project.width() + age.width());
    let title = format!(
        "{}{}",
        if successor.is_some() { "(superseded) " } else { "" },
        session.title.as_deref().unwrap_or(UNTITLED)
    );
    Line::from(vec![marker.bold(), agent.cyan(), pad_to_width(&title, title_width).into(), project.dim(), age.dim()])
}

fn format_location(state: &BrowserState, Candidate { session, .. }: &Candidate) -> String {
    let cwd = Path::new(session.cwd.as_deref().unwrap_or_default());
    let cwd = cwd.strip_prefix(&state.home_directory).map_or(cwd.to_owned(), |relative| Path::new("~").join(relative));
    format!("{} · {} · {}", session.agent.label, cwd.display(), session.id)
}

fn draw_preview(frame: &mut Frame, state: &mut BrowserState, area: Rect, is_wide: bool) {
    let location =
        state.get_selected_index().map_or_default(|index| format_location(state, &state.get_candidates()[index]));
    let title = format!(" {} ", truncate_to_width(&location, usize::from(area.width).saturating_sub(4)));
    let block = if is_wide {
        Block::new().borders(Borders::LEFT).padding(Padding::left(1))
    } else {
        Block::new().borders(Borders::TOP)
    };
    let block = block.border_style(Style::new().dim()).title(if location.is_empty() { "".into() } else { title.dim() });
    let inner = block.inner(area);
    frame.render_widget(block, area);
    state.preview_width = inner.width.into();
    let Some(preview) = state.preview.as_ref().filter(|preview| Some(preview.key.index) == state.get_selected_index())
    else {
        return;
    };

    let height = usize::from(inner.height);
    let max_first_line = preview.lines.len().saturating_sub(height);
    let default_first_line =
        preview.match_line.map_or(max_first_line, |line| line.saturating_sub(height / 3).min(max_first_line));
    let first_line = default_first_line.saturating_add_signed(state.preview_scroll).min(max_first_line);
    let lines = Vec::from_iter(preview.lines.iter().skip(first_line).take(height).map(build_preview_line));
    frame.render_widget(Paragraph::new(lines), inner);
    state.preview_scroll = first_line.cast_signed() - default_first_line.cast_signed();
}

fn build_preview_line(line: &PreviewLine) -> Line<'_> {
    match line {
        PreviewLine::Heading(Role::User) => "User".green().bold().into(),
        PreviewLine::Heading(Role::Assistant) => "Assistant".magenta().bold().into(),
        PreviewLine::Heading(Role::Summary) => "Summary".dim().bold().into(),
        PreviewLine::Text(runs) => runs
            .iter()
            .map(|(text, is_match)| if *is_match { text.as_str().yellow().reversed() } else { text.as_str().into() })
            .collect(),
    }
}

/// The result of the last action, or else the keys, on as many lines as they need.
fn build_footer(state: &BrowserState, width: usize) -> Vec<Line<'static>> {
    let status = if state.running_action_count > 0 { Some("Working…") } else { state.status.as_deref() };
    if let Some(status) = status {
        let text = truncate_to_width(status, usize::MAX);
        return textwrap::wrap(&text, width.max(1))
            .into_iter()
            .take(MAX_STATUS_LINES)
            .map(|line| line.into_owned().yellow().into())
            .collect();
    }
    let scope = if state.is_project_only { "all" } else { "project" };
    let keys: &[(&str, &str)] = match state.dialog {
        Some(Dialog::Delete) => &[("y", "delete"), ("Esc", "cancel")],
        Some(_) => &[("↑↓", "select"), ("Enter", "confirm"), ("Esc", "cancel")],
        None => &[
            ("Enter", "resume"),
            ("^O", "other agent"),
            ("^E", "export"),
            ("^D", "delete"),
            ("Tab", "mark"),
            ("^A", scope),
            ("←→", "scroll"),
            ("Esc", "quit"),
        ],
    };
    let mut lines = vec![Line::default()];
    for (key, action) in keys {
        let spans = [key.to_string().bold(), Span::from(format!(" {action} ")).dim()];
        match lines.last_mut() {
            Some(line) if line.width() + key.width() + 1 + action.width() <= width => line.spans.extend(spans),
            _ => lines.push(Line::from_iter(spans)),
        }
    }
    lines
}

/// The dialog's title, its lines, and the index of the selected one.
fn describe_dialog(state: &BrowserState, dialog: Dialog) -> (String, Vec<String>, Option<usize>) {
    let chosen = state.list_chosen();
    let subject = match &chosen[..] {
        [candidate] => format!("“{}”", truncate_to_width(candidate.session.title.as_deref().unwrap_or(UNTITLED), 24)),
        _ => format_count(chosen.len(), "session"),
    };
    match dialog {
        Dialog::Delete => (format!("Delete {subject}?"), vec!["y deletes; `asb undo` takes it back.".into()], None),
        Dialog::Export(index) => {
            let items = EXPORT_FORMATS.iter().map(|(_, label)| format!("{label} in ./{EXPORT_DIRECTORY}"));
            (format!("Export {subject}"), items.collect(), Some(index))
        }
        Dialog::Agents(_) if state.targets.is_none() => {
            (format!("Continue {subject} in"), vec!["Checking the agents…".into()], None)
        }
        Dialog::Agents(index) => {
            let mut items = Vec::new();
            for choice in state.list_agent_choices() {
                let note = if choice.is_installed { &choice.quota_summary } else { "(not used here yet)" };
                items.push(format!("{}  {note}", choice.agent.label));
            }
            (format!("Continue {subject} in"), items, Some(index))
        }
    }
}

fn draw_dialog(frame: &mut Frame, state: &BrowserState, dialog: Dialog, body: Rect) {
    let (title, items, selected_index) = describe_dialog(state, dialog);
    let height = u16::try_from(items.len() + 2).unwrap_or(u16::MAX);
    // The dialog spans the width, so that its edge cannot split a wide character.
    let area = body.centered_vertically(Constraint::Length(height));
    let block = Block::bordered().title(format!(" {title} ").bold()).cyan();
    let inner = block.inner(area);
    let first_index = (selected_index.unwrap_or(0) + 1).saturating_sub(inner.height.into());
    let mut lines = Vec::new();
    for (index, item) in items.iter().enumerate().skip(first_index) {
        let is_selected = Some(index) == selected_index;
        let line =
            Line::from(pad_to_width(&format!("{} {item}", if is_selected { '›' } else { ' ' }), inner.width.into()))
                .fg(Color::Reset);
        lines.push(if is_selected { line.reversed() } else { line });
    }
    frame.render_widget(Clear, area);
    frame.render_widget(Paragraph::new(lines).block(block), area);
}
