//! Decoding one protobuf message of a task.

use jiff::Timestamp;

use super::{activity, tools};
use crate::activity::ActivityItem;
use crate::dialogue::{Image, Message, Role};
use crate::error::Result;
use crate::readers::questions::{Question, render_questions};
use crate::readers::{DialogueBuilder, Event};
use crate::support::protobuf::Message as ProtoMessage;
use crate::support::{base64, text};

/// The numbers of the fields that are common to all message types.
const COMMON_FIELDS: [u64; 7] = [1, 7, 8, 11, 13, 14, 29];
const TIMESTAMP_FIELD: u64 = 14;

// The numbers of the fields that determine a message's type.
const USER_QUERY: u64 = 2;
const AGENT_OUTPUT: u64 = 3;
const TOOL_CALL: u64 = 4;
const TOOL_RESULT: u64 = 5;
const SYSTEM_QUERY: u64 = 9;
const TODO_UPDATE: u64 = 10;
const REASONING: u64 = 15;
const SUMMARY: u64 = 16;
const CODE_REVIEW: u64 = 17;
const SKILL_INVOCATION: u64 = 23;

/// The number of the field that determines the type of `message`, or 0 if there is none.
fn get_type_field(message: &ProtoMessage) -> u64 {
    let mut numbers = message.fields.iter().map(|field| field.number).filter(|number| !COMMON_FIELDS.contains(number));
    // A supported type takes precedence over a field that a newer release has added.
    let supported_number = numbers.clone().find(|number| matches!(number, ..12 | 15..=30));
    supported_number.or_else(|| numbers.next()).unwrap_or_default()
}

/// Adds `message` to `builder`. If it is the placeholder for compacted messages, returns the ID of the task that
/// contains them. `pending_questions` are those of the last question tool call.
pub fn push_message<'a>(
    message: &ProtoMessage<'a>,
    pending_questions: &mut Vec<Question>,
    builder: &mut DialogueBuilder,
) -> Result<Option<&'a [u8]>> {
    let time = message.get_time(TIMESTAMP_FIELD);
    let new_event = |role, text| Event::from_non_blank(Message::new(role, text, time));
    let event = match get_type_field(message) {
        USER_QUERY => {
            let query = message.get_message(USER_QUERY)?;
            decode_prompt(get_mode_command(&query)?, &query, time, builder)?
        }
        AGENT_OUTPUT => new_event(Role::Assistant, message.get_message(AGENT_OUTPUT)?.get_text(1)),
        TOOL_CALL => {
            let call = message.get_message(TOOL_CALL)?;
            let subagent = call.get_message(19)?;
            let is_compaction = subagent.has_field(7);
            if is_compaction {
                return Ok(Some(subagent.get_bytes(1)));
            }
            if call.has_field(32) {
                *pending_questions = tools::parse_questions(&call.get_message(32)?)?;
                builder.push_events(render_questions(pending_questions, time));
            }
            builder.push_events(new_event(Role::Assistant, tools::parse_plan(&call)?));
            // Invalid activity leaves the remaining fields unknown.
            let event = builder.tool_detail.decode_call("call", None);
            Some(event.update_call(|decoded| _ = activity::fill_call(decoded, &call)))
        }
        TOOL_RESULT => {
            let result = message.get_message(TOOL_RESULT)?;
            builder.push_events(tools::parse_result(&result, pending_questions, time)?);
            builder.push_events(activity::decode_result(&result, builder.tool_detail));
            Some(Event::TOOL_RESULT)
        }
        TODO_UPDATE => {
            builder.push_events(builder.tool_detail.decode_item(|| {
                activity::decode_todo_change(&message.get_message(TODO_UPDATE).ok()?).map(ActivityItem::TodoChange)
            }));
            Some(Event::METADATA)
        }
        // Of the system queries, only the description of a new project is the user's text.
        SYSTEM_QUERY => new_event(Role::User, message.get_message(SYSTEM_QUERY)?.get_message(5)?.get_text(1))
            .or(Some(Event::CONTEXT)),
        24 => Some(Event::CONTEXT),
        CODE_REVIEW => {
            let comments = tools::join_texts(&message.get_message(CODE_REVIEW)?.get_message(1)?, 1, 2)?;
            new_event(Role::User, comments).or(Some(Event::METADATA))
        }
        REASONING => Some(Event::THINKING),
        SUMMARY => new_event(Role::Summary, message.get_message(SUMMARY)?.get_message(1)?.get_text(1))
            .or(Some(Event::METADATA)),
        SKILL_INVOCATION => {
            let invocation = message.get_message(SKILL_INVOCATION)?;
            let command = format!("/{}", invocation.get_message(1)?.get_message(1)?.get_text(2));
            builder.push_events([Event::CONTEXT]);
            decode_prompt(&command, &invocation.get_message(2)?, time, builder)?
        }
        0 | 6 | 18..=22 | 25..=28 | 30 => Some(Event::METADATA),
        number => Some(Event::from_unknown_type(&format!("message/{number}"))),
    };
    builder.push_events(event);
    Ok(None)
}

/// Warp stores `/plan TEXT` as a mode and the text.
fn get_mode_command(query: &ProtoMessage) -> Result<&'static str> {
    let command = match query.get_message(4)?.fields.first().map(|field| field.number) {
        Some(1) => "/plan",
        Some(2) => "/orchestrate",
        _ => "",
    };
    Ok(if query.get_bytes(1).starts_with(command.as_bytes()) { "" } else { command })
}

/// The user message for `query`, prefixed with `command`. Also sets `builder.cwd` if that is unset.
fn decode_prompt(
    command: &str,
    query: &ProtoMessage,
    time: Option<Timestamp>,
    builder: &mut DialogueBuilder,
) -> Result<Option<Event>> {
    let mut text = query.get_text(1);
    if !command.is_empty() {
        text = format!("{command} {text}").trim_end().to_owned();
    }
    let mut message = Message::new(Role::User, text, time);
    let context = query.get_message(2)?;
    if builder.cwd.is_none() {
        builder.cwd = text::non_blank(Some(context.get_message(1)?.get_text(1)));
    }
    for image in context.iter_repeated(7) {
        // The client stores raw bytes when it sends an image, and base64 when it restores one.
        let bytes = ProtoMessage::parse(image)?.get_bytes(1);
        let image = Image::from_bytes(bytes).or_else(|| Image::from_bytes(&base64::decode(bytes)?));
        builder.push_events(Event::attach_image(&mut message, image));
    }
    Ok(Event::from_non_blank(message))
}
