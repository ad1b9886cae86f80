//! Classifying the lines of a run by their author.
//!
//! Aider starts a prompt's lines with `#### ` and a notice with `> `, and ends both with two spaces. A notice of
//! several lines has the prefix only on its first line and the spaces only on its last. A reply follows a blank line.
//! An editor or a formatter may have removed the spaces, everywhere or at the end of each paragraph.

const LINE_BREAK: &str = "  ";
/// The notice that follows each complete reply, except in the oldest releases.
const USAGE_PREFIX: &str = "> Tokens: ";
/// The prefixes of the notices that can directly follow a reply.
const NOTICE_PREFIXES: [&str; 8] = [
    USAGE_PREFIX,
    "> ^C",
    "> Applied edit",
    "> Commit ",
    "> Cost: ",
    "> The LLM did not",
    "> litellm.",
    "> Retrying in ",
];
/// The possible last lines of the notice about a failed edit, which has many paragraphs.
const FAILED_EDIT_TERMINATORS: [&str; 2] =
    ["The SEARCH section must exactly match", "Just reply with fixed versions of"];

#[derive(Clone, Copy, PartialEq)]
pub enum LineAuthor {
    User,
    Aider,
    Model,
}

/// Groups consecutive lines by author. Blank sections of the model are omitted. A notice's text is empty unless
/// `keeps_notices` is set.
pub fn split_sections(body: &str, keeps_notices: bool) -> Vec<(LineAuthor, String)> {
    let mut classifier = LineClassifier::new(body);
    let mut sections: Vec<(LineAuthor, String)> = Vec::new();
    for index in 0..classifier.lines.len() {
        let line = classifier.lines[index];
        let author = classifier.classify_line(index);
        let text = match author {
            LineAuthor::User => get_prompt_text(line).unwrap_or_default(),
            LineAuthor::Aider if !keeps_notices => "",
            LineAuthor::Aider | LineAuthor::Model => line,
        };
        match sections.last_mut().filter(|(last_author, _)| *last_author == author) {
            Some((_, section)) => section.extend(["\n", text]),
            None => sections.push((author, text.to_owned())),
        }
    }
    sections.retain(|(author, text)| *author != LineAuthor::Model || !text.trim().is_empty());
    sections
}

fn get_prompt_text(line: &str) -> Option<&str> {
    let line = line.strip_suffix(LINE_BREAK).unwrap_or(line);
    if line == "####" { Some("") } else { line.strip_prefix("#### ") }
}

fn has_prefix(line: &str) -> bool {
    line.starts_with('>') || get_prompt_text(line).is_some()
}

struct LineClassifier<'a> {
    lines: Vec<&'a str>,
    /// The lines from this index on still have their trailing spaces. Aider can append to a trimmed file.
    intact_start: usize,
    last_usage_index: usize,
    /// The lines before this index belong to the current notice.
    notice_end: usize,
    /// No notice of several lines ends before this index.
    searched_end: usize,
    /// The author of the last line that was not blank.
    last_author: Option<LineAuthor>,
    /// The number of backticks of the open code fence, or 0.
    fence_length: usize,
}

impl<'a> LineClassifier<'a> {
    fn new(body: &'a str) -> Self {
        let lines: Vec<&str> = body.lines().collect();
        let is_intact = |&index: &usize| {
            let ends_paragraph = lines.get(index + 1).is_none_or(|next| next.is_empty());
            ends_paragraph && has_prefix(lines[index]) && lines[index].ends_with(LINE_BREAK)
        };
        Self {
            intact_start: (0..lines.len()).find(is_intact).unwrap_or(lines.len()),
            last_usage_index: lines.iter().rposition(|line| line.starts_with(USAGE_PREFIX)).unwrap_or(0),
            lines,
            notice_end: 0,
            searched_end: 0,
            last_author: None,
            fence_length: 0,
        }
    }

    fn classify_line(&mut self, index: usize) -> LineAuthor {
        let line = self.lines[index];
        if index < self.notice_end {
            return LineAuthor::Aider;
        }
        if line.trim().is_empty() {
            return LineAuthor::Model;
        }
        let author = if index < self.intact_start { self.classify_trimmed(index) } else { self.classify_intact(index) };
        self.fence_length = if author == LineAuthor::Model { update_fence(line.trim(), self.fence_length) } else { 0 };
        self.last_author = Some(author);
        author
    }

    /// Whether the line at `index` directly follows a line of a prompt or of a notice, which a reply never does.
    fn follows_prefixed_line(&self, index: usize) -> bool {
        matches!(self.last_author, Some(LineAuthor::User | LineAuthor::Aider))
            && !self.lines[index - 1].trim().is_empty()
    }

    fn classify_intact(&mut self, index: usize) -> LineAuthor {
        let line = self.lines[index];
        if has_prefix(line) && line.ends_with(LINE_BREAK) {
            return if line.starts_with('>') { LineAuthor::Aider } else { LineAuthor::User };
        }
        if line.starts_with('>') && self.follows_prefixed_line(index) {
            self.extend_notice(index, |line| line.ends_with(LINE_BREAK));
            return LineAuthor::Aider;
        }
        LineAuthor::Model
    }

    fn classify_trimmed(&mut self, index: usize) -> LineAuthor {
        let line = self.lines[index];
        if self.fence_length > 0 && !line.starts_with(USAGE_PREFIX) {
            return LineAuthor::Model;
        }
        // If the log has usage notices, a reply that has not been followed by a notice has not ended.
        let is_in_reply = self.last_author == Some(LineAuthor::Model) && index < self.last_usage_index;
        if let Some(text) = get_prompt_text(line) {
            return if is_in_reply && is_heading(text) { LineAuthor::Model } else { LineAuthor::User };
        }
        if line.starts_with('>') {
            if is_in_reply && !NOTICE_PREFIXES.iter().any(|prefix| line.starts_with(prefix)) {
                return LineAuthor::Model;
            }
            if line.starts_with("> # ") && line.contains("SEARCH/REPLACE") {
                self.extend_failed_edit(index);
            }
            return LineAuthor::Aider;
        }
        if self.last_author == Some(LineAuthor::Aider) && self.follows_prefixed_line(index) {
            LineAuthor::Aider
        } else {
            LineAuthor::Model
        }
    }

    /// Extends the notice at `index` to the first line that satisfies `is_last`, unless a prompt or a usage notice
    /// comes first.
    fn extend_notice(&mut self, index: usize, is_last: fn(&str) -> bool) {
        if index < self.searched_end {
            return;
        }
        for (offset, line) in self.lines[index + 1..].iter().enumerate() {
            self.searched_end = index + 1 + offset;
            if line.starts_with(USAGE_PREFIX) || (get_prompt_text(line).is_some() && line.ends_with(LINE_BREAK)) {
                return;
            }
            if is_last(line) {
                self.notice_end = self.searched_end + 1;
                return;
            }
        }
    }

    fn extend_failed_edit(&mut self, index: usize) {
        self.extend_notice(index, |line| line.starts_with(FAILED_EDIT_TERMINATORS[0]));
        let next_paragraph = self.lines.get(self.notice_end + 1);
        if self.notice_end > index && next_paragraph.is_some_and(|line| line.starts_with("# The other ")) {
            self.extend_notice(self.notice_end, |line| line.starts_with(FAILED_EDIT_TERMINATORS[1]));
        }
    }
}

/// Whether `text` is a Markdown heading of a reply. It is not if it resembles a command or a sentence, so an
/// ambiguous line is classified as a prompt.
fn is_heading(text: &str) -> bool {
    !text.starts_with(|character: char| character.is_lowercase() || "/!<".contains(character))
        && !text.ends_with(['.', '?', '!', '。', '？', '！'])
}

/// The length of the fence that is open after `line`, or 0.
fn update_fence(line: &str, open_length: usize) -> usize {
    let rest = line.trim_start_matches('`');
    match line.len() - rest.len() {
        length if open_length == 0 && length >= 3 && !rest.contains('`') => length,
        length if length >= open_length && rest.is_empty() => 0,
        _ => open_length,
    }
}
