//! Replays the edits of DSH's input queues, whose content is not in any message yet.

use std::collections::HashMap;
use std::path::Path;

use memchr::memmem::Finder;
use serde::Deserialize;

use super::record::{EventLine, MessageBody};
use crate::dialogue::Role;
use crate::error::Result;
use crate::support::json;
use crate::support::jsonl::{self, LineItem};

const SPLICE_TYPE: &str = "agent/inbox/spliced";
const END_SEED_TYPE: &str = "session/end-seed";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InboxEventData<'a> {
    inherited: bool,
    target: String,
    start: usize,
    removed_count: usize,
    #[serde(borrow)]
    inserted: Vec<MessageBody<'a>>,
}

enum QueueEdit {
    /// The end of the events that a fork inherited. Input that was queued until then belongs to the parent.
    Clear,
    Splice {
        queue_name: String,
        start: usize,
        removed_count: usize,
        inserted_roles: Vec<Option<Role>>,
    },
}

/// Whether a queue of the log at `path` still contains user input.
pub fn has_queued_input(path: &Path) -> Result<bool> {
    let finders = [SPLICE_TYPE, END_SEED_TYPE].map(Finder::new);
    let mut queues: HashMap<String, Vec<Option<Role>>> = HashMap::new();
    jsonl::scan_file(
        path,
        None,
        |line| parse_queue_edit(line, &finders),
        |_, item| {
            match item {
                LineItem::Record(Some(QueueEdit::Clear)) => queues.clear(),
                LineItem::Record(Some(QueueEdit::Splice { queue_name, start, removed_count, inserted_roles })) => {
                    let queue = queues.entry(queue_name).or_default();
                    let end = start.saturating_add(removed_count).min(queue.len());
                    queue.splice(start.min(end)..end, inserted_roles);
                }
                _ => {}
            }
            Ok(())
        },
    )?;
    Ok(queues.values().any(|queue| queue.contains(&Some(Role::User))))
}

/// Parses `line` only if one of `finders` matches it.
fn parse_queue_edit(line: &[u8], finders: &[Finder]) -> serde_json::Result<Option<QueueEdit>> {
    if finders.iter().all(|finder| finder.find(line).is_none()) {
        return Ok(None);
    }
    let event: EventLine = json::parse_record(line)?;
    if !matches!(&*event.kind, SPLICE_TYPE | END_SEED_TYPE) {
        return Ok(None);
    }
    let InboxEventData { inherited, target, start, removed_count, inserted } = json::decode_or_default(event.data)?;
    if inherited {
        return Ok(Some(QueueEdit::Clear));
    }
    let inserted_roles = inserted.iter().map(MessageBody::get_role).collect();
    Ok(Some(QueueEdit::Splice { queue_name: target, start, removed_count, inserted_roles }))
}
