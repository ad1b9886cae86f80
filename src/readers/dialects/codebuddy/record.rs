//! Decoding one line of a CodeBuddy transcript.

use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::activity::{self, ResultRecord};
use super::markup::{self, HistoryReplay};
use super::tools::DialogueToolCall;
use crate::activity::ActivityItem;
use crate::dialogue::{Image, Message, Role};
use crate::readers::{Event, ToolDetail, classify_unknown};
use crate::support::json::{self, BorrowedStr, Content};
use crate::support::json_prefix::JsonPrefix;
use crate::support::text;
use crate::support::time::Time;

/// The record types that are not part of the chain. A `summary` record is only a label for the session list.
const METADATA_TYPES: &str = "session-meta file-history-snapshot summary turn-metrics turn-stats goal-result \
    goal-progress acp-terminal-state request-recovery model-usage credit-usage context-usage checkpoint-restore \
    ptc-execution";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TranscriptRecord<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    id: Option<String>,
    parent_id: Option<String>,
    logical_parent_id: Option<String>,
    #[serde(default)]
    timestamp: Time,
    role: Option<BorrowedStr<'a>>,
    content: Option<&'a RawValue>,
    provider_data: Option<ProviderData<'a>>,
    name: Option<BorrowedStr<'a>>,
    arguments: Option<&'a RawValue>,
    call_id: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
    /// Whether the goal of a `goal-result` was reached.
    ok: Option<&'a RawValue>,
    output: Option<&'a RawValue>,
    custom_title: Option<String>,
    ai_title: Option<String>,
    topic: Option<String>,
    cwd: Option<BorrowedStr<'a>>,
}

impl<'a> TranscriptRecord<'a> {
    fn decode_blocks(&self) -> serde_json::Result<Vec<ContentBlock<'a>>> {
        let content: Content<ContentBlock> = json::decode_or_default(self.content)?;
        Ok(content.into_blocks(|text| ContentBlock {
            kind: BorrowedStr("text".into()),
            text: Some(text),
            ..ContentBlock::default()
        }))
    }

    /// The text of all blocks, as paragraphs.
    fn decode_text(&self) -> serde_json::Result<String> {
        let texts: Vec<String> = self.decode_blocks()?.into_iter().filter_map(|block| block.text).collect();
        Ok(texts.join("\n\n"))
    }
}

/// A flag with JavaScript's truthiness. The client sets some flags to an object.
#[derive(Default, Clone, Copy)]
struct TruthyFlag(bool);

impl<'de> Deserialize<'de> for TruthyFlag {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(!matches!(<&RawValue>::deserialize(deserializer)?.get(), "false" | "null" | "0" | "\"\"")))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProviderData<'a> {
    is_compacted: TruthyFlag,
    is_summary: TruthyFlag,
    is_ptl_recovery: TruthyFlag,
    is_media_body_recovery: TruthyFlag,
    is_session_separator: TruthyFlag,
    skip_run: TruthyFlag,
    is_meta: TruthyFlag,
    is_compact_internal: TruthyFlag,
    is_additional_data: TruthyFlag,
    #[serde(rename = "__codebuddyAttachedContext")]
    attached_context: TruthyFlag,
    teammate_message: TruthyFlag,
    model: TruthyFlag,
    #[serde(borrow)]
    agent: Option<BorrowedStr<'a>>,
    /// A result's copy of the arguments of its call.
    arguments: Option<&'a RawValue>,
    tool_result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
    goal_status: Option<&'a RawValue>,
    compact_result_ids: Option<Vec<String>>,
    compact_retained_items: Option<Vec<RetainedItem<'a>>>,
}

impl ProviderData<'_> {
    fn is_compaction_summary(&self) -> bool {
        (self.is_compacted.0 || self.is_summary.0) && !self.is_ptl_recovery.0 && !self.is_media_body_recovery.0
    }

    fn is_injected_context(&self) -> bool {
        self.is_meta.0
            || self.is_compact_internal.0
            || self.is_additional_data.0
            || self.attached_context.0
            || self.teammate_message.0
    }
}

#[derive(Deserialize)]
struct RetainedItem<'a> {
    /// An index into `compact_result_ids`.
    index: usize,
    #[serde(borrow)]
    item: &'a RawValue,
}

#[derive(Default, Deserialize)]
struct ContentBlock<'a> {
    #[serde(rename = "type", borrow)]
    kind: BorrowedStr<'a>,
    text: Option<String>,
    blob_id: Option<BorrowedStr<'a>>,
    #[serde(alias = "image_url")]
    image: Option<&'a RawValue>,
}

/// The origin of a title, in ascending order of precedence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TitleSource {
    Topic,
    Generated,
    Custom,
}

/// How a record changes the reader's state.
pub enum RecordEffect {
    Link(ChainLink),
    /// A rewind to the record with this ID, or to before the first record.
    Rewind(Option<String>),
    Title(TitleSource, String),
    /// A goal was set outside the chain, as the desktop application does. The events contain its message.
    Goal,
    /// Activity that is recorded outside the chain, and belongs to its leaf.
    Activity,
    None,
}

/// The position and the kind of a record that is part of the chain.
#[derive(Default)]
pub struct ChainLink {
    pub id: Option<String>,
    pub parent_id: Option<String>,
    /// The model's context starts at this record.
    pub resets_context: bool,
    /// The reply of the compaction agent, which a summary record may repeat.
    pub is_summary_draft: bool,
    pub is_prompt: bool,
    /// The message is a plan, which both a call and its result can contain.
    pub is_plan: bool,
    pub is_tool_result: bool,
    /// For a summary: the ID of every record that stays in the context after it, with the events of its embedded copy.
    pub retained_records: Vec<(String, Vec<Event>)>,
}

pub struct DecodedRecord {
    pub effect: RecordEffect,
    pub events: Vec<Event>,
    /// Set only by [`parse_for_listing`].
    pub cwd: Option<String>,
}

impl DecodedRecord {
    fn new(effect: RecordEffect, events: Vec<Event>) -> Self {
        Self { effect, events, cwd: None }
    }

    fn from_title(source: TitleSource, title: Option<String>) -> Self {
        let effect = text::non_blank(title).map_or(RecordEffect::None, |title| RecordEffect::Title(source, title));
        Self::new(effect, Vec::new())
    }
}

/// Parses `line` with its working directory, and without loading blobs.
pub fn parse_for_listing(line: &[u8]) -> serde_json::Result<DecodedRecord> {
    let mut record: TranscriptRecord = json::parse_record(line)?;
    let cwd = record.cwd.take().map(String::from);
    let parser = RecordParser { tool_detail: ToolDetail::None, blob_directory: None };
    Ok(DecodedRecord { cwd, ..parser.decode_record(record)? })
}

/// The time of `line`, if it contains a message.
pub fn parse_message_time(line: &[u8]) -> serde_json::Result<Option<Timestamp>> {
    Ok(parse_for_listing(line)?.events.into_iter().find_map(|event| event.into_message()?.time))
}

/// The title that `line` sets, if any.
pub fn parse_title(line: &[u8]) -> serde_json::Result<Option<(TitleSource, String)>> {
    match parse_for_listing(line)?.effect {
        RecordEffect::Title(source, title) => Ok(Some((source, title))),
        _ => Ok(None),
    }
}

#[derive(Clone, Copy)]
pub struct RecordParser<'a> {
    pub tool_detail: ToolDetail,
    pub blob_directory: Option<&'a Path>,
}

impl RecordParser<'_> {
    pub fn parse_line(self, line: &[u8]) -> serde_json::Result<DecodedRecord> {
        let mut record = self.decode_record(json::parse_record(line)?)?;
        classify_unknown(&mut record.events, line);
        Ok(record)
    }

    fn decode_record(self, mut record: TranscriptRecord) -> serde_json::Result<DecodedRecord> {
        let provider_data = record.provider_data.take().unwrap_or_default();
        let parent_id = text::non_blank(record.parent_id.take()).or(text::non_blank(record.logical_parent_id.take()));
        let mut link = ChainLink { id: record.id.take(), parent_id, ..ChainLink::default() };
        let time = record.timestamp.0;
        Ok(match &*record.kind {
            "message" => {
                let events = self.decode_message(&record, &provider_data, &mut link)?;
                if link.resets_context {
                    link.retained_records = self.decode_retained_records(provider_data)?;
                }
                DecodedRecord::new(RecordEffect::Link(link), events)
            }
            "reasoning" => DecodedRecord::new(RecordEffect::Link(link), vec![Event::THINKING]),
            "function_call" => {
                let tool_name = record.name.unwrap_or_default();
                let mut events =
                    vec![activity::decode_call(&tool_name, record.arguments, record.call_id, self.tool_detail)];
                if let Some(call) = DialogueToolCall::parse(&tool_name, record.arguments) {
                    link.is_plan = call.is_plan();
                    events.splice(..0, call.render_call(provider_data.tool_result, time));
                }
                DecodedRecord::new(RecordEffect::Link(link), events)
            }
            "function_call_result" | "function_call_output" => {
                let mut events = vec![Event::TOOL_RESULT];
                link.is_tool_result = true;
                let tool_name = &record.name.unwrap_or_default();
                if let Some(call) = DialogueToolCall::parse(tool_name, provider_data.arguments) {
                    link.is_plan = call.is_plan();
                    events.extend(call.render_result(record.output, provider_data.tool_result, time));
                }
                if self.tool_detail.has_activity() {
                    let TranscriptRecord { call_id, status, output, .. } = record;
                    let ProviderData { tool_result: details, error, .. } = provider_data;
                    events.extend(
                        ResultRecord { tool_name, call_id, status, output, details, error }
                            .decode_activity(self.tool_detail),
                    );
                }
                DecodedRecord::new(RecordEffect::Link(link), events)
            }
            kind if self.tool_detail.has_activity()
                && activity::ends_goal(kind, record.ok, provider_data.goal_status) =>
            {
                DecodedRecord::new(RecordEffect::Activity, vec![Event::METADATA, ActivityItem::GoalEnded.into()])
            }
            "goal-state" => match provider_data.goal_status.and_then(parse_goal_command) {
                Some(command) => DecodedRecord::new(
                    RecordEffect::Goal,
                    vec![Event::Message(Message::new(Role::User, command, time))],
                ),
                None => DecodedRecord::new(RecordEffect::None, vec![Event::METADATA]),
            },
            "resend-fork-notice" => DecodedRecord::new(RecordEffect::Rewind(link.parent_id), vec![Event::METADATA]),
            "custom-title" => DecodedRecord::from_title(TitleSource::Custom, record.custom_title),
            "ai-title" => DecodedRecord::from_title(TitleSource::Generated, record.ai_title),
            "topic" => DecodedRecord::from_title(TitleSource::Topic, record.topic),
            kind => {
                let event = Event::classify_record_type(kind, METADATA_TYPES);
                let is_in_chain = matches!(event, Event::Unknown { .. }) && link.parent_id.is_some();
                DecodedRecord::new(if is_in_chain { RecordEffect::Link(link) } else { RecordEffect::None }, vec![event])
            }
        })
    }

    fn decode_retained_records(self, provider_data: ProviderData) -> serde_json::Result<Vec<(String, Vec<Event>)>> {
        let ids = provider_data.compact_result_ids.unwrap_or_default();
        let mut retained_records: Vec<_> = ids.into_iter().map(|id| (id, Vec::new())).collect();
        for RetainedItem { index, item } in provider_data.compact_retained_items.unwrap_or_default() {
            let mut record: TranscriptRecord = json::decode_raw(item)?;
            // Ignoring the retained items of a retained summary bounds the recursion depth.
            if let Some(nested_data) = &mut record.provider_data {
                nested_data.compact_retained_items = None;
            }
            if let Some((_, events)) = retained_records.get_mut(index) {
                *events = self.decode_record(record)?.events;
            }
        }
        Ok(retained_records)
    }

    fn decode_message(
        self,
        record: &TranscriptRecord,
        provider_data: &ProviderData,
        link: &mut ChainLink,
    ) -> serde_json::Result<Vec<Event>> {
        let time = record.timestamp.0;
        let is_compaction_agent = provider_data.agent.as_deref() == Some("compact");
        Ok(match record.role.as_deref().unwrap_or_default() {
            "system" if provider_data.is_session_separator.0 => {
                link.resets_context = true;
                vec![Event::Message(Message::new_context_reset(time))]
            }
            "system" => vec![Event::SYSTEM_TEXT],
            "user" if provider_data.is_compaction_summary() => {
                link.resets_context = true;
                decode_summary(&record.decode_text()?, provider_data, time)
            }
            "assistant" if provider_data.skip_run.0 => {
                let stop = self.tool_detail.decode_item(|| {
                    activity::find_stop_reason(&record.decode_text().ok()?, provider_data.error).map(ActivityItem::Stop)
                });
                [Event::SYSTEM_TEXT].into_iter().chain(stop).collect()
            }
            "assistant" if is_compaction_agent => match markup::extract_draft_summary(&record.decode_text()?) {
                Some(summary) => {
                    link.resets_context = true;
                    link.is_summary_draft = true;
                    vec![Event::Message(Message::new(Role::Summary, summary, time))]
                }
                None => vec![Event::CONTEXT],
            },
            "user" | "assistant" if is_compaction_agent || provider_data.is_injected_context() => vec![Event::CONTEXT],
            "user" if provider_data.skip_run.0 => {
                let text = record.decode_text().unwrap_or_default();
                match markup::parse_local_request(&text) {
                    Some(command) => vec![Event::Message(Message::new(Role::User, command, time))],
                    None if self.tool_detail.has_activity() => [Event::CONTEXT]
                        .into_iter()
                        .chain(activity::decode_user_command(&text, self.tool_detail))
                        .collect(),
                    None => vec![Event::CONTEXT],
                }
            }
            "user" => {
                let events = self.convert_blocks(Message::new(Role::User, "", time), record.decode_blocks()?);
                link.is_prompt = events.iter().any(|event| matches!(event, Event::Message(_) | Event::Dropped(_)));
                events
            }
            "assistant" => {
                let mut events = self.convert_blocks(Message::new(Role::Assistant, "", time), record.decode_blocks()?);
                if provider_data.model.0 {
                    events.push(Event::Model);
                }
                events
            }
            role => vec![Event::from_unknown_type(role)],
        })
    }

    /// Adds the text and images of `blocks` to `message`, and returns it before the other events.
    fn convert_blocks(self, mut message: Message, blocks: Vec<ContentBlock>) -> Vec<Event> {
        let mut events = Vec::new();
        for block in blocks {
            match &*block.kind {
                "input_text" | "output_text" | "text" => {
                    let stored_text = block.text.unwrap_or_default();
                    if message.role == Role::User
                        && let prompt = markup::strip_client_markup(&stored_text)
                        && prompt.len() != stored_text.len()
                    {
                        events.push(Event::CONTEXT);
                        message.append_paragraph(prompt);
                    } else {
                        message.append_paragraph(stored_text);
                    }
                }
                "image_blob_ref" => {
                    let image =
                        self.blob_directory.zip(block.blob_id).and_then(|(directory, id)| read_blob(directory, &id));
                    events.extend(Event::attach_image(&mut message, image));
                }
                "input_image" | "image" => {
                    let image =
                        block.image.and_then(|url| Image::from_data_url(&json::decode_raw::<BorrowedStr>(url).ok()?));
                    events.extend(Event::attach_image(&mut message, image));
                }
                "input_file" => events.push(Event::DROPPED_ATTACHMENT),
                kind => events.push(Event::from_unknown_type(kind)),
            }
        }
        Event::prepend_message(message, events)
    }
}

fn decode_summary(stored_text: &str, provider_data: &ProviderData, time: Option<Timestamp>) -> Vec<Event> {
    if !provider_data.is_summary.0
        && let Some(replay) = HistoryReplay::parse(stored_text)
    {
        let mut events = vec![Event::ToolCall(None); replay.tool_call_count];
        events.extend(std::iter::repeat_n(Event::CONTEXT, replay.reminder_count));
        return Event::prepend_message(Message::new(Role::Summary, replay.text, time), events);
    }
    vec![Event::Message(Message::new(Role::Summary, markup::unwrap_summary(stored_text), time))]
}

/// The command that is equivalent to `status`, if that sets a goal.
fn parse_goal_command(status: &RawValue) -> Option<String> {
    let status = JsonPrefix::new(status.get().as_bytes());
    match &*status.get_string("kind")? {
        "set" | "paused" => Some(format!("/goal {}", status.get_string("condition")?.trim())),
        _ => None,
    }
}

/// Locates a blob only by its SHA-256 `blob_id`. The block's `blob_path` may be stale, and could name any file.
fn read_blob(blob_directory: &Path, blob_id: &str) -> Option<Image> {
    if blob_id.len() != 64 || !blob_id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return None;
    }
    let shard_directory = blob_directory.join(&blob_id[..2]);
    ["png", "jpg", "gif", "webp"]
        .into_iter()
        .find_map(|extension| Image::from_file(&shard_directory.join(format!("{blob_id}.{extension}"))))
}
