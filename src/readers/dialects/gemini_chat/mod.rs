//! The chat recording of Gemini CLI: a log of edits to a list of messages. Older releases, and the first releases of
//! Qwen Code, store that list as one JSON document.

mod markup;
mod metadata;
mod output;
mod record;
mod replay;
mod sidecar_files;
mod tools;
mod turn;
pub mod usage;

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use self::record::{ChatHeader, ChatRecord};
use self::replay::Replay;
use crate::error::{PathContext, Result};
use crate::readers::{DialogueBuilder, Event};
use crate::support::{files, json, jsonl};

pub use markup::{ZERO_WIDTH_PREFIX, is_skipped_on_resume, needs_verbatim_flag};
pub use metadata::ChatMetadata;
pub use sidecar_files::SidecarFiles;

/// Whether `path` is one JSON document. A portable log can also be named `*.json`, but unlike a document its first
/// line is a complete header without `messages`.
pub fn is_document(path: &Path) -> bool {
    #[derive(Deserialize)]
    struct FirstLine {
        #[serde(rename = "sessionId")]
        _id: IgnoredAny,
        messages: Option<IgnoredAny>,
    }
    let is_header = |line: &[u8]| json::parse_record::<FirstLine>(line).map(|line| Some(line.messages.is_none()));
    files::get_name(path).ends_with(".json") && !matches!(jsonl::find_first(path, 1, is_header), Ok(Some(true)))
}

pub fn read_session(path: &Path, session_id: &str, builder: &mut DialogueBuilder) -> Result<()> {
    let tool_detail = builder.tool_detail;
    let parse = |line: &[u8]| record::parse_record(line, tool_detail);
    let mut replay = Replay::default();
    if is_document(path) {
        let bytes = files::read_bytes(path)?;
        let record = builder.parse_document(&bytes, parse).with_path(path)?;
        if let ChatRecord::Header(ChatHeader { turns: Some(turns), .. }) = &record {
            builder.stats.record_count += turns.len() as u64;
        }
        apply_record(record, &mut replay, builder);
    } else {
        builder.read_jsonl(path, parse, |builder, record, _| apply_record(record, &mut replay, builder))?;
    }
    builder.cursor.live_ids = replay.list_live_ids();
    let (live_turns, abandoned_turns) = replay.finish();
    output::append_live(live_turns, &SidecarFiles::new(path, session_id), builder);
    output::count_abandoned(abandoned_turns, builder);
    Ok(())
}

fn apply_record(record: ChatRecord, replay: &mut Replay, builder: &mut DialogueBuilder) {
    match record {
        ChatRecord::Turn(turn) => return replay.upsert(turn.into()),
        ChatRecord::Unknown(event) => return builder.push_events([event]),
        ChatRecord::Rewind(id) => replay.rewind(&id),
        ChatRecord::Patch { contents, removed_ids, ordered_ids } => {
            for (id, content) in contents {
                replay.set_content(&id, content);
            }
            replay.remove(&removed_ids);
            replay.move_to_end(&ordered_ids);
        }
        ChatRecord::Set(header) => {
            builder.title = header.title.or(builder.title.take());
            if let Some(turns) = header.turns {
                replay.replace_all(turns);
            }
        }
        ChatRecord::Header(header) => {
            builder.title = header.title.or(builder.title.take());
            for turn in header.turns.unwrap_or_default() {
                replay.upsert(turn.into());
            }
        }
    }
    builder.push_events([Event::METADATA]);
}
