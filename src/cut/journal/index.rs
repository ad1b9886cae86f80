//! A few bytes for each operation in the journal, by which a command selects the operations that it decodes.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::path::Path;
use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use memchr::memmem::Finder;
use serde::Deserialize;

use super::{ParsedLine, parse_line, scan_events};
use crate::cut::OperationState;
use crate::error::Result;
use crate::support::{json, jsonl};

/// The start of each record. A corrupt line can contain several.
static RECORD_START: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#"{"schema_version""#));

/// The fields of a `JournalEvent` that the index needs.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum EventSummary {
    Operation { id: Box<str>, state: OperationState, source: SessionKey, target: SessionKey },
    State { id: Box<str>, state: OperationState },
}

/// The hash of a session's unique ID; `None` for an absent session. A collision only makes a selection larger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(from = "LocatorSummary")]
struct SessionKey(Option<u64>);

#[derive(Deserialize)]
struct LocatorSummary<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    unique_id: Option<String>,
}

impl From<LocatorSummary<'_>> for SessionKey {
    fn from(locator: LocatorSummary) -> Self {
        Self::new(locator.unique_id.as_deref().unwrap_or(&locator.id))
    }
}

impl SessionKey {
    fn new(session_id: &str) -> Self {
        Self((!session_id.is_empty()).then(|| foldhash::fast::FixedState::default().hash_one(session_id)))
    }
}

#[derive(Debug)]
struct IndexedOperation {
    state: OperationState,
    sessions: [SessionKey; 2],
}

/// The journal as it was when a command started.
#[derive(Debug, Default)]
pub struct JournalIndex(HashMap<Box<str>, IndexedOperation>);

impl JournalIndex {
    pub fn read(path: &Path) -> Result<Self> {
        let mut operations = HashMap::<_, IndexedOperation>::default();
        scan_events(path, parse_summary, |event| match event {
            EventSummary::Operation { id, state, source, target } => {
                operations.insert(id, IndexedOperation { state, sessions: [source, target] });
            }
            EventSummary::State { id, state } => {
                if let Some(operation) = operations.get_mut(&id) {
                    operation.state = state;
                }
            }
        })?;
        Ok(Self(operations))
    }

    pub fn get_state(&self, operation_id: &str) -> Option<OperationState> {
        Some(self.0.get(operation_id)?.state)
    }

    pub fn iter_pending(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, operation)| operation.state.is_pending()).map(|(id, _)| &**id)
    }

    /// The operations that any chain of operations connects to one of `session_ids` or `operation_ids`.
    pub fn find_related<'a>(
        &self,
        session_ids: impl Iterator<Item = &'a str>,
        operation_ids: impl Iterator<Item = &'a str>,
    ) -> HashSet<&str> {
        let operation_sessions = operation_ids.filter_map(|id| self.0.get(id)).flat_map(|operation| operation.sessions);
        let mut stack = Vec::from_iter(session_ids.map(SessionKey::new).chain(operation_sessions));
        let mut related = HashSet::default();
        if stack.is_empty() {
            return related;
        }
        let mut edges = Vec::with_capacity(2 * self.0.len());
        for entry @ (_, operation) in &self.0 {
            edges.extend(operation.sessions.map(|session| (session, entry)));
        }
        edges.sort_unstable_by_key(|(session, _)| *session);
        let mut visited = HashSet::default();
        while let Some(session) = stack.pop() {
            if session.0.is_none() || !visited.insert(session) {
                continue;
            }
            let start = edges.partition_point(|(key, _)| *key < session);
            for (_, (id, operation)) in edges[start..].iter().take_while(|(key, _)| *key == session) {
                related.insert(&***id);
                stack.extend(operation.sessions);
            }
        }
        related
    }
}

/// Most of an operation's line follows the fields of its summary, and is not parsed if those are complete.
fn parse_summary(line: &[u8]) -> serde_json::Result<ParsedLine<EventSummary>> {
    static NEXT_KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#","manifest":"#));
    const LINE_END: &[u8] = b"}}}";
    if let Some((head, rest)) = NEXT_KEY.find(line).map(|end| line.split_at(end))
        && rest.ends_with(LINE_END)
        && jsonl::is_single_record_tail(rest, &RECORD_START)
        && let Ok(event @ ParsedLine::Event(_)) = parse_line(&[head, LINE_END].concat())
    {
        return Ok(event);
    }
    parse_line(line)
}

/// The ID of the operation of `line`, if that starts as asb writes it. It avoids parsing the lines that are not needed.
pub fn peek_operation_id(line: &[u8]) -> Option<&str> {
    const ID_KEY: &[u8] = br#"":{"id":""#;
    const MAX_KEY_END: usize = 56;
    let start = line.get(..MAX_KEY_END)?.windows(ID_KEY.len()).position(|window| window == ID_KEY)? + ID_KEY.len();
    let id = &line[start..start + json::find_string_end(&line[start..])?];
    let is_one_record = RECORD_START.find(&line[start..]).is_none();
    str::from_utf8(id).ok().filter(|id| is_one_record && !id.contains('\\'))
}
