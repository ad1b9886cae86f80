//! The store of the CodeBuddy engine, which WorkBuddy also runs: one transcript for each session.

pub mod host;
pub mod list;
pub mod native;
pub mod paths;
pub mod removal;

use std::path::Path;

use serde_json::Value;

use crate::error::Result;
use crate::readers::{self, DialogueBuilder};
use crate::stores::{FilePrefix, FormatMatch, Home, Session, SessionEntry};
use crate::writers::{self, WritePlan, WriteRequest};

fn is_message_record(record: &Value) -> bool {
    let has_engine_field = record["timestamp"].is_number() || record["providerData"].is_object();
    record["type"] == "message" && record["role"].is_string() && record.get("content").is_some() && has_engine_field
}

/// The clients write identical transcripts, so a match is exact only in a home that satisfies `is_agent_home`.
pub fn detect_format(prefix: &FilePrefix, is_agent_home: impl Fn(&Path) -> bool) -> FormatMatch {
    let has_message = prefix.records().iter().any(is_message_record);
    if has_message && paths::find_home_root(prefix.path).is_some_and(is_agent_home) {
        return FormatMatch::Exact;
    }
    FormatMatch::partial_if(has_message)
}

pub fn read_session(session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
    let home_root = session.home.as_ref().map(|home| &*home.root).or_else(|| paths::find_home_root(&session.path));
    let blob_directory = home_root.map(paths::get_blob_directory);
    readers::dialects::codebuddy::read_transcript(&session.path, blob_directory.as_deref(), builder)?;
    if builder.title.is_none() {
        let prompt = builder.timeline.messages().find(|message| message.is_request());
        builder.title = prompt.map(|prompt| SessionEntry::title_from_prompt(prompt.text.clone()));
    }
    Ok(())
}

pub fn plan_transcript(home: &Home, request: &WriteRequest) -> Result<WritePlan> {
    let path = request.get_path_or(|| paths::get_transcript_path(&home.root, request.cwd, request.id));
    writers::dialects::codebuddy::plan_transcript(request, path, &paths::get_blob_directory(&home.root))
}
