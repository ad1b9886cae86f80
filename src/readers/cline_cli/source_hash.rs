//! The `source_prefix_hash` of a compaction file: the client's hash of the messages that the file replaces.

use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::markup::extract_user_text;
use crate::support::{hash, json, json_edit};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HashedFields<'a> {
    #[serde(borrow)]
    role: &'a RawValue,
    content: &'a RawValue,
    agent: Option<&'a RawValue>,
    session_id: Option<&'a RawValue>,
    metadata: Option<&'a RawValue>,
    model_info: Option<&'a RawValue>,
    metrics: Option<&'a RawValue>,
}

/// `None` if one of `messages` does not match the schema.
pub fn compute_source_hash(messages: &[&RawValue]) -> Option<String> {
    let mut hasher = Sha256::new();
    hasher.update(format!("cline-session-compaction-source-v2\n{}\n", messages.len()));
    for stored in messages {
        hasher.update(remove_white_space(&serialize_fields(stored)?));
        hasher.update("\n");
    }
    Some(format!("sha256:{}", hash::finalize_hex(hasher)))
}

/// The pairs of names and values that the client hashes. A prompt has the text that the client displays.
fn serialize_fields(stored: &RawValue) -> Option<Vec<u8>> {
    let fields: HashedFields = json::decode_raw(stored).ok()?;
    let mut pairs = [
        ("role", Some(fields.role)),
        ("content", Some(fields.content)),
        ("agent", fields.agent),
        ("sessionId", fields.session_id),
        ("metadata", fields.metadata),
        ("modelInfo", fields.model_info),
        ("metrics", fields.metrics),
    ];
    if fields.role.get() != "\"user\"" {
        return serde_json::to_vec(&pairs).ok();
    }
    let format_prompt = |text: &str| Some(extract_user_text(text.into()).trim().to_owned());
    let content = match json::decode_raw::<String>(fields.content) {
        Ok(text) => serde_json::to_vec(&format_prompt(&text)).ok()?,
        Err(_) => {
            let blocks = fields.content.get().as_bytes();
            json_edit::replace_strings(blocks, &["*.text"], format_prompt).unwrap_or_else(|| blocks.into())
        }
    };
    pairs[1].1 = Some(serde_json::from_slice(&content).ok()?);
    serde_json::to_vec(&pairs).ok()
}

/// `json` without the white space between its tokens. Numbers and key order stay as the client wrote them.
fn remove_white_space(json: &[u8]) -> Vec<u8> {
    let mut output = Vec::with_capacity(json.len());
    let (mut is_in_string, mut is_escaped) = (false, false);
    for &byte in json {
        if is_in_string || !byte.is_ascii_whitespace() {
            output.push(byte);
        }
        is_in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
    output
}
