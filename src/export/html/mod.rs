//! Self-contained HTML pages. All session text is escaped, and the content security policy admits only the page's
//! own script and embedded images.

mod call_card;
mod highlight;
mod index;
mod page;
mod prose;

use std::fmt::Write;

use jiff::tz::TimeZone;

pub(super) use self::index::render_index;
use self::page::{Filter, Page, escape_html};
use super::blocks::{Block, Output, collect_document, list_blocks, write_blocks};
use super::{Transcript, build_safe_data_url, format_local_time, format_metadata, format_title, get_role_label};
use crate::dialogue::{Message, Role};
use crate::support::text;

const MAX_CONTENTS_ENTRY_LENGTH: usize = 70;

/// An HTML page with a table of contents, search, filters, and a light and a dark theme.
pub fn render_html(transcript: &Transcript) -> String {
    collect_document(|output| write_session(transcript, None, output))
}

/// [`render_html`] with a link to the file `index_name`.
pub(super) fn write_session(transcript: &Transcript, index_name: Option<&str>, output: Output) {
    let zone = TimeZone::system();
    let blocks = list_blocks(transcript);
    let page = Page {
        title: &format_title(&transcript.dialogue),
        subtitle: &format_metadata(&transcript.dialogue),
        index_name,
        filters: list_filters(transcript),
        has_calls: blocks.iter().any(|block| matches!(block, Block::Call(_))),
    };
    output(&page.render_header());
    output(&render_table_of_contents(&transcript.dialogue.messages));
    output("<main>\n");
    let render_block = |block: &Block| match block {
        Block::Message { index, message } => render_article(*index, message, &zone),
        Block::Call(view) => call_card::render_card(view),
        Block::Notice(line) => format!("<p class=\"notice\" data-kind=\"tool\">{}</p>\n", escape_html(line)),
    };
    write_blocks(&blocks, render_block, output);
    output(&page::render_footer());
}

fn list_filters(transcript: &Transcript) -> Vec<Filter<'static>> {
    let mut filters = Vec::new();
    for (role, label) in [(Role::User, "User"), (Role::Assistant, "Assistant"), (Role::Summary, "Summaries")] {
        if transcript.dialogue.messages.iter().any(|message| message.role == role) {
            filters.push(Filter { kind: role.name(), label });
        }
    }
    if !transcript.get_entries().is_empty() {
        filters.push(Filter { kind: "tool", label: "Tools" });
    }
    filters
}

/// Lists the assistant's messages only if there is no user message.
fn render_table_of_contents(messages: &[Message]) -> String {
    let mut html = String::from("<nav aria-label=\"Contents\">\n<h2>Contents</h2>\n<ol>\n");
    let has_prompts = messages.iter().any(|message| message.role == Role::User);
    for (index, message) in messages.iter().enumerate() {
        let entry = match message.role {
            Role::Assistant if has_prompts => continue,
            Role::Summary => "Summary".into(),
            _ => text::to_single_line(message.non_empty_text().unwrap_or("[image]"), MAX_CONTENTS_ENTRY_LENGTH),
        };
        let class = message.role.name();
        let _ = writeln!(html, "<li class=\"{class}\"><a href=\"#m{index}\">{}</a></li>", escape_html(&entry));
    }
    html + "</ol>\n</nav>\n"
}

fn render_article(index: usize, message: &Message, zone: &TimeZone) -> String {
    let role = message.role.name();
    let label = get_role_label(message);
    let mut html = format!("<article id=\"m{index}\" class=\"{role}\" data-kind=\"{role}\">\n<h2>{label}");
    if let Some(time) = message.time {
        let _ = write!(html, " <time datetime=\"{time:.0}\">{}</time>", format_local_time(time, zone));
    }
    html.push_str("</h2>\n");
    match message.non_empty_text() {
        Some(text) if message.role == Role::User => {
            let _ = writeln!(html, "<div class=\"verbatim\" dir=\"auto\">{}</div>", escape_html(text));
        }
        Some(text) => html.push_str(&prose::render_prose(text)),
        None => {}
    }
    for image in &message.images {
        let _ = match build_safe_data_url(image) {
            Some(url) => writeln!(html, "<img alt=\"Attached image\" src=\"{url}\">"),
            None => writeln!(html, "<p>[image that cannot be shown]</p>"),
        };
    }
    html + "</article>\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::activity::{Activity, ActivityEntry, ActivityItem, ToolCall};
    use crate::dialogue::{Dialogue, Image};

    #[test]
    fn session_text_never_becomes_markup() {
        let text = "</script><script>x</script>\n\n<img src=x onerror=y> [a](javascript:z) ![b](http://h/p) \
            [c](http://h/\"onclick=\"z) &#27;\x1b\n\n```\"><svg>\n\"<svg>\" // <svg>\n```\n```js\n\"<svg>\" // <svg>\n```";
        let svg = Image { mime: "image/svg+xml\"><svg".into(), data: "PHN2Zz4=".into() };
        let messages = [Role::User, Role::Assistant, Role::Summary]
            .map(|role| Message { images: vec![svg.clone()], ..Message::new(role, text, None) });
        let call = ToolCall { name: text.into(), arguments: text.into(), output: text.into(), ..ToolCall::default() };
        let items = [
            ActivityItem::ToolCall(ToolCall { command: Some(text.into()), ..call.clone() }),
            ActivityItem::ToolCall(ToolCall { subject: Some(text.into()), diff: Some(text.into()), ..call }),
            ActivityItem::ChangedFiles(vec![text.into()]),
        ];
        let dialogue = Dialogue {
            title: Some(text.into()),
            cwd: Some(text.into()),
            messages: messages.into(),
            ..Dialogue::default()
        };
        let activity = Activity { entries: items.map(|item| ActivityEntry { message_index: 1, item }).into() };
        let page = render_html(&Transcript { activity: Some(activity), ..dialogue.into() });
        for markup in ["<img", "<svg", "href=\"javascript", "href=\"http://h/\"", "\x1b"] {
            assert!(!page.contains(markup), "{markup}");
        }
        assert_eq!([page.matches("<script").count(), page.matches("</script").count()], [1, 1]);
        assert!(page.contains("&lt;script&gt;") && page.contains("<a href=\"http://h/p\">b</a>"));
    }
}
