//! The Markdown of a reply or a summary as HTML.

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::highlight::highlight_code;
use crate::export::{escape_control_chars, is_safe_link};
use crate::support::text;

const MAX_UNSAFE_URL_LENGTH: usize = 200;

/// Renders `markdown`. Raw HTML becomes text, an image becomes a link, and a link with an unsafe scheme becomes text.
pub(super) fn render_prose(markdown: &str) -> String {
    let markdown = escape_control_chars(markdown);
    let mut link_end_events: Vec<Event> = Vec::new();
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let events = Parser::new_ext(&markdown, options).map(|event| match event {
        Event::Html(raw_html) | Event::InlineHtml(raw_html) => Event::Text(raw_html),
        Event::Start(Tag::HtmlBlock) => Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
        Event::SoftBreak => Event::HardBreak,
        Event::Start(Tag::Heading { level, .. }) => {
            let level = demote_heading(level);
            Event::Start(Tag::Heading { level, id: None, classes: Vec::new(), attrs: Vec::new() })
        }
        Event::End(TagEnd::Heading(level)) => Event::End(TagEnd::Heading(demote_heading(level))),
        Event::Start(Tag::Link { link_type, dest_url, title, id } | Tag::Image { link_type, dest_url, title, id }) => {
            if is_safe_link(&dest_url) {
                link_end_events.push(Event::End(TagEnd::Link));
                return Event::Start(Tag::Link { link_type, dest_url, title, id });
            }
            let url = text::truncate_chars(&dest_url, MAX_UNSAFE_URL_LENGTH);
            link_end_events.push(Event::Text(format!(" ({url})").into()));
            Event::Text("".into())
        }
        Event::End(TagEnd::Link | TagEnd::Image) => link_end_events.pop().unwrap_or(Event::Text("".into())),
        other => other,
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, highlight_code_blocks(events).into_iter());
    // The parser decodes character references, which can be control characters.
    escape_control_chars(&html)
}

fn highlight_code_blocks<'a>(mut events: impl Iterator<Item = Event<'a>>) -> Vec<Event<'a>> {
    let mut highlighted = Vec::new();
    while let Some(event) = events.next() {
        let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) = event else {
            highlighted.push(event);
            continue;
        };
        let mut code = String::new();
        // The first other event is the end of the block.
        while let Some(Event::Text(text)) = events.next() {
            code.push_str(&text);
        }
        let language = info.split([' ', ',']).next().unwrap_or_default();
        highlighted.push(Event::Html(format!("<pre><code>{}</code></pre>\n", highlight_code(&code, language)).into()));
    }
    highlighted
}

/// The page itself uses the first two heading levels.
fn demote_heading(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from(level as usize + 2).unwrap_or(HeadingLevel::H6)
}
