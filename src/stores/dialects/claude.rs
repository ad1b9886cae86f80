//! Listing and reading a transcript in Claude Code's format. A listing reads only its head and its tail.

use std::cell::OnceCell;
use std::path::Path;

use serde::Deserialize;

use crate::error::{Error, ErrorCode, Result};
use crate::readers::DialogueBuilder;
use crate::readers::dialects::claude::{self, Dialect, LineMetadata};
use crate::stores::{ListQuery, Listing, Session, SessionEntry};
use crate::support::jsonl::{self, LogFile};
use crate::support::{files, json, text};

/// The client truncates the name of a project directory to this length, and appends a hash.
pub const MAX_PROJECT_KEY_LENGTH: usize = 200;
/// The client reads this much of the tail, and repeats the title so that it is always there.
const TAIL_SIZE: u64 = 64 << 10;
const MAX_HEAD_LINES: usize = 200;

/// Metadata from other files than the transcript.
#[derive(Default)]
pub struct SidecarMetadata {
    /// Whether the session has a directory, which can contain `custom-title.json`.
    pub has_directory: bool,
    /// `title` and `cwd` apply if the transcript has none.
    pub title: Option<String>,
    pub cwd: Option<String>,
}

/// The metadata up to and including the first row.
#[derive(Default)]
struct TranscriptHead {
    title: Option<String>,
    cwd: Option<String>,
    parent_id: Option<String>,
}

impl TranscriptHead {
    fn read(log: &LogFile, dialect: Dialect) -> Result<Self> {
        let mut title = None;
        let mut has_records = false;
        let head = log.find_first(MAX_HEAD_LINES, |line| {
            let metadata = LineMetadata::parse(line, dialect)?;
            has_records = true;
            title = metadata.custom_title.or(metadata.ai_title).or(title.take());
            if metadata.cwd.is_none() && !metadata.is_turn {
                return Ok(None);
            }
            let is_subagent = metadata.is_sidechain == Some(true);
            let parent_id = if is_subagent { Some(metadata.session_id.unwrap_or_default()) } else { None };
            Ok(Some(Self { title: title.take(), cwd: metadata.cwd, parent_id }))
        })?;
        match head {
            Some(head) => Ok(head),
            None if has_records => {
                Err(Error::at(ErrorCode::Empty, log.path, "the transcript contains only metadata and no messages"))
            }
            None => Err(Error::at(ErrorCode::Unreadable, log.path, "no line is a valid Claude Code record")),
        }
    }
}

/// The last title of each kind in the tail.
struct TailTitles {
    custom_title: Option<String>,
    generated_title: Option<String>,
}

impl TailTitles {
    fn find(tail: &[u8], dialect: Dialect) -> Self {
        let custom_title = OnceCell::new();
        let generated_title = OnceCell::new();
        // One pass visits the lines with `customTitle` and with `aiTitle`, newest first.
        jsonl::find_last_in(tail, "Title\"", |line| {
            let metadata = LineMetadata::parse(line, dialect)?;
            if let Some(title) = metadata.custom_title {
                custom_title.get_or_init(|| title);
            }
            if let Some(title) = metadata.ai_title {
                generated_title.get_or_init(|| title);
            }
            Ok(custom_title.get().and(generated_title.get()))
        });
        Self { custom_title: custom_title.into_inner(), generated_title: generated_title.into_inner() }
    }
}

/// `None` if the session does not match `query`.
pub fn describe_transcript(
    path: &Path,
    dialect: Dialect,
    query: &ListQuery,
    sidecar: SidecarMetadata,
) -> Result<Option<SessionEntry>> {
    let log = LogFile::open(path)?;
    let head = TranscriptHead::read(&log, dialect)?;
    let needs_tail = dialect != Dialect::IFlow && (query.needs_titles || query.project.is_some());
    let tail = log.read_tail(if needs_tail { TAIL_SIZE } else { 0 })?;

    let mut entry = SessionEntry::from_log(files::get_stem(path), &log);
    let relocated_cwd =
        jsonl::find_last_in(&tail, "\"relocatedCwd\"", |line| Ok(LineMetadata::parse(line, dialect)?.relocated_cwd));
    entry.cwd = relocated_cwd.or(head.cwd).or(sidecar.cwd);
    entry.parent_id = head.parent_id;
    if !query.matches(&entry) {
        return Ok(None);
    }
    let is_subagent = entry.parent_id.is_some();
    let last_message_time = log
        .search_backward_from(&tail, "\"timestamp\"", |line| claude::parse_message_time(line, dialect, is_subagent))?;
    entry.updated = last_message_time.or(entry.updated);
    if !query.needs_titles {
        return Ok(Some(entry));
    }

    let TailTitles { mut custom_title, generated_title } = TailTitles::find(&tail, dialect);
    if custom_title.is_none() && sidecar.has_directory {
        custom_title = read_sidecar_title(path);
    }
    entry.title = text::non_blank(custom_title).or(generated_title).or(head.title).or(sidecar.title);
    if entry.title.is_none() {
        let prompt = log.find_first(MAX_HEAD_LINES, |line| claude::parse_prompt(line, dialect))?;
        entry.title = prompt.map(SessionEntry::title_from_prompt);
    }
    Ok(Some(entry))
}

fn read_sidecar_title(transcript: &Path) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct TitleFile {
        custom_title: String,
    }
    let file: TitleFile = json::read_file(&transcript.with_extension("").join("custom-title.json")).ok()?;
    text::non_blank(Some(file.custom_title))
}

/// The session ID in the rows, for a transcript whose file name is not its ID.
pub fn read_session_id(path: &Path) -> Result<Option<String>> {
    jsonl::find_first(path, MAX_HEAD_LINES, |line| Ok(LineMetadata::parse(line, Dialect::Claude)?.session_id))
}

/// Removes the errors from the directories of other projects than that of `query`.
pub fn retain_project_errors(listing: &mut Listing, query: &ListQuery) {
    listing.retain_project_errors(query, |cwd| {
        text::truncate_chars(&text::replace_non_alphanumeric(cwd), MAX_PROJECT_KEY_LENGTH).to_owned()
    });
}

pub fn read_session(session: &Session, dialect: Dialect, builder: &mut DialogueBuilder) -> Result<()> {
    let mut metadata = claude::read_transcript(&session.path, dialect, session.parent_id.is_some(), builder)?;
    if metadata.custom_title.is_none() && dialect == Dialect::Claude {
        metadata.custom_title = read_sidecar_title(&session.path);
    }
    builder.title = text::non_blank(metadata.custom_title).or(metadata.generated_title);
    builder.cwd = metadata.relocated_cwd;
    Ok(())
}
