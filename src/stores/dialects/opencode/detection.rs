//! Detecting the format of a standalone database, export or session file.

use super::paths::get_storage_directory;
use crate::stores::FilePrefix;
use crate::support::{files, jsonl};

/// With sorted keys, `format` can be beyond the prefix. This many bytes at the end of the file are searched too.
const TAIL_SIZE: u64 = 4 << 10;

/// The variants have the same tables and keys, but different rules for reading, so each excludes the other.
#[derive(Clone, Copy, PartialEq)]
pub enum FormatVariant {
    /// Also written by Kilo.
    OpenCode,
    ZCode,
}

pub fn detect_variant(prefix: &FilePrefix) -> Option<FormatVariant> {
    let is_zcode = if has_session_tables(prefix) {
        prefix.has_column("session", "task_type") || prefix.has_column("schema_migration", "checksum")
    } else if is_export(prefix) {
        has_zcode_format_field(&prefix.bytes)
            || jsonl::read_tail(prefix.path, TAIL_SIZE).is_ok_and(|tail| has_zcode_format_field(&tail))
    } else if get_storage_directory(prefix.path).is_some() && prefix.has_token("projectID") {
        false
    } else {
        return None;
    };
    Some(if is_zcode { FormatVariant::ZCode } else { FormatVariant::OpenCode })
}

fn has_session_tables(prefix: &FilePrefix) -> bool {
    (prefix.has_column("part", "message_id") && prefix.has_column("session", "slug"))
        || prefix.has_column("session_v2", "slug")
}

fn is_export(prefix: &FilePrefix) -> bool {
    prefix.bytes.trim_ascii_start().starts_with(b"{")
        && !files::get_name(prefix.path).contains(".jsonl")
        && prefix.has_token("info")
        && prefix.has_token("messages")
        && ["projectID", "sessionID", "directory"].iter().any(|key| prefix.has_token(key))
}

/// Whether `json` contains `"format": "zcode"`.
fn has_zcode_format_field(json: &[u8]) -> bool {
    memchr::memmem::find_iter(json, br#""zcode""#).any(|offset| {
        let before_colon = json[..offset].trim_ascii_end().strip_suffix(b":");
        before_colon.is_some_and(|bytes| bytes.trim_ascii_end().ends_with(br#""format""#))
    })
}
