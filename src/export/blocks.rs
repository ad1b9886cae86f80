//! The sequence of messages, calls and notices that the text, Markdown and HTML renderers share.

use foldhash::HashSet;
use rayon::prelude::*;

use super::Transcript;
use crate::activity::{ActivityItem, Outcome, StopReason, TodoChange, TodoStatus, ToolCall};
use crate::dialogue::Message;
use crate::support::project_paths::get_file_name;
use crate::support::text;

const MAX_NAME_LENGTH: usize = 80;
const MAX_SUMMARY_LENGTH: usize = 160;
const BATCH_LENGTH: usize = 256;

/// Receives the parts of a document in order.
pub(super) type Output<'a> = &'a mut (dyn FnMut(&str) + Send);

pub(super) enum Block<'a> {
    Message {
        index: usize,
        message: &'a Message,
    },
    Call(CallView<'a>),
    /// One line about activity that is not a call.
    Notice(String),
}

/// A call as a document presents it.
pub(super) struct CallView<'a> {
    pub call: &'a ToolCall,
    pub is_user_command: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SectionKind {
    Command,
    Arguments,
    Diff,
    Output,
}

impl SectionKind {
    pub fn get_label(self) -> &'static str {
        match self {
            Self::Command => "Command",
            Self::Arguments => "Arguments",
            Self::Diff => "Diff",
            Self::Output => "Output",
        }
    }
}

impl<'a> CallView<'a> {
    pub fn format_name(&self) -> String {
        text::to_single_line(if self.is_user_command { "User's shell" } else { &self.call.name }, MAX_NAME_LENGTH)
    }

    /// The command or the subject, on one line.
    pub fn format_summary(&self) -> String {
        let summary = self.call.summarize_command().or_else(|| self.call.subject.clone()).unwrap_or_default();
        let line = text::to_single_line(&summary, MAX_SUMMARY_LENGTH + 1);
        let prefix = text::truncate_chars(&line, MAX_SUMMARY_LENGTH);
        if prefix.len() < line.len() { format!("{prefix}…") } else { line }
    }

    /// `None` if the format does not record it.
    pub fn format_outcome(&self) -> Option<String> {
        (self.call.outcome != Outcome::Unknown).then(|| self.call.outcome.describe())
    }

    pub fn format_heading(&self) -> String {
        let parts = [self.format_name(), self.format_summary(), self.format_outcome().unwrap_or_default()];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" · ")
    }

    /// The input in its most readable form, and the output. Empty sections are omitted.
    pub fn list_sections(&self) -> Vec<(SectionKind, &'a str)> {
        let input = match (&self.call.diff, &self.call.command) {
            (Some(diff), _) => (SectionKind::Diff, diff.as_str()),
            (None, Some(command)) => (SectionKind::Command, command.as_str()),
            (None, None) => (SectionKind::Arguments, self.call.arguments.as_str()),
        };
        let sections = [input, (SectionKind::Output, self.call.output.as_str())];
        sections.into_iter().filter(|(_, content)| !content.trim().is_empty()).collect()
    }
}

pub(super) fn list_blocks(transcript: &Transcript) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    let mut messages = transcript.dialogue.messages.iter().enumerate().peekable();
    let mut edited_file_names: HashSet<&str> = HashSet::default();
    for entry in transcript.get_entries() {
        while let Some((index, message)) = messages.next_if(|(index, _)| *index < entry.message_index) {
            blocks.push(Block::Message { index, message });
            edited_file_names = HashSet::default();
        }
        match &entry.item {
            ActivityItem::ToolCall(call) | ActivityItem::UserCommand(call) => {
                edited_file_names.extend(call.edited_files.iter().map(|path| get_file_name(path)));
                let is_user_command = matches!(entry.item, ActivityItem::UserCommand(_));
                blocks.push(Block::Call(CallView { call, is_user_command }));
            }
            // The calls before it already show these changes, with relative or absolute paths.
            ActivityItem::ChangedFiles(paths)
                if paths.iter().all(|path| edited_file_names.contains(get_file_name(path))) => {}
            item => {
                blocks.extend(format_notice(item).map(|line| Block::Notice(text::to_single_line(&line, usize::MAX))))
            }
        }
    }
    blocks.extend(messages.map(|(index, message)| Block::Message { index, message }));
    blocks
}

/// Renders each batch of `blocks` in parallel, while the previous one is passed to `output`.
pub(super) fn write_blocks(blocks: &[Block], render_block: impl Fn(&Block) -> String + Sync, output: Output) {
    let mut parts: Vec<String> = Vec::new();
    for batch in blocks.chunks(BATCH_LENGTH).chain([&[][..]]) {
        let write_previous = || parts.iter().for_each(|part| output(part));
        ((), parts) = rayon::join(write_previous, || batch.par_iter().map(&render_block).collect());
    }
}

/// The entire document that `write_document` produces.
pub(super) fn collect_document(write_document: impl FnOnce(Output)) -> String {
    let mut document = String::new();
    write_document(&mut |part| document.push_str(part));
    document
}

/// A plan has no notice, because it is also a message.
fn format_notice(item: &ActivityItem) -> Option<String> {
    Some(match item {
        ActivityItem::ChangedFiles(paths) => format!("Changed files: {}", paths.join(", ")),
        ActivityItem::TodoChange(TodoChange::Replace(todos) | TodoChange::Merge(todos)) => {
            let items = todos.iter().filter(|todo| !todo.text.is_empty()).map(|todo| match todo.status {
                TodoStatus::Pending => format!("[ ] {}", todo.text),
                TodoStatus::InProgress => format!("[~] {}", todo.text),
                TodoStatus::Closed => format!("[x] {}", todo.text),
            });
            format!("Todos: {}", text::non_blank(Some(Vec::from_iter(items).join("; ")))?)
        }
        ActivityItem::GoalEnded => "The goal was reached or cleared".into(),
        ActivityItem::Stop(StopReason::UsageLimit) => "Stopped at a usage limit".into(),
        ActivityItem::Stop(StopReason::TokenLimit) => "Stopped at the token limit".into(),
        ActivityItem::Stop(StopReason::Interrupted) => "Interrupted by the user".into(),
        ActivityItem::Stop(StopReason::Error) => "Stopped by an error".into(),
        ActivityItem::ToolCall(_) | ActivityItem::UserCommand(_) | ActivityItem::Plan(_) => return None,
    })
}
