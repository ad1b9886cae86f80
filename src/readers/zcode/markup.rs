//! The text that ZCode generates in prompts: notices, and the blocks that it appends to the user's input.

use serde_json::Value;

use crate::dialogue::{Message, Role};
use crate::readers::Event;

const GOAL_PHRASES: [&str; 2] = ["Continue working toward the active session goal.", "Current session goal state"];
const REWIND_NOTICES: [&str; 2] = ["Conversation rewind applied.", "Workspace rewind applied."];
/// The start of the instructions that follow a prompt from a chat bot.
const BOT_INSTRUCTIONS: &str = "ZCode automatically delivers your final answer to the originating conversation. Do not";
/// The start of the instructions that follow a `<conversation_quote>` with comments.
const QUOTE_INSTRUCTIONS: &str = "Each conversation_quote item with a `comment` field is a user annotation";

/// Parses the text from the end of a block's opening to the end of the prompt. `None` if the client did not write it.
type BlockParser = fn(&str) -> Option<Vec<Quotation>>;

/// A block that the client appends to a prompt as a separate paragraph.
struct BlockFormat {
    opening: &'static str,
    parse: BlockParser,
    /// The event that counts the block.
    event: Event,
}

impl BlockFormat {
    const fn new(opening: &'static str, parse: BlockParser) -> Self {
        Self { opening, parse, event: Event::CONTEXT }
    }
}

/// The reverse of the order in which the client appends them. Each occurs at most once.
static BLOCK_FORMATS: [BlockFormat; 10] = [
    BlockFormat::new(BOT_INSTRUCTIONS, |_| Some(Vec::new())),
    BlockFormat::new(QUOTE_INSTRUCTIONS, |rest| if rest.contains('\n') { None } else { Some(Vec::new()) }),
    BlockFormat::new("<conversation_quote>\n", |rest| parse_json_quotations(rest, "\n</conversation_quote>")),
    BlockFormat::new("# Plugin context:\n\n## Plugin ", |_| Some(Vec::new())),
    BlockFormat::new("# Presentation element comments:\n\nEach item below is an independent comment", |rest| {
        parse_json_quotations(rest.split_once("\n\n```json\n")?.1, "\n```")
    }),
    BlockFormat::new("# Presentation elements:\n\n```json\n", |rest| parse_json_quotations(rest, "\n```")),
    BlockFormat {
        opening: "# Web page elements:\n\n## Element",
        parse: |rest| if rest.contains("\nURL: ") { Some(Vec::new()) } else { None },
        event: Event::DROPPED_ATTACHMENT,
    },
    BlockFormat::new("# Code comments:\n\n## Comment ", parse_code_comments),
    BlockFormat::new("# userselect:\n```userselect\n", |rest| parse_json_quotations(rest, "\n```")),
    BlockFormat::new("# Conversation selections:\n```zcode-conversation-selections\n", |rest| {
        parse_json_quotations(rest, "\n```")
    }),
];

/// A passage that the user selected, with the user's comment on it. Any field can be empty.
struct Quotation {
    /// The file, and for code its line range.
    location: String,
    text: String,
    comment: String,
}

/// `prompt` without the client's blocks, and an event for each block; `None` if it has no block.
/// Each selected passage follows the user's input as a Markdown quotation, and its comment follows the passage.
pub fn strip_client_blocks(prompt: &str) -> Option<(String, Vec<Event>)> {
    let mut input = prompt;
    let mut events = Vec::new();
    let mut quotations = Vec::new();
    for format in &BLOCK_FORMATS {
        if let Some(offset) = memchr::memmem::rfind(input.as_bytes(), format.opening.as_bytes())
            && (offset == 0 || input[..offset].ends_with("\n\n"))
            && let Some(block_quotations) = (format.parse)(input[offset + format.opening.len()..].trim_end())
        {
            input = input[..offset].trim_end();
            events.push(format.event.clone());
            quotations.splice(..0, block_quotations);
        }
    }
    if events.is_empty() {
        return None;
    }
    let mut message = Message::new(Role::User, input, None);
    for Quotation { location, text, comment } in quotations {
        let lines: Vec<String> = location.lines().chain(text.lines()).map(|line| format!("> {line}")).collect();
        message.append_paragraph(lines.join("\n"));
        message.append_paragraph(comment.trim());
    }
    Some((message.text, events))
}

/// `block` is a non-empty JSON array of passages or presentation elements, followed by `closing`.
fn parse_json_quotations(block: &str, closing: &str) -> Option<Vec<Quotation>> {
    let items: Vec<Value> = serde_json::from_str(block.strip_suffix(closing)?).ok()?;
    let mut quotations = Vec::new();
    for item in items {
        let location = item["path"].as_str().or(item["sourcePath"].as_str());
        let text = item["selectedText"].as_str().or(item["text"].as_str());
        if location.is_none() && text.is_none() {
            return None;
        }
        quotations.push(Quotation {
            location: location.unwrap_or_default().into(),
            text: text.unwrap_or_default().into(),
            comment: item["comment"].as_str().unwrap_or_default().into(),
        });
    }
    if quotations.is_empty() { None } else { Some(quotations) }
}

fn parse_code_comments(block: &str) -> Option<Vec<Quotation>> {
    let mut quotations = Vec::new();
    for item in block.split("\n\n## Comment ") {
        let (number, rest) = item.split_once("\nFile: ")?;
        number.parse::<usize>().ok()?;
        let (path, rest) = rest.split_once("\nSide: R\nLines: ")?;
        let (line_range, rest) = rest.split_once("\nSelected text:\n```\n")?;
        let (text, comment) = rest.split_once("\n```\nComment:")?;
        quotations.push(Quotation {
            location: format!("{path}:{line_range}"),
            text: text.into(),
            comment: comment.into(),
        });
    }
    Some(quotations)
}

/// Whether `text` is a goal or rewind notice. In a message without `semantics`, only the text identifies these.
pub fn is_runtime_notice(text: &str) -> bool {
    let text = text.trim_start();
    let reminder = text.strip_prefix("<system-reminder>").map(str::trim_start);
    text.starts_with("<system-reminder source=\"goal-continuation\">")
        || reminder.is_some_and(|reminder| GOAL_PHRASES.iter().any(|phrase| reminder.contains(phrase)))
        || REWIND_NOTICES.iter().any(|notice| reminder.unwrap_or(text).starts_with(notice))
}
