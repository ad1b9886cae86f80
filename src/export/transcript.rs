//! The part of a session that a document shows: its messages and, on request, its activity.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use rayon::prelude::*;
use regex::Regex;

use super::MAX_TITLE_LENGTH;
use crate::activity::handoff::{self, HandoffOptions};
use crate::activity::{Activity, ActivityEntry, ActivityItem, TodoChange, ToolCall};
use crate::dialogue::{Dialogue, Message, Role, redact_text};
use crate::error::Result;
use crate::manifest::Warning;
use crate::readers::{ParsedSession, ReadOptions};
use crate::stores::Session;

/// Smaller than the budget of a conversion, because agents truncate long output of a shell command.
const HANDOFF_TOKENS: usize = 4_000;

/// How a transcript presents tool calls.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum ToolView {
    /// They are omitted.
    #[default]
    Hidden,
    /// One line for each call, in the assistant's text.
    Notes,
    /// The recent notes and the closing note of a handoff.
    Handoff {
        /// Add a note for every call, outside the handoff's budget.
        has_all_tool_notes: bool,
    },
    /// Each call with its arguments, outcome, output and diff.
    Full,
}

/// What a transcript contains.
#[derive(Debug, Clone, Default)]
pub struct TranscriptOptions {
    /// How it presents tool calls.
    pub tool_view: ToolView,
    /// Mask keys and tokens.
    pub is_redacted: bool,
    /// Only these roles, or all if it is empty. The user's commands count as the user's, other activity as the assistant's.
    pub roles: Vec<Role>,
    /// Only this number of messages from the end, with their activity.
    pub tail_length: Option<NonZeroUsize>,
}

/// The input of the renderers.
#[derive(Debug, Clone, Default)]
pub struct Transcript {
    /// The selected messages.
    pub dialogue: Dialogue,
    /// With [`ToolView::Full`], the activity between those messages.
    pub activity: Option<Activity>,
    /// The reader's warnings.
    pub warnings: Vec<Warning>,
}

impl From<Dialogue> for Transcript {
    fn from(dialogue: Dialogue) -> Self {
        Self { dialogue, ..Self::default() }
    }
}

impl Transcript {
    /// Reads `session`, and applies `options`.
    pub fn read(session: &Session, options: &TranscriptOptions) -> Result<Self> {
        let ParsedSession { mut dialogue, activity, stats, .. } = session.read(ReadOptions {
            tool_notes: options.tool_view == ToolView::Notes,
            activity: matches!(options.tool_view, ToolView::Handoff { .. }),
            full_tool_detail: options.tool_view == ToolView::Full,
            ..ReadOptions::default()
        })?;
        if let ToolView::Handoff { has_all_tool_notes } = options.tool_view {
            let handoff_options = HandoffOptions {
                source_label: session.agent.label,
                max_tokens: HANDOFF_TOKENS,
                has_all_tool_notes,
                show_command: None,
                first_message_index: 0,
            };
            handoff::add_handoff(&mut dialogue, &activity, &handoff_options);
        }
        let activity = (options.tool_view == ToolView::Full).then_some(activity);
        let mut transcript = Self { dialogue, activity, warnings: stats.warnings };
        // An escape sequence inside a secret would hide it from redaction.
        transcript.activity.iter_mut().flat_map(Activity::iter_calls_mut).for_each(strip_escape_sequences);
        if options.is_redacted {
            transcript.redact();
        }
        if !options.roles.is_empty() {
            transcript.retain_roles(&options.roles);
        }
        if let Some(length) = options.tail_length {
            transcript.keep_last_messages(length.get());
        }
        Ok(transcript)
    }

    pub(super) fn get_entries(&self) -> &[ActivityEntry] {
        self.activity.as_ref().map_or(&[], |activity| &activity.entries)
    }

    fn redact(&mut self) {
        self.dialogue.redact();
        if let Some(activity) = &mut self.activity {
            activity.entries.par_iter_mut().for_each(|entry| {
                for text in collect_texts(&mut entry.item) {
                    redact_text(text);
                }
            });
        }
    }

    fn retain_roles(&mut self, roles: &[Role]) {
        let is_kept = |message: &Message| roles.contains(&message.role);
        if let Some(activity) = &mut self.activity {
            // For each old message index, the number of kept messages before it.
            let mut new_indices = vec![0];
            for (index, message) in self.dialogue.messages.iter().enumerate() {
                new_indices.push(new_indices[index] + usize::from(is_kept(message)));
            }
            activity.entries.retain(|entry| roles.contains(&get_role(&entry.item)));
            for entry in &mut activity.entries {
                entry.message_index = new_indices[entry.message_index.min(new_indices.len() - 1)];
            }
        }
        self.dialogue.messages.retain(is_kept);
    }

    fn keep_last_messages(&mut self, count: usize) {
        let dialogue = &mut self.dialogue;
        // An untitled session is named after its first prompt, which may be removed.
        if dialogue.title.is_none() {
            dialogue.title = dialogue.derive_title(MAX_TITLE_LENGTH);
        }
        let removed_count = dialogue.messages.len().saturating_sub(count);
        dialogue.messages.drain(..removed_count);
        if let Some(activity) = &mut self.activity
            && removed_count > 0
        {
            // The calls directly before a reply led to it. Those before a prompt belong to the previous turn.
            let starts_with_reply = dialogue.messages.first().is_some_and(|message| message.role == Role::Assistant);
            activity.entries.retain(|entry| entry.message_index >= removed_count + usize::from(!starts_with_reply));
            for entry in &mut activity.entries {
                entry.message_index -= removed_count;
            }
        }
    }
}

fn get_role(item: &ActivityItem) -> Role {
    if matches!(item, ActivityItem::UserCommand(_)) { Role::User } else { Role::Assistant }
}

/// Removes the CSI sequences, such as colours, from the output of `call`.
fn strip_escape_sequences(call: &mut ToolCall) {
    static CSI_SEQUENCE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;:?]*[A-Za-z]").ok());
    if call.output.contains('\x1b')
        && let Some(pattern) = &*CSI_SEQUENCE
    {
        call.output = pattern.replace_all(&call.output, "").into_owned();
    }
}

/// The texts of `item` that can contain a secret.
fn collect_texts(item: &mut ActivityItem) -> Vec<&mut String> {
    match item {
        ActivityItem::ToolCall(call) | ActivityItem::UserCommand(call) => {
            let mut texts = vec![&mut call.arguments, &mut call.output];
            texts.extend([&mut call.command, &mut call.subject, &mut call.diff, &mut call.plan].into_iter().flatten());
            texts.extend(&mut call.edited_files);
            texts.extend(call.todo_change.iter_mut().flat_map(iter_todo_texts));
            texts
        }
        ActivityItem::ChangedFiles(paths) => paths.iter_mut().collect(),
        ActivityItem::TodoChange(change) => iter_todo_texts(change).collect(),
        ActivityItem::Plan(plan) => vec![plan],
        ActivityItem::GoalEnded | ActivityItem::Stop(_) => Vec::new(),
    }
}

fn iter_todo_texts(change: &mut TodoChange) -> impl Iterator<Item = &mut String> {
    let (TodoChange::Replace(todos) | TodoChange::Merge(todos)) = change;
    todos.iter_mut().map(|todo| &mut todo.text)
}
