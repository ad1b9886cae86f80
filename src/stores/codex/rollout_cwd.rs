//! Giving a rollout a new working directory.
//!
//! Forks and the client's cache refer to a paginated rollout by byte offset. Its header is therefore replaced by one of
//! the same length, and a copy of its last settings is appended. A second `session_meta` record would end the history
//! that the client resumes.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use serde_json::Value;

use crate::changes::bundle::BundleFile;
use crate::error::Result;
use crate::readers::codex::SETTINGS_EVENT;
use crate::stores::native::CwdChange;
use crate::support::json_prefix::JsonPrefix;
use crate::support::{compression, files, json, json_edit};

const PATH_FIELDS: [&str; 5] = [
    "payload.cwd",
    "payload.runtime_workspace_roots.*",
    "payload.workspace_roots.*",
    "payload.thread_settings.cwd",
    "payload.thread_settings.runtime_workspace_roots.*",
];

#[derive(Clone, Copy, PartialEq)]
pub enum CwdRewrite {
    /// Every byte offset is preserved.
    HeaderAndAppend,
    AllRecords,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum RecordKind {
    Other,
    Header,
    TurnContext,
    Settings,
}

fn classify_record(line: &[u8]) -> RecordKind {
    let record = JsonPrefix::new(line);
    match record.get_string("type").as_deref() {
        Some("session_meta") => RecordKind::Header,
        Some("turn_context") => RecordKind::TurnContext,
        Some("event_msg")
            if record.get("payload").and_then(|payload| payload.get_string("type")).as_deref()
                == Some(SETTINGS_EVENT) =>
        {
            RecordKind::Settings
        }
        _ => RecordKind::Other,
    }
}

fn open_rollout(rollout: &BundleFile) -> Result<impl BufRead> {
    let file = files::open_regular(&rollout.content_path)?.0;
    Ok(BufReader::new(compression::decompress_if_zstd(rollout.location.as_ref(), file)?))
}

/// Whether it has the format of August 2025, whose header has no working directory.
pub fn has_bare_header(rollout: &BundleFile) -> Result<bool> {
    let header =
        open_rollout(rollout)?.split(b'\n').map_while(std::io::Result::ok).find(|line| !line.trim_ascii().is_empty());
    Ok(header.is_none_or(|line| classify_record(&line) != RecordKind::Header))
}

/// Writes the new content of `rollout` to `new_path`. With `is_base`, another rollout may have an offset into it.
pub fn rewrite_rollout(rollout: &BundleFile, new_path: &Path, change: &CwdChange, is_base: bool) -> Result<CwdRewrite> {
    let location = Path::new(&rollout.location);
    let input = open_rollout(rollout)?;
    let mut output = BufWriter::new(fs_err::File::create_new(new_path)?);
    let rewrite;
    if compression::has_zstd_extension(location) {
        let mut encoder = zstd::Encoder::new(&mut output, 0)?;
        rewrite = rewrite_records(input, &mut encoder, change, is_base)?;
        encoder.finish()?;
    } else {
        rewrite = rewrite_records(input, &mut output, change, is_base)?;
    }
    output.flush()?;
    Ok(rewrite)
}

fn rewrite_records(
    mut input: impl BufRead,
    output: &mut impl Write,
    change: &CwdChange,
    is_base: bool,
) -> Result<CwdRewrite> {
    let map_paths = |line: &[u8]| json_edit::replace_strings(line, &PATH_FIELDS, |path| change.map.map_path(path));
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() && input.read_until(b'\n', &mut line)? > 0 {}
    let history_mode =
        JsonPrefix::new(&line).get("payload").and_then(|payload| payload.get("history_mode")?.decode::<String>());
    let new_header = map_paths(&line).unwrap_or_else(|| line.clone());
    let fitted_header = fit_header(&new_header, line.len());
    let is_paginated = history_mode.as_deref() == Some("paginated");
    let rewrite = if is_paginated && (fitted_header.is_some() || is_base) {
        CwdRewrite::HeaderAndAppend
    } else {
        CwdRewrite::AllRecords
    };
    match rewrite {
        CwdRewrite::AllRecords => output.write_all(&new_header)?,
        // Without space in the header, the thread's row and its last settings still have the new directory.
        CwdRewrite::HeaderAndAppend => output.write_all(fitted_header.as_ref().unwrap_or(&line))?,
    }

    let mut last_settings = (RecordKind::TurnContext, Vec::new());
    let mut last_ordinal = 0;
    let mut is_terminated = line.ends_with(b"\n");
    line.clear();
    while input.read_until(b'\n', &mut line)? > 0 {
        let kind = classify_record(&line);
        let edited =
            if rewrite == CwdRewrite::AllRecords && kind != RecordKind::Other { map_paths(&line) } else { None };
        output.write_all(edited.as_ref().unwrap_or(&line))?;
        last_ordinal = JsonPrefix::new(&line).get("ordinal").and_then(JsonPrefix::decode).unwrap_or(last_ordinal);
        is_terminated = line.ends_with(b"\n");
        if kind >= last_settings.0 && JsonPrefix::new(&line).get_complete_bytes().is_some() {
            last_settings = (kind, line.clone());
        }
        line.clear();
    }
    if rewrite == CwdRewrite::HeaderAndAppend
        && let Some(settings) = map_paths(&last_settings.1)
        && let Value::Object(mut record) = json::parse_document(&settings)?
    {
        record.insert("ordinal".into(), u64::saturating_add(last_ordinal, 1).into());
        let mut appended = if is_terminated { Vec::new() } else { b"\n".into() };
        json::write_line(&mut appended, &record)?;
        output.write_all(&appended)?;
    }
    Ok(rewrite)
}

/// `header` as a line of exactly `length` bytes: padded with spaces, and if necessary without its redundant fields.
fn fit_header(header: &[u8], length: usize) -> Option<Vec<u8>> {
    let mut bytes = header.trim_ascii_end().to_vec();
    let mut record: Value = json::parse_document(header).ok()?;
    for (field, equal_field) in [("runtime_workspace_roots", "cwd"), ("session_id", "id")] {
        let payload = record.get_mut("payload")?.as_object_mut()?;
        let is_redundant = payload.get(field).zip(payload.get(equal_field)).is_some_and(|(value, other)| {
            value == other || value.as_array().is_some_and(|items| items == std::slice::from_ref(other))
        });
        if bytes.len() >= length && is_redundant {
            payload.shift_remove(field);
            bytes = serde_json::to_vec(&record).ok()?;
        }
    }
    // The padding is inside the record, where a tool that trims lines keeps it.
    let closing_brace = bytes.pop().filter(|_| bytes.len() + 2 <= length)?;
    bytes.resize(length - 2, b' ');
    bytes.extend([closing_brace, b'\n']);
    Some(bytes)
}
