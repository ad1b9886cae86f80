//! Finding text in sessions. A session is decoded only if its raw bytes may contain the text.

mod changed_file;
mod excerpt;
mod row_filter;

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;

use rayon::prelude::*;
use regex::{Regex, RegexBuilder};

use self::changed_file::FilePattern;
use self::excerpt::build_excerpt;
use crate::activity::{ActivityItem, ToolCall};
use crate::changes::bundle::is_log;
use crate::dialogue::Role;
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::SourceInfo;
use crate::readers::{ParsedSession, ReadOptions};
use crate::stores::{AGENTS, Session};
use crate::support::prefilter::Prefilter;
use crate::support::text;

const MAX_QUERY_LENGTH: usize = 1000;

/// How a query is read. Each mode ignores case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum QueryMode {
    /// Literal text, in which white space matches any white space.
    #[default]
    Phrase,
    /// Words, each of which is somewhere in the session.
    AllWords,
    /// A regular expression, in which `^` and `$` match at each line.
    Regex,
}

/// What a search looks at.
#[derive(Debug, Clone, Default)]
pub struct SearchOptions {
    /// How the query is read.
    pub mode: QueryMode,
    /// Only the messages with these roles; all if it is empty.
    pub roles: Vec<Role>,
    /// Also tool calls, with their arguments, diffs and output.
    pub includes_tools: bool,
    /// Only the sessions that changed this file.
    pub changed_file: Option<PathBuf>,
}

/// A compiled query.
#[derive(Debug)]
pub struct Needle {
    /// Each must match in some text of a session.
    patterns: Vec<Regex>,
    /// `None` if the raw bytes cannot exclude a session.
    prefilter: Option<Prefilter>,
    roles: Vec<Role>,
    includes_tools: bool,
    changed_file: Option<FilePattern>,
}

/// What a match is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MatchSource {
    /// A message with this role.
    Message(Role),
    /// A tool call or its output.
    Tool,
    /// The path of a changed file.
    File,
}

/// One message or call that contains the query.
#[derive(Debug, Clone)]
pub struct MessageMatch {
    /// The index of the message in the dialogue; for a call, the number of messages before it.
    pub index: usize,
    /// What it is in.
    pub source: MatchSource,
    /// The first occurrence with its context, on one line.
    pub excerpt: String,
    /// The byte range of the occurrence in `excerpt`.
    pub range: Range<usize>,
}

/// A session that contains the query.
#[derive(Debug, Clone)]
pub struct SessionHit {
    /// The session.
    pub session: Session,
    /// Its identity and counts.
    pub info: SourceInfo,
    /// The title that its own records have.
    pub stored_title: Option<String>,
    /// The matches, in the order of the session.
    pub matches: Vec<MessageMatch>,
}

fn compile_patterns(query: &str, mode: QueryMode) -> Result<Vec<Regex>> {
    let length = query.trim().chars().count();
    if !(1..=MAX_QUERY_LENGTH).contains(&length) {
        let cause = format!("the search text has {length} characters, expected 1 to {MAX_QUERY_LENGTH}");
        return Err(Error::new(ErrorCode::BadOption, cause).hint("give a word or a phrase"));
    }
    let patterns = match mode {
        QueryMode::Phrase => vec![text::build_phrase_pattern(query)],
        QueryMode::AllWords => query.split_whitespace().map(regex::escape).collect(),
        QueryMode::Regex => vec![query.to_owned()],
    };
    let compile =
        |pattern: &String| RegexBuilder::new(pattern).case_insensitive(true).multi_line(true).crlf(true).build();
    patterns.iter().map(compile).collect::<Result<_, _>>().map_err(|error| {
        let message = error.to_string();
        let reason = message.lines().last().unwrap_or_default().trim_prefix("error: ");
        Error::new(ErrorCode::BadOption, format!("the search text is not a valid regular expression: {reason}"))
            .hint("escape each special character with a backslash, or omit --regex")
    })
}

/// A prefilter for the text of calls. Readers add punctuation, line numbers and a tool's name to what is stored.
fn build_activity_prefilter(words: &str, inserted_words: &[&str]) -> Option<Prefilter> {
    let words = words.replace(|character: char| !character.is_alphabetic(), " ");
    Prefilter::for_words(&words, &[inserted_words, &["shell", "dev", "null"]].concat()).ok()
}

impl Needle {
    /// A phrase in the dialogue. Fails if `query` is blank or too long.
    pub fn new(query: &str) -> Result<Self> {
        Self::compile(Some(query), &SearchOptions::default(), None)
    }

    /// [`Self::new`] for each word of `query`.
    pub fn compile_words(query: &str) -> Result<Vec<Self>> {
        query.split_whitespace().map(Self::new).collect()
    }

    /// Without `query`, only [`SearchOptions::changed_file`] selects sessions.
    pub fn with_options(env: &Env, query: Option<&str>, options: &SearchOptions) -> Result<Self> {
        Self::compile(query, options, options.changed_file.as_ref().map(|path| FilePattern::new(env, path)))
    }

    fn compile(query: Option<&str>, options: &SearchOptions, changed_file: Option<FilePattern>) -> Result<Self> {
        let query = query.map(text::to_nfc);
        let patterns = query.as_ref().map_or(Ok(Vec::new()), |query| compile_patterns(query, options.mode))?;
        let inserted_words: Vec<&str> =
            AGENTS.iter().flat_map(|agent| agent.store.get_inserted_words()).copied().collect();
        let literal = query.as_deref().filter(|_| options.mode != QueryMode::Regex);
        let prefilter = match (literal, &changed_file) {
            (_, Some(file)) => build_activity_prefilter(
                &format!("{} {}", file.get_file_name(), literal.unwrap_or_default()),
                &inserted_words,
            ),
            (Some(literal), None) if options.includes_tools => build_activity_prefilter(literal, &inserted_words),
            (Some(literal), None) if options.mode == QueryMode::AllWords => {
                Prefilter::for_words(literal, &inserted_words).ok()
            }
            (Some(literal), None) => Prefilter::for_phrase(literal, &inserted_words).ok(),
            (None, None) => None,
        };
        Ok(Self {
            patterns,
            prefilter,
            roles: options.roles.clone(),
            includes_tools: options.includes_tools,
            changed_file,
        })
    }

    /// Whether `text` contains the query.
    pub fn is_in(&self, text: &str) -> bool {
        let text = text::to_nfc(text);
        self.patterns.iter().all(|pattern| pattern.is_match(&text))
    }

    /// The byte range of each occurrence in `text`, which is in NFC.
    pub fn find_ranges(&self, text: &str) -> Vec<Range<usize>> {
        self.patterns.iter().flat_map(|pattern| pattern.find_iter(text)).map(|occurrence| occurrence.range()).collect()
    }

    fn needs_activity(&self) -> bool {
        self.includes_tools || self.changed_file.is_some()
    }

    /// The sessions that contain the query, in the given order, with an error for each one that cannot be read.
    pub fn search(&self, sessions: &[Session]) -> Vec<Result<SessionHit>> {
        let rejected = match &self.prefilter {
            Some(prefilter) if !self.needs_activity() => row_filter::reject_by_rows(prefilter, sessions),
            _ => HashSet::new(),
        };
        sessions
            .par_iter()
            .with_max_len(16)
            .filter(|session| !rejected.contains(&(&session.path, &session.id)))
            .filter_map(|session| self.search_session(session).transpose())
            .collect()
    }

    fn may_match(&self, session: &Session) -> Result<bool> {
        // Except for a log, a store's prefilter can look at the dialogue only.
        let is_applicable = session.archive.is_none() && (!self.needs_activity() || is_log(&session.path));
        match &self.prefilter {
            Some(prefilter) if is_applicable => session.agent.store.may_contain(session, prefilter),
            _ => Ok(true),
        }
    }

    fn search_session(&self, session: &Session) -> Result<Option<SessionHit>> {
        if !self.may_match(session)? {
            return Ok(None);
        }
        let options = ReadOptions {
            activity: self.needs_activity(),
            full_tool_detail: self.includes_tools,
            ..ReadOptions::default()
        };
        let parsed = session.read(options)?;
        let Some(mut matches) = self.match_texts(&parsed) else { return Ok(None) };
        if let Some(file) = &self.changed_file {
            let changes = file.find_changes(&parsed.activity, parsed.dialogue.cwd.as_deref());
            if changes.is_empty() {
                return Ok(None);
            }
            for (index, path) in changes {
                let (excerpt, range) = build_excerpt(path, 0..path.len());
                matches.push(MessageMatch { index, source: MatchSource::File, excerpt, range });
            }
        }
        matches.sort_by_key(|found| (found.index, matches!(found.source, MatchSource::Message(_))));
        let info = session.describe(&parsed);
        let session = Session { cwd: parsed.dialogue.cwd, ..session.clone() };
        Ok(Some(SessionHit { session, info, stored_title: parsed.dialogue.title, matches }))
    }

    /// `None` unless each pattern matches somewhere.
    fn match_texts(&self, parsed: &ParsedSession) -> Option<Vec<MessageMatch>> {
        let mut found_flags = vec![false; self.patterns.len()];
        let mut matches = Vec::new();
        for (index, message) in parsed.dialogue.messages.iter().enumerate() {
            if self.roles.is_empty() || self.roles.contains(&message.role) {
                matches.extend(self.match_item(
                    index,
                    MatchSource::Message(message.role),
                    [&message.text],
                    &mut found_flags,
                ));
            }
        }
        if self.includes_tools {
            for entry in &parsed.activity.entries {
                if let ActivityItem::ToolCall(call) | ActivityItem::UserCommand(call) = &entry.item {
                    matches.extend(self.match_item(
                        entry.message_index,
                        MatchSource::Tool,
                        list_call_texts(call),
                        &mut found_flags,
                    ));
                }
            }
        }
        found_flags.iter().all(|&is_found| is_found).then_some(matches)
    }

    /// The first occurrence of any pattern in `texts`. Sets the flag of each pattern that occurs.
    fn match_item<'a>(
        &self,
        index: usize,
        source: MatchSource,
        texts: impl IntoIterator<Item = &'a String>,
        found_flags: &mut [bool],
    ) -> Option<MessageMatch> {
        let mut first_match = None;
        for text in texts.into_iter().filter(|text| !text.is_empty()) {
            let normalized = text::to_nfc(text);
            for (pattern, is_found) in self.patterns.iter().zip(&mut *found_flags) {
                let Some(occurrence) = pattern.find(&normalized) else { continue };
                *is_found = true;
                if first_match.is_none() {
                    let (excerpt, range) = build_excerpt(&normalized, occurrence.range());
                    first_match = Some(MessageMatch { index, source, excerpt, range });
                }
            }
        }
        first_match
    }
}

fn list_call_texts(call: &ToolCall) -> impl Iterator<Item = &String> {
    let optional_texts = [&call.command, &call.subject, &call.diff].into_iter().flatten();
    optional_texts.chain([&call.arguments, &call.output, &call.name])
}
