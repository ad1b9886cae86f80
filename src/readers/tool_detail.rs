//! How much of its tool calls a reader decodes.

use serde_json::Value;
use serde_json::value::RawValue;

use super::Event;
use crate::activity::{
    ActivityItem, ActivityRecord, ToolCall, ToolResult, decode_json_output, decode_json_tail, extract_output_tail,
};

/// What a reader decodes of tool calls.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ToolDetail {
    /// They are only counted.
    None,
    /// They are decoded, with their results and the other activity. Of the output, only the tail of a command's is kept.
    Activity,
    /// Like `Activity`, with the arguments, the diff and the complete output of every call.
    Full,
}

impl ToolDetail {
    pub fn has_activity(self) -> bool {
        self != Self::None
    }

    /// `arguments` is an object, a string that contains a JSON object, or a patch.
    pub fn create_call(self, tool: &str, arguments: &Value) -> ToolCall {
        if self == Self::Full { ToolCall::with_full_detail(tool, arguments) } else { ToolCall::new(tool, arguments) }
    }

    /// `output`, or its tail.
    pub fn extract_output(self, output: &str) -> String {
        if self == Self::Full { output.trim_end().into() } else { extract_output_tail(output) }
    }

    /// [`Self::extract_output`] for JSON: a string, or an array of blocks with `text`.
    pub fn decode_output(self, output: Option<&RawValue>) -> String {
        output.and_then(|output| self.decode_json_output(output.get())).unwrap_or_default()
    }

    /// [`Self::decode_output`] for JSON that has not been validated. `None` if it is invalid, or of another type.
    pub fn decode_json_output(self, json: &str) -> Option<String> {
        if self == Self::Full { decode_json_output(json) } else { decode_json_tail(json) }
    }

    /// What `decode` returns if full detail is requested, and otherwise the default.
    pub fn decode_if_full<T: Default>(self, decode: impl FnOnce() -> T) -> T {
        if self == Self::Full { decode() } else { T::default() }
    }

    /// A call of `tool`, with an unknown outcome. `arguments` is JSON: an object, or a string that contains one.
    pub fn decode_call(self, tool: &str, arguments: Option<&str>) -> Event {
        if self == Self::None {
            return Event::ToolCall(None);
        }
        let arguments = arguments.and_then(|arguments| serde_json::from_str(arguments).ok()).unwrap_or_default();
        Event::ToolCall(Some(Box::new(self.create_call(tool, &arguments))))
    }

    /// The result of the call `call_id`, if activity is requested. It accompanies [`Event::TOOL_RESULT`].
    pub fn decode_result(self, call_id: Option<&str>, decode: impl FnOnce() -> ToolResult) -> Option<Event> {
        match self {
            Self::None => None,
            Self::Activity | Self::Full => {
                Some(ActivityRecord::Result { call_id: call_id?.into(), result: decode() }.into())
            }
        }
    }

    /// The item that `decode` returns, if activity is requested.
    pub fn decode_item(self, decode: impl FnOnce() -> Option<ActivityItem>) -> Option<Event> {
        match self {
            Self::None => None,
            Self::Activity | Self::Full => Some(ActivityRecord::Item(decode()?).into()),
        }
    }
}
