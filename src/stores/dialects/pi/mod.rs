//! What the stores of Pi and oh-my-pi share: their environment variables, and the first lines of a session file.

pub mod paths;

use serde::Deserialize;
use serde_json::Value;

use crate::env::Env;
use crate::error::Result;
use crate::readers::dialects::pi::{self, Dialect};
use crate::stores::{ListQuery, SessionEntry};
use crate::support::jsonl::LogFile;
use crate::support::text;

pub const HOME_VARIABLE: &str = "PI_CODING_AGENT_DIR";
pub const SESSION_DIRECTORY_VARIABLE: &str = "PI_CODING_AGENT_SESSION_DIR";
/// The field of the header with the path or the ID of the session that this one was forked from.
pub const PARENT_FIELD: &str = "parentSession";

const MAX_HEADER_SEARCH_LINES: usize = 8;
const MAX_PROMPT_SEARCH_LINES: usize = 50;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionHeader {
    #[serde(rename = "type")]
    kind: String,
    pub id: String,
    cwd: Option<String>,
    pub title: Option<String>,
    pub parent_session: Option<String>,
}

/// A record of a fixed size before the header, which the client overwrites to change the title.
#[derive(Deserialize)]
pub struct TitleLine {
    #[serde(rename = "type")]
    kind: String,
    pub title: String,
    pub pad: String,
}

pub fn is_header(record: &Value) -> bool {
    record["type"] == "session" && record["timestamp"].is_string()
}

/// The title line of `log` and its header, if it has them.
pub fn read_head(log: &LogFile) -> Result<(Option<TitleLine>, Option<SessionHeader>)> {
    let mut title_line = None;
    let header = log.find_first(MAX_HEADER_SEARCH_LINES, |line| {
        match serde_json::from_slice::<SessionHeader>(line) {
            Ok(header) => return Ok(Some(header)),
            Err(_) => title_line = Some(serde_json::from_slice::<TitleLine>(line)?),
        }
        Ok(None)
    })?;
    Ok((title_line.filter(|line| line.kind == "title"), header.filter(|header| header.kind == "session")))
}

/// The entry for `log`, if it matches `query`. `read_title` is called only if `query` needs titles.
pub fn build_entry(
    dialect: &impl Dialect,
    log: &LogFile,
    header: &SessionHeader,
    query: &ListQuery,
    read_title: impl FnOnce() -> Result<Option<String>>,
) -> Result<Option<SessionEntry>> {
    let mut entry = SessionEntry { cwd: header.cwd.clone(), ..SessionEntry::from_log(&header.id, log) };
    if !query.matches(&entry) {
        return Ok(None);
    }
    entry.updated =
        log.search_backward("\"timestamp\"", |line| pi::parse_message_time(dialect, line))?.or(entry.updated);
    if query.needs_titles {
        entry.title = text::non_blank(read_title()?);
        if entry.title.is_none() {
            let prompt = log.find_first(MAX_PROMPT_SEARCH_LINES, |line| pi::parse_prompt(dialect, line))?;
            entry.title = prompt.map(SessionEntry::title_from_prompt);
        }
    }
    Ok(Some(entry))
}

/// The session that runs asb, if the presence of a title line in its file equals `has_title_line`. The clients set the
/// same variables.
pub fn get_current_session_id(env: &Env, has_title_line: bool) -> Option<String> {
    let head = env.get_path("PI_SESSION_FILE").and_then(|path| read_head(&LogFile::open(&path).ok()?).ok());
    let (title_line, header) = head.unwrap_or_default();
    let id = env.get_variable("PI_SESSION_ID").map(str::to_owned).or(header.map(|header| header.id));
    id.filter(|_| title_line.is_some() == has_title_line)
}
