//! Decoding one line of a Qwen Code session.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::markup::{self, REMINDER_START};
use super::tools::{self, Interaction};
use crate::dialogue::{Message, Role};
use crate::readers::dialects::google_parts::{self, Part, RawParts};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr};
use crate::support::text;
use crate::support::time::Time;

const METADATA_SUBTYPES: &str = "ui_telemetry attribution_snapshot file_history_snapshot session_model session_source \
                                 parent_session branch_checkpoint turn_result turn_attempt goal_turn_end omni_recall \
                                 background_task_completed background_notification_delivery agent_bootstrap \
                                 agent_launch_prompt agent_retry agent_session_ready microcompaction input_rejected \
                                 session_clear session_approval_mode session_workflow_mode session_execution_engine \
                                 session_automatic_memory user_text_elements code_mode_tool_result tool_loop_end";
const OUT_OF_BAND_SUBTYPES: [&str; 4] =
    ["session_artifact_event", "session_artifact_snapshot", "session_sources_snapshot", "generated_ui_state"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawRecord<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    subtype: Option<BorrowedStr<'a>>,
    provenance: Option<BorrowedStr<'a>>,
    uuid: Option<String>,
    parent_uuid: Option<String>,
    #[serde(default)]
    timestamp: Time,
    message: Option<MessageContent<'a>>,
    system_payload: Option<&'a RawValue>,
    tool_call_result: Option<&'a RawValue>,
    model: Option<IgnoredAny>,
    #[serde(default)]
    asb_verbatim: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MessageContent<'a> {
    #[serde(borrow)]
    role: BorrowedStr<'a>,
    parts: RawParts<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SystemPayload<'a> {
    display_text: Option<String>,
    attachment_references: Option<Vec<IgnoredAny>>,
    as_user: Option<bool>,
    custom_title: Option<String>,
    user_text: Option<String>,
    status: Option<String>,
    phase: Option<String>,
    raw_command: Option<String>,
    sent_to_model: Option<bool>,
    #[serde(borrow)]
    output_history_items: Vec<OutputItem<'a>>,
    compressed_history: Vec<MessageContent<'a>>,
    info: Option<CompressionInfo>,
}

#[derive(Deserialize)]
struct OutputItem<'a> {
    #[serde(rename = "type", default, borrow)]
    kind: BorrowedStr<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CompressionInfo {
    trigger_reason: Option<String>,
}

/// The effect of a record on the state of its branch.
#[derive(Default)]
pub enum RecordEffect {
    #[default]
    None,
    /// The record is never the leaf.
    OutOfBand,
    Title(String),
    /// The request that the user's input was expanded into.
    Prompt,
    /// A user record that no command was expanded into.
    OtherInput,
    Reply,
    ToolResult,
    Rewind,
    /// The user's input for the next prompt, before the mentioned files were inserted.
    Mention(String),
    /// The command whose body is the next prompt.
    Command(String),
    /// A command that the client handled without the model.
    LocalCommand(String),
    Compaction {
        /// Whether a prompt without a reply stays in the context.
        keeps_prompt: bool,
        /// The messages that follow the summary in the model's context.
        kept_messages: Vec<Message>,
    },
}

pub struct SessionRecord {
    pub id: Option<String>,
    pub parent_id: Option<String>,
    pub events: Vec<Event>,
    pub effect: RecordEffect,
    pub interactions: Vec<Interaction>,
    pub time: Option<Timestamp>,
}

pub fn parse_record(bytes: &[u8], tool_detail: ToolDetail) -> serde_json::Result<SessionRecord> {
    let mut line: RawRecord = json::parse_record(bytes)?;
    let parts = line.message.take().unwrap_or_default().parts;
    let mut record = SessionRecord {
        id: line.uuid.take(),
        parent_id: line.parent_uuid.take(),
        events: Vec::new(),
        effect: RecordEffect::None,
        interactions: Vec::new(),
        time: line.timestamp.0,
    };
    let is_generated = line.is_generated()?;
    match (&*line.kind, line.subtype.as_deref().unwrap_or_default()) {
        ("user", "" | "mid_turn_user_message" | "agent_mention") if !is_generated => {
            record.decode_prompt(&line, parts.decode(tool_detail))?;
        }
        (
            "user",
            "" | "mid_turn_user_message" | "notification" | "cron" | "goal_runtime" | "agent_mention" | "agent_message",
        ) => {
            record.events = vec![Event::CONTEXT];
            record.effect = RecordEffect::OtherInput;
        }
        (kind @ ("user" | "assistant"), "realtime_message") => {
            let mut message = Message::new(if kind == "user" { Role::User } else { Role::Assistant }, "", record.time);
            record.events = google_parts::decode_prompt(&mut message, parts.decode(tool_detail), Some);
            record.interactions.push(Interaction::Message(message));
        }
        ("assistant", "") => record.decode_reply(&line, parts, tool_detail)?,
        ("tool_result", _) => {
            for response in parts.iter_responses() {
                record.interactions.extend(tools::parse_answers(response, line.tool_call_result)?);
            }
            record.events = vec![Event::TOOL_RESULT];
            record.events.extend(parts.iter_responses().filter_map(|response| response.to_event(tool_detail)));
            record.effect = RecordEffect::ToolResult;
        }
        (kind, "") => record.events = vec![Event::from_unknown_type(kind)],
        ("system", subtype) => record.decode_system_record(&line, subtype)?,
        (_, subtype) => record.events = vec![Event::from_unknown_type(subtype)],
    }
    // A managed record can refer by ID to dialogue that is stored elsewhere, so it always blocks a move.
    if !matches!(record.effect, RecordEffect::OutOfBand) {
        classify_unknown(&mut record.events, bytes);
    }
    Ok(record)
}

impl<'a> RawRecord<'a> {
    fn parse_payload(&self) -> serde_json::Result<SystemPayload<'a>> {
        json::decode_or_default(self.system_payload)
    }

    /// Whether another agent or an extension wrote this record instead of the user.
    fn is_generated(&self) -> serde_json::Result<bool> {
        Ok(match self.provenance.as_deref() {
            Some("external_agent") => true,
            Some("mod_prompt") => self.parse_payload()?.as_user != Some(true),
            _ => false,
        })
    }
}

impl SessionRecord {
    fn decode_prompt(&mut self, line: &RawRecord, parts: Vec<Part>) -> serde_json::Result<()> {
        let SystemPayload { display_text, attachment_references, .. } = line.parse_payload()?;
        let mut message = Message::new(Role::User, "", self.time);
        let mut events = markup::decode_user_parts(&mut message, parts, line.asb_verbatim);
        let reference_count = attachment_references.map_or(0, |references| references.len());
        events.extend(vec![Event::DROPPED_ATTACHMENT; reference_count.saturating_sub(message.images.len())]);
        message.text = text::non_blank(display_text).unwrap_or(message.text);
        if !line.asb_verbatim
            && let Some(answers) = tools::parse_deferred_answers(&message.text)
        {
            self.interactions.push(answers);
            message.text.clear();
            self.events = Event::prepend_message(message, events);
            self.effect = RecordEffect::OtherInput;
        } else {
            // A blank message is kept too, since an earlier record may have its text.
            events.insert(0, Event::Message(message));
            self.events = events;
            let has_subtype = line.subtype.as_deref().is_some_and(|subtype| !subtype.is_empty());
            self.effect = if has_subtype { RecordEffect::OtherInput } else { RecordEffect::Prompt };
        }
        Ok(())
    }

    fn decode_reply(&mut self, line: &RawRecord, parts: RawParts, tool_detail: ToolDetail) -> serde_json::Result<()> {
        for call in parts.iter_calls() {
            self.interactions.extend(tools::parse_call(call, self.time)?);
        }
        self.events =
            google_parts::decode_reply(Message::new(Role::Assistant, "", self.time), parts.decode(tool_detail));
        if line.model.is_some() {
            self.events.push(Event::Model);
        }
        self.effect = RecordEffect::Reply;
        Ok(())
    }

    fn decode_system_record(&mut self, line: &RawRecord, subtype: &str) -> serde_json::Result<()> {
        self.events = vec![Event::METADATA];
        match subtype {
            "goal_state" => self.interactions.extend(tools::parse_goal(line.system_payload)?),
            "rewind" => self.effect = RecordEffect::Rewind,
            "permission_context_snapshot" | "memory_catalog_snapshot" => self.events = vec![Event::CONTEXT],
            "chat_compression" => self.decode_compaction(line.parse_payload()?, line.asb_verbatim),
            "custom_title" => {
                self.events.clear();
                self.effect = RecordEffect::Title(line.parse_payload()?.custom_title.unwrap_or_default());
            }
            "at_command" => {
                let SystemPayload { user_text, status, .. } = line.parse_payload()?;
                // A failed mention may have no request, and the next request then belongs to another prompt.
                if status.as_deref() != Some("error")
                    && let Some(input) = text::non_blank(user_text)
                {
                    self.effect = RecordEffect::Mention(input);
                }
            }
            "slash_command" => self.effect = decode_command(line.parse_payload()?),
            _ if OUT_OF_BAND_SUBTYPES.contains(&subtype) => self.effect = RecordEffect::OutOfBand,
            _ if subtype.starts_with("managed_session_") => {
                self.events = vec![Event::from_unknown_type(subtype)];
                self.effect = RecordEffect::OutOfBand;
            }
            _ => self.events = vec![Event::classify_record_type(subtype, METADATA_SUBTYPES)],
        }
        Ok(())
    }

    fn decode_compaction(&mut self, payload: SystemPayload, is_verbatim: bool) {
        let mut entries = payload.compressed_history.into_iter();
        let first_entry = entries.next().filter(|entry| &*entry.role == "user").unwrap_or_default();
        let first_parts = first_entry.parts.decode(ToolDetail::None);
        let Some(stored_text) = first_parts.iter().find_map(Part::as_text) else { return };
        let mut summary = Message::new(Role::Summary, "", self.time);
        if is_verbatim {
            summary.append_paragraph(stored_text);
            self.effect = RecordEffect::Compaction { keeps_prompt: false, kept_messages: Vec::new() };
        } else if stored_text.starts_with(REMINDER_START) {
            // A history that starts with the startup context was pruned and not summarised.
            return;
        } else {
            summary.append_paragraph(markup::strip_summary_trailer(stored_text));
            let is_manual = payload.info.and_then(|info| info.trigger_reason).is_some_and(|reason| reason == "manual");
            let kept_messages = entries.filter_map(decode_history_entry).collect();
            self.effect = RecordEffect::Compaction { keeps_prompt: !is_manual, kept_messages };
        }
        self.events = vec![Event::Message(summary)];
    }
}

fn decode_command(payload: SystemPayload) -> RecordEffect {
    let Some(command) = text::non_blank(payload.raw_command) else { return RecordEffect::None };
    let output_items = payload.output_history_items;
    let has_local_reply = !output_items.is_empty() && output_items.iter().all(|item| &*item.kind == "assistant");
    let was_sent_to_model = payload.sent_to_model == Some(true);
    match payload.phase.as_deref() {
        Some("invocation") if was_sent_to_model => RecordEffect::Command(command),
        Some("result") if !was_sent_to_model && has_local_reply => RecordEffect::LocalCommand(command),
        _ => RecordEffect::None,
    }
}

fn decode_history_entry(entry: MessageContent) -> Option<Message> {
    let parts = entry.parts.decode(ToolDetail::None);
    if &*entry.role == "user" {
        let mut prompt = Message::new(Role::User, "", None);
        markup::decode_user_parts(&mut prompt, parts, false);
        return if prompt.is_blank() { None } else { Some(prompt) };
    }
    let events = google_parts::decode_reply(Message::new(Role::Assistant, "", None), parts);
    events.into_iter().find_map(Event::into_message)
}
