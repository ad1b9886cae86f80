//! The message parts of Google's API, which Gemini CLI and Qwen Code store unchanged.

use std::fmt;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::activity::{Outcome, ToolResult};
use crate::dialogue::{Image, Message};
use crate::readers::{Event, ToolDetail};
use crate::support::json::{self, BorrowedStr};

/// The synthetic assistant message that both clients insert after a summary.
pub const ACKNOWLEDGEMENT: &str = "Got it. Thanks for the additional context!";
/// The text parts that delimit the content of the files that a prompt mentions.
pub const FILES_START: &str = "\n--- Content from referenced files ---";
pub const FILES_END: &str = "\n--- End of content ---";

#[derive(Debug, Clone)]
pub enum Part {
    Text(String),
    Image(Image),
    Other(Event),
}

impl Part {
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

#[derive(Deserialize)]
pub struct FunctionCall<'a> {
    pub id: Option<BorrowedStr<'a>>,
    #[serde(default, borrow)]
    pub name: BorrowedStr<'a>,
    pub args: Option<&'a RawValue>,
}

impl FunctionCall<'_> {
    pub fn to_event(&self, tool_detail: ToolDetail) -> Event {
        tool_detail.decode_call(&self.name, self.args.map(RawValue::get)).with_call_id(self.id.as_deref())
    }

    pub fn parse_arguments(&self) -> serde_json::Result<Value> {
        json::decode_or_default(self.args)
    }
}

/// The result of a call. Its body stays raw unless the tool is one whose result can contain dialogue.
#[derive(Deserialize)]
pub struct FunctionResponse<'a> {
    pub id: Option<BorrowedStr<'a>>,
    #[serde(default, borrow)]
    pub name: BorrowedStr<'a>,
    response: Option<&'a RawValue>,
}

impl FunctionResponse<'_> {
    /// The text that the tool returned, which is empty for an error.
    pub fn parse_output(&self) -> serde_json::Result<String> {
        let body: Value = json::decode_or_default(self.response)?;
        Ok(body["output"].as_str().unwrap_or_default().to_owned())
    }

    pub fn to_event(&self, tool_detail: ToolDetail) -> Option<Event> {
        tool_detail.decode_result(self.id.as_deref(), || {
            let body: Value = json::decode_lenient(self.response);
            let error = body["error"].as_str();
            decode_result(error.or(body["output"].as_str()).unwrap_or_default(), error.is_some(), tool_detail)
        })
    }
}

/// A command with a non-zero status can be a successful call. The client appends the status to its output as one of
/// several labelled lines.
fn decode_result(text: &str, is_error: bool, tool_detail: ToolDetail) -> ToolResult {
    const LABELS: [&str; 5] = ["Exit Code: ", "Error: (none)", "Signal: ", "Background PIDs: ", "Process Group PGID: "];
    if is_error && text.starts_with("[Operation Cancelled]") {
        let is_rejected = ["denied", "did not allow"].iter().any(|phrase| text.contains(phrase));
        return ToolResult::new(if is_rejected { Outcome::Rejected } else { Outcome::Interrupted }, String::new());
    }
    let mut output = text.strip_circumfix("<untrusted_context>\n", "\n</untrusted_context>").unwrap_or(text);
    let mut outcome = Outcome::from_error_flag(is_error);
    while let Some((before, line)) = output.rsplit_once('\n')
        && LABELS.iter().any(|label| line.starts_with(label))
    {
        output = before;
        if let Some(Ok(exit_status)) = line.strip_prefix(LABELS[0]).map(str::parse)
            && exit_status != 0
        {
            outcome = Outcome::from_exit_status(exit_status);
            break;
        }
    }
    ToolResult::new(outcome, tool_detail.extract_output(output.trim_prefix("Output: ")))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MediaData {
    mime_type: Option<String>,
    data: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawPart<'a> {
    text: Option<String>,
    #[serde(borrow)]
    thought: Option<&'a RawValue>,
    inline_data: Option<MediaData>,
    file_data: Option<MediaData>,
    function_call: Option<FunctionCall<'a>>,
    function_response: Option<FunctionResponse<'a>>,
    executable_code: Option<IgnoredAny>,
    code_execution_result: Option<IgnoredAny>,
    thought_signature: Option<IgnoredAny>,
}

impl RawPart<'_> {
    fn into_part(self, tool_detail: ToolDetail) -> Part {
        let is_image = |mime: &str| mime.starts_with("image/");
        Part::Other(match self {
            Self { function_call: Some(call), .. } => call.to_event(tool_detail),
            Self { thought: Some(flag), .. } if flag.get() != "false" => Event::THINKING,
            Self { text: Some(text), .. } => return Part::Text(text),
            Self { inline_data: Some(MediaData { mime_type: Some(mime), data: Some(data) }), .. }
                if is_image(&mime) =>
            {
                return Part::Image(Image { mime, data });
            }
            Self { inline_data: Some(blob), .. } | Self { file_data: Some(blob), .. } => {
                if blob.mime_type.as_deref().is_some_and(is_image) {
                    Event::DROPPED_IMAGE
                } else {
                    Event::DROPPED_ATTACHMENT
                }
            }
            Self { function_response: Some(_), .. } | Self { code_execution_result: Some(_), .. } => Event::TOOL_RESULT,
            Self { executable_code: Some(_), .. } => tool_detail.decode_call("code", None),
            Self { thought_signature: Some(_), .. } => Event::THINKING,
            _ => Event::from_unknown_type("part"),
        })
    }
}

/// A string, one part, or an array of strings and parts.
#[derive(Default)]
pub struct RawParts<'a>(Vec<RawPart<'a>>);

impl<'a> RawParts<'a> {
    pub fn iter_calls(&self) -> impl Iterator<Item = &FunctionCall<'a>> {
        self.0.iter().filter_map(|fields| fields.function_call.as_ref())
    }

    pub fn iter_responses(&self) -> impl Iterator<Item = &FunctionResponse<'a>> {
        self.0.iter().filter_map(|fields| fields.function_response.as_ref())
    }

    pub fn decode(self, tool_detail: ToolDetail) -> Vec<Part> {
        let results = Vec::from_iter(self.iter_responses().filter_map(|response| response.to_event(tool_detail)));
        let parts = self.0.into_iter().map(|fields| fields.into_part(tool_detail));
        parts.chain(results.into_iter().map(Part::Other)).collect()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for RawParts<'a> {
    // An untagged enum would buffer each part, tool output included.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PartsVisitor;
        impl<'de> Visitor<'de> for PartsVisitor {
            type Value = RawParts<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string, a part or an array of them")
            }

            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(RawParts::default())
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(RawParts(vec![RawPart { text: Some(text.to_owned()), ..RawPart::default() }]))
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
                Ok(RawParts(vec![RawPart::deserialize(MapAccessDeserializer::new(fields))?]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                let items = Vec::<RawParts>::deserialize(SeqAccessDeserializer::new(items))?;
                Ok(RawParts(items.into_iter().flat_map(|item| item.0).collect()))
            }
        }

        deserializer.deserialize_any(PartsVisitor)
    }
}

/// Appends the text of the model's `parts` to `message`. Returns `message`, unless it is blank, and the other events.
pub fn decode_reply(mut message: Message, parts: Vec<Part>) -> Vec<Event> {
    let mut events = Vec::new();
    let mut paragraph = String::new();
    for part in parts {
        match part {
            Part::Text(text) if paragraph.is_empty() => paragraph = text,
            // Adjacent texts are chunks of one stream, which can be split inside a word.
            Part::Text(text) => paragraph.push_str(&text),
            Part::Image(_) => events.push(Event::DROPPED_IMAGE),
            Part::Other(event) => {
                if matches!(event, Event::ToolCall(_)) {
                    message.append_paragraph(std::mem::take(&mut paragraph));
                }
                events.push(event);
            }
        }
    }
    message.append_paragraph(paragraph);
    Event::prepend_message(message, events)
}

/// Whether `json` has adjacent text parts that are split inside a word, which [`decode_reply`] joins.
pub fn has_split_word(json: &[u8]) -> bool {
    static PART_BOUNDARY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""},{"text":""#));
    PART_BOUNDARY.find_iter(json).any(|offset| {
        let before = &json[..offset];
        let after = &json[offset + PART_BOUNDARY.needle().len()..];
        // Client-generated parts are XML elements, or start with a newline.
        ![b" ", b">"].iter().any(|suffix| before.ends_with(*suffix))
            && ![&b" "[..], b"<", br"\n"].iter().any(|prefix| after.starts_with(prefix))
    })
}

/// Appends the text and images of a user's `parts` to `message`, and returns the other events.
/// `extract_input` returns the user's input in a text part, or `None` if the part is injected context.
pub fn decode_prompt(
    message: &mut Message,
    parts: Vec<Part>,
    mut extract_input: impl FnMut(String) -> Option<String>,
) -> Vec<Event> {
    let mut events = Vec::new();
    for part in parts {
        match part {
            Part::Text(text) => match extract_input(text) {
                Some(input) => message.append_paragraph(input),
                None => events.push(Event::CONTEXT),
            },
            Part::Image(image) => message.images.push(image),
            Part::Other(event) => events.push(event),
        }
    }
    events
}
