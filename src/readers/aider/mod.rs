//! Aider: Markdown without escaping, so who speaks is told from how each line starts and ends.

mod lines;

use jiff::Timestamp;
use jiff::civil::DateTime;

use self::lines::{Speaker, split_passages};
use super::{DialogueBuilder, Event};
use crate::dialogue::{Message, Role};
use crate::manifest::WarningCode;
use crate::support::files;

pub const HEADING: &str = "# aider chat started at ";
/// The elements in which a reply can start with the model's reasoning. The first is Aider's own.
const REASONING_TAGS: [&str; 4] =
    ["thinking-content-7bbeb8e1441453ad999a0bbba8a46d4b", "think", "thinking", "reasoning"];

/// When the run started, in local time, if its first line is a heading.
pub fn started(run: &[u8]) -> Option<DateTime> {
    let rest = files::strip_bom(run).trim_ascii_start().strip_prefix(HEADING.as_bytes())?;
    let line = rest.split(|&byte| byte == b'\n').next()?;
    DateTime::strptime("%Y-%m-%d %H:%M:%S", line.trim_ascii()).ok()
}

pub fn local(time: DateTime) -> Option<Timestamp> {
    jiff::tz::TimeZone::system().to_timestamp(time).ok()
}

pub fn read(run: &[u8], builder: &mut DialogueBuilder) {
    let events = events(run);
    builder.update_hash(run);
    builder.stats.record_count += events.len() as u64;
    builder.stats.warn(
        WarningCode::HeuristicReading,
        "Aider's log does not mark who speaks, so a notice may be taken for a reply or the reverse; check with `asb show`",
    );
    builder.push_events(events);
    if let Some(first) = builder.timeline.items.first_mut() {
        first.time = started(run).and_then(local);
    }
}

pub fn events(run: &[u8]) -> Vec<Event> {
    let has_heading = started(run).is_some();
    let run = String::from_utf8_lossy(files::strip_bom(run).trim_ascii_start());
    let body = if has_heading { run.split_once('\n').unwrap_or_default().1 } else { &run };
    let mut passages = split_passages(body).into_iter().peekable();
    let mut events = Vec::new();
    while let Some((speaker, text)) = passages.next() {
        let is_answered = passages.peek().is_some_and(|(next, _)| *next == Speaker::Model);
        let said = |role, text: &str| Event::from_non_blank(Message::new(role, text, None));
        let event = match speaker {
            Speaker::User => prompt(text.trim(), is_answered).and_then(|text| said(Role::User, text)),
            Speaker::Model => {
                let stripped = strip_reasoning(text.trim());
                events.extend(stripped.map(|_| Event::THINKING));
                said(Role::Assistant, stripped.unwrap_or(text.trim()))
            }
            Speaker::Aider => Some(Event::SYSTEM_TEXT),
        };
        events.push(event.unwrap_or(Event::OPAQUE));
    }
    events
}

/// What an input says to the model. A chat command's text is logged again, unless the reply follows at once.
fn prompt(input: &str, is_answered: bool) -> Option<&str> {
    match input.split_once(char::is_whitespace) {
        Some(("/ask" | "/code" | "/architect", text)) if is_answered => Some(text.trim_start()),
        _ => Some(input).filter(|input| !input.starts_with(['/', '!']) && *input != "<blank>"),
    }
}

/// The reply after its leading reasoning element, if it has one.
fn strip_reasoning(reply: &str) -> Option<&str> {
    let (tag, rest) = reply.strip_prefix('<')?.split_once('>').filter(|(tag, _)| REASONING_TAGS.contains(tag))?;
    Some(rest.split_once(&format!("</{tag}>"))?.1.trim_start())
}
