//! Comparing two copies of one session, with their tool history.

use crate::activity::{ActivityEntry, ActivityItem};
use crate::changes::bundle::is_log;
use crate::dialogue::{self, Message};
use crate::error::Result;
use crate::readers::{ParsedSession, ReadOptions};
use crate::stores::Session;
use crate::support::{files, hash};

/// How the first of two copies relates to the second.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum SessionRelation {
    Same,
    /// The second has all of it, and more.
    Prefix,
    /// It has all of the second, and more.
    Extension,
    Diverged,
}

fn read_with_activity(session: &Session) -> Result<ParsedSession> {
    session.read(ReadOptions { activity: true, ..ReadOptions::default() })
}

/// Compares the bytes of two logs, and otherwise what they contain: the copies may differ in their paths.
pub(crate) fn compare_sessions(first: &Session, second: &Session) -> Result<SessionRelation> {
    let mut is_byte_extension = false;
    if is_log(&first.path) && first.path.file_name() == second.path.file_name() {
        let is_byte_prefix = files::starts_with_file(&second.path, &first.path)?;
        if is_byte_prefix {
            let [first_size, second_size] =
                [first, second].map(|copy| copy.path.metadata().map_or(0, |data| data.len()));
            return Ok(if first_size == second_size { SessionRelation::Same } else { SessionRelation::Prefix });
        }
        is_byte_extension = files::starts_with_file(&first.path, &second.path)?;
    }
    let (first, second) = match (read_with_activity(first), read_with_activity(second)) {
        (Ok(first), Ok(second)) => (first, second),
        _ if is_byte_extension => return Ok(SessionRelation::Extension),
        (Err(error), _) | (_, Err(error)) if error.is_transient() => return Err(error),
        _ => return Ok(SessionRelation::Diverged),
    };
    Ok(match (contains_session(&second, &first), contains_session(&first, &second)) {
        (true, true) => SessionRelation::Same,
        _ if is_byte_extension => SessionRelation::Extension,
        (true, false) => SessionRelation::Prefix,
        (false, true) => SessionRelation::Extension,
        (false, false) => SessionRelation::Diverged,
    })
}

fn contains_session(container: &ParsedSession, part: &ParsedSession) -> bool {
    let [container_calls, part_calls] =
        [container, part].map(|parsed| Vec::from_iter(parsed.activity.entries.iter().filter_map(get_call_key)));
    // A compaction inserts its summary before messages that existed already.
    let contains_messages = |is_summary: bool| {
        let [container_messages, part_messages] = [container, part].map(|parsed| {
            let messages = parsed.dialogue.messages.iter();
            Vec::from_iter(messages.filter(|message| (message.role == dialogue::Role::Summary) == is_summary))
        });
        starts_with_messages(&container_messages, &part_messages)
    };
    container_calls.starts_with(&part_calls)
        && contains_messages(false)
        && contains_messages(true)
        && container.stats.get_abandoned_count() >= part.stats.get_abandoned_count()
        && (container.stats.has_possible_loss() || !part.stats.has_possible_loss())
}

/// What identifies a call while it runs and after it has ended.
fn get_call_key(entry: &ActivityEntry) -> Option<(&Option<String>, &str, &Option<String>)> {
    match &entry.item {
        ActivityItem::ToolCall(call) | ActivityItem::UserCommand(call) => Some((&call.id, &call.name, &call.command)),
        _ => None,
    }
}

/// The last message of `prefix` may have been incomplete.
fn starts_with_messages(messages: &[&Message], prefix: &[&Message]) -> bool {
    messages.len() >= prefix.len()
        && messages.iter().zip(prefix).enumerate().all(|(index, (message, expected))| {
            let is_last_reply = index + 1 == prefix.len() && expected.role == dialogue::Role::Assistant;
            let has_text =
                if is_last_reply { message.text.starts_with(&expected.text) } else { message.text == expected.text };
            message.role == expected.role && has_text
        })
}

/// The digest of the dialogue without its images, and a hash that changes with a new turn, a rewind or a new title, but
/// not with the session's paths. `None` if the session cannot be read.
pub(crate) fn compute_fingerprint(session: &Session) -> Option<Fingerprint> {
    let ParsedSession { mut dialogue, activity, stats, .. } = read_with_activity(session).ok()?;
    dialogue.remove_images();
    let digest = dialogue::compute_digest(&dialogue.messages, &session.id);
    let title = dialogue.title.unwrap_or_default();
    let hash =
        hash::hash_bytes(format!("{digest}\0{}\0{}\0{title}", activity.entries.len(), stats.get_abandoned_count()));
    Some(Fingerprint { message_count: dialogue.messages.len(), digest, hash })
}

pub(crate) struct Fingerprint {
    pub message_count: usize,
    pub digest: String,
    pub hash: String,
}
