//! Decoding one line of Kimi Code's log.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::activity;
use super::media::MediaDirectories;
use super::part::{self, ContentPart, RawToolCall, is_image_note};
use super::tools::{self, APPROVAL_RECORD_TYPE, Interaction};
use crate::dialogue::{Message, Role};
use crate::manifest::EventKind;
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::time::Time;

/// The origins of the user-role messages that the client generates.
const INJECTED_ORIGINS: &str = "injection shell_command system_trigger task cron_job cron_missed hook_result retry \
                                skill_activation plugin_command";
/// The namespaces (the part of a type before its first dot) whose records contain no dialogue.
const METADATA_NAMESPACES: &str = "llm mcp tools tool_select usage token_counting file_history full_compaction \
                                   micro_compaction auto_review changeNotifier interruptionReminder config \
                                   environment plugin cron task background subagent";
const METADATA_TYPES: &str = "metadata forked context.undone context.spliced context.update_token_count turn.prompt \
                              turn.steer turn.cancel turn.ended prompt.aborted prompt.completed prompt.steered \
                              permission.set_mode plan.revision plan_mode.enter plan_mode.cancel plan_mode.exit \
                              swarm_mode.enter swarm_mode.exit tower_mode.enter tower_mode.exit goal.clear \
                              goal.account_usage goal.continuation";
const SKILL_SOURCE: &str = "skill activation";
const HOOK_SOURCE: &str = "user prompt submit hook";

/// The schema of `message` and `event` depends on the record's type, so they stay raw until that is matched.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawRecord<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    #[serde(default)]
    time: Time,
    message: Option<&'a RawValue>,
    event: Option<&'a RawValue>,
    #[serde(default)]
    asb_verbatim: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContextMessage<'a> {
    #[serde(borrow)]
    role: BorrowedStr<'a>,
    content: Option<&'a RawValue>,
    tool_calls: Option<Vec<RawToolCall<'a>>>,
    tool_call_id: Option<BorrowedStr<'a>>,
    is_error: Option<&'a RawValue>,
    origin: Option<MessageOrigin<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MessageOrigin<'a> {
    #[serde(borrow)]
    kind: Option<BorrowedStr<'a>>,
    trigger: Option<BorrowedStr<'a>>,
    skill_activations: Option<Vec<MessageOrigin<'a>>>,
    skill_name: Option<BorrowedStr<'a>>,
    skill_args: Option<BorrowedStr<'a>>,
    plugin_id: Option<BorrowedStr<'a>>,
    command_name: Option<BorrowedStr<'a>>,
    command_args: Option<BorrowedStr<'a>>,
    is_error: Option<&'a RawValue>,
}

impl MessageOrigin<'_> {
    /// The slash command that ran this skill or plugin command.
    fn format_command(&self) -> Option<String> {
        let name = match &self.skill_name {
            Some(name) => name.to_string(),
            None => format!("{}:{}", self.plugin_id.as_deref()?, self.command_name.as_deref()?),
        };
        let arguments = self.skill_args.as_deref().or(self.command_args.as_deref()).unwrap_or_default();
        Some(format!("/{name} {}", arguments.trim()).trim_end().to_owned())
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LoopEvent<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    part: Option<ContentPart<'a>>,
    name: Option<BorrowedStr<'a>>,
    args: Option<&'a RawValue>,
    tool_call_id: Option<BorrowedStr<'a>>,
    display: Option<&'a RawValue>,
    result: Option<ToolResult<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    #[serde(borrow)]
    output: Option<&'a RawValue>,
    is_error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CompactionRecord<'a> {
    #[serde(borrow)]
    summary: Option<&'a RawValue>,
    context_summary: Option<&'a RawValue>,
    compacted_count: Option<usize>,
    count: Option<usize>,
    kept_user_message_count: Option<usize>,
    legacy_tail: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BranchSwitch {
    pub branch: String,
    pub base: BranchBase,
    /// The line that repeats this switch as an undo, for older clients.
    pub legacy_undo_line: Option<usize>,
}

#[derive(Deserialize)]
pub struct BranchBase {
    pub branch: String,
    pub line: usize,
}

#[derive(Deserialize)]
struct UndoRecord {
    count: usize,
}

/// The effect of a record on the model's context.
pub enum ContextChange {
    None,
    Append {
        starts_turn: bool,
    },
    BeginReply,
    ExtendReply,
    EndReply,
    /// Dialogue or activity that is not a message of the context, and is attached to the last one.
    Attach,
    /// The objective of a new goal. It repeats the next prompt if `/goal` set it.
    CreateGoal(String, Option<Timestamp>),
    /// The model calls the tool that creates a goal.
    CallCreateGoal,
    /// A summary replaces the oldest `covered_count` messages.
    Compact {
        covered_count: usize,
    },
    Clear(Option<Timestamp>),
    Undo {
        turn_count: usize,
    },
    Switch(BranchSwitch),
}

impl ContextChange {
    /// Whether the calls before this change can no longer get a result.
    pub fn ends_turn(&self) -> bool {
        matches!(self, Self::Append { starts_turn: true } | Self::Switch(_) | Self::Undo { .. })
    }
}

pub struct WireRecord {
    pub change: ContextChange,
    pub events: Vec<Event>,
    pub interactions: Vec<Interaction>,
    pub time: Option<Timestamp>,
}

const APPEND: ContextChange = ContextChange::Append { starts_turn: false };

pub fn parse_record(
    bytes: &[u8],
    tool_detail: ToolDetail,
    media: Option<MediaDirectories>,
) -> serde_json::Result<WireRecord> {
    let line: RawRecord = json::parse_record(bytes)?;
    let time = line.time.0;
    let mut interactions = Vec::new();
    let (change, mut events) = match &*line.kind {
        "context.append_message" => parse_message(&line, tool_detail, media, &mut interactions)?,
        "context.append_loop_event" => parse_loop_event(&line, tool_detail, &mut interactions)?,
        "context.apply_compaction" => decode_compaction(json::parse_record(bytes)?, time)?,
        "context.clear" => (ContextChange::Clear(time), vec![Event::METADATA]),
        "context.undo" => {
            (ContextChange::Undo { turn_count: json::parse_record::<UndoRecord>(bytes)?.count }, vec![Event::METADATA])
        }
        "agent.switched" => (ContextChange::Switch(json::parse_record(bytes)?), vec![Event::METADATA]),
        "profile.bind" => (ContextChange::None, vec![Event::SYSTEM_TEXT, Event::Model]),
        kind @ ("goal.create" | "goal.update") => parse_goal(kind, &json::parse_record(bytes)?, time),
        kind @ ("interaction.request" | "interaction.resolved" | APPROVAL_RECORD_TYPE) => {
            let record = json::parse_record(bytes)?;
            interactions.extend(match kind {
                "interaction.request" => tools::parse_request(&record),
                "interaction.resolved" => tools::parse_resolution(&record),
                _ => tools::parse_approval(&record, time),
            });
            (ContextChange::None, vec![Event::METADATA])
        }
        kind if let Some(activity) = tool_detail.decode_item(|| activity::decode_state_change(kind, bytes)) => {
            (ContextChange::Attach, vec![Event::METADATA, activity])
        }
        kind if is_listed(METADATA_NAMESPACES, kind.split('.').next().unwrap_or_default()) => {
            (ContextChange::None, vec![Event::METADATA])
        }
        kind => (ContextChange::None, vec![Event::classify_record_type(kind, METADATA_TYPES)]),
    };
    classify_unknown(&mut events, bytes);
    Ok(WireRecord { change, events, interactions, time })
}

/// Whether `name` is one of the whitespace-separated `names`.
fn is_listed(names: &str, name: &str) -> bool {
    names.split_ascii_whitespace().any(|candidate| candidate == name)
}

fn parse_goal(kind: &str, record: &Value, time: Option<Timestamp>) -> (ContextChange, Vec<Event>) {
    match record["objective"].as_str() {
        Some(objective) if kind == "goal.create" => {
            (ContextChange::CreateGoal(objective.into(), time), vec![Event::METADATA])
        }
        Some(objective) if record["actor"] == "user" => {
            (ContextChange::Attach, vec![Event::Message(format_goal(objective, time))])
        }
        _ => (ContextChange::None, vec![Event::METADATA]),
    }
}

pub fn format_goal(objective: &str, time: Option<Timestamp>) -> Message {
    Message::new(Role::User, format!("/goal {objective}"), time)
}

fn parse_message(
    line: &RawRecord,
    tool_detail: ToolDetail,
    media: Option<MediaDirectories>,
    interactions: &mut Vec<Interaction>,
) -> serde_json::Result<(ContextChange, Vec<Event>)> {
    let ContextMessage { role, content, tool_calls, tool_call_id, is_error, origin } =
        json::decode_or_default(line.message)?;
    let origin = origin.unwrap_or_default();
    let is_command = origin.trigger.as_deref() == Some("user-slash");
    Ok(match (&*role, origin.kind.as_deref().unwrap_or("user")) {
        (_, "compaction_summary") => {
            let events = part::decode_plain_parts(Role::Summary, line.time.0, part::parse_parts(content)?);
            (ContextChange::Compact { covered_count: usize::MAX }, events)
        }
        ("user", "user") => (
            ContextChange::Append { starts_turn: true },
            parse_prompt(line, part::parse_parts(content)?, &origin, media),
        ),
        ("user", "skill_activation" | "plugin_command") if is_command => {
            let command = Message::new(Role::User, origin.format_command().unwrap_or_default(), line.time.0);
            // The first text is the expanded command, and the user's attachments follow it.
            let mut is_first = true;
            let is_injected = |part: &ContentPart| std::mem::take(&mut is_first) || part.get_source().is_some();
            (
                ContextChange::Append { starts_turn: true },
                part::decode_parts(command, part::parse_parts(content)?, media, is_injected),
            )
        }
        ("user", kind) if is_listed(INJECTED_ORIGINS, kind) => {
            let mut events = vec![Event::CONTEXT];
            if kind == "shell_command" {
                events.extend(activity::decode_user_command(content, origin.is_error, tool_detail));
            }
            (ContextChange::Append { starts_turn: is_command }, events)
        }
        ("user", kind) => (APPEND, vec![Event::from_unknown_type(kind)]),
        ("assistant", _) => {
            let mut events = part::decode_plain_parts(Role::Assistant, line.time.0, part::parse_parts(content)?);
            for call in tool_calls.into_iter().flatten() {
                let (event, interaction) = call.parse(tool_detail)?;
                events.push(event);
                interactions.extend(interaction);
            }
            (APPEND, events)
        }
        ("tool", _) => {
            let call_id = tool_call_id.unwrap_or_default();
            interactions.push(tools::parse_result(&call_id, content)?);
            let result = tool_detail.decode_result(Some(&call_id), || match is_error {
                Some(_) => activity::decode_result(content, is_error, tool_detail),
                // A session that was migrated from the older client keeps that client's results.
                None => activity::decode_legacy_result(content, tool_detail),
            });
            (APPEND, [Event::TOOL_RESULT].into_iter().chain(result).collect())
        }
        ("system", _) => (APPEND, vec![Event::SYSTEM_TEXT]),
        (role, _) => (APPEND, vec![Event::from_unknown_type(role)]),
    })
}

fn parse_prompt(
    line: &RawRecord,
    parts: Vec<ContentPart>,
    origin: &MessageOrigin,
    media: Option<MediaDirectories>,
) -> Vec<Event> {
    let skills = origin.skill_activations.as_deref().unwrap_or_default();
    // In releases without `meta.source`, a message starts with one part per skill.
    let is_marked = parts.iter().any(|part| part.get_source() == Some(SKILL_SOURCE));
    let mut unmarked_skills = skills.iter().skip(if is_marked { skills.len() } else { 0 });
    let is_injected = |part: &ContentPart| match part.get_source() {
        Some(SKILL_SOURCE | HOOK_SOURCE) => true,
        None if unmarked_skills.next().is_some() => true,
        _ => !line.asb_verbatim && part.text.as_deref().is_some_and(is_image_note),
    };
    let events = part::decode_parts(Message::new(Role::User, "", line.time.0), parts, media, is_injected);
    if matches!(events.first(), Some(Event::Message(_))) {
        return events;
    }
    // A prompt of only skills has no user text.
    let commands: Vec<String> = skills.iter().filter_map(MessageOrigin::format_command).collect();
    Event::prepend_message(Message::new(Role::User, commands.join(" "), line.time.0), events)
}

fn parse_loop_event(
    line: &RawRecord,
    tool_detail: ToolDetail,
    interactions: &mut Vec<Interaction>,
) -> serde_json::Result<(ContextChange, Vec<Event>)> {
    let event: LoopEvent = json::decode_or_default(line.event)?;
    let call_id = event.tool_call_id.unwrap_or_default();
    let (change, event) = match &*event.kind {
        "content.part" => {
            let events = part::decode_plain_parts(Role::Assistant, line.time.0, Vec::from_iter(event.part));
            return Ok((ContextChange::ExtendReply, events));
        }
        "step.begin" => (ContextChange::BeginReply, Event::METADATA),
        "tool.call" => {
            let name = event.name.unwrap_or_default();
            interactions.extend(tools::parse_call(&name, &call_id, event.args, event.display)?);
            let change =
                if &*name == "CreateGoal" { ContextChange::CallCreateGoal } else { ContextChange::ExtendReply };
            (change, tool_detail.decode_call(&name, event.args.map(RawValue::get)).with_call_id(Some(&call_id)))
        }
        "tool.result" => {
            let ToolResult { output, is_error } = event.result.unwrap_or_default();
            interactions.push(tools::parse_result(&call_id, output)?);
            let result =
                tool_detail.decode_result(Some(&call_id), || activity::decode_result(output, is_error, tool_detail));
            return Ok((APPEND, [Event::TOOL_RESULT].into_iter().chain(result).collect()));
        }
        "step.end" => (ContextChange::EndReply, Event::METADATA),
        kind => (ContextChange::None, Event::from_unknown_type(kind)),
    };
    Ok((change, vec![event]))
}

fn decode_compaction(
    record: CompactionRecord,
    time: Option<Timestamp>,
) -> serde_json::Result<(ContextChange, Vec<Event>)> {
    let content = match record.summary.or(record.context_summary) {
        Some(message) if message.get().starts_with('{') => json::decode_raw::<ContextMessage>(message)?.content,
        text => text,
    };
    let mut events = part::decode_plain_parts(Role::Summary, time, part::parse_parts(content)?);
    if !matches!(events.first(), Some(Event::Message(_))) {
        events.push(Event::Filtered(EventKind::Compaction));
    }
    let keeps_tail = record.legacy_tail.unwrap_or(record.kept_user_message_count.is_none());
    let covered_count =
        if keeps_tail { record.compacted_count.or(record.count).unwrap_or(usize::MAX) } else { usize::MAX };
    Ok((ContextChange::Compact { covered_count }, events))
}
