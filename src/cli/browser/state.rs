//! What the browser shows, and how the workers' results change it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use agent_session_bridge::resume::{self, Candidate};
use agent_session_bridge::search::Needle;
use agent_session_bridge::{Agent, Env, Error, ErrorCode, catalog};

use super::preview::{Preview, PreviewKey};
use super::worker::{Message, Request, TargetChoice};

pub enum Exit {
    Quit(u8),
    Fail(Error),
    /// Continue the sessions in this agent, which may be their own.
    Continue(Vec<Candidate>, &'static Agent),
}

/// A menu or a question over the list. A menu has the index of its selected item.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialog {
    Agents(usize),
    Export(usize),
    Delete,
}

#[derive(Default)]
pub struct BrowserState {
    /// `None` until they are listed.
    pub candidates: Option<Arc<Vec<Candidate>>>,
    pub query: String,
    pub is_project_only: bool,
    /// The indices of the listed candidates: those whose title matches, and then those whose dialogue does.
    pub rows: Vec<usize>,
    pub title_match_count: usize,
    pub selected_row: usize,
    /// The first row on the screen, and the number of rows that fit.
    pub first_row: usize,
    pub page_size: usize,
    pub marked: BTreeSet<usize>,
    deleted: BTreeSet<usize>,
    /// Increases with each change of the filter, so that the results of an earlier search are ignored.
    generation: u64,
    pub is_searching: bool,
    pub preview: Option<Preview>,
    /// The number of lines by which the preview is scrolled from its match.
    pub preview_scroll: isize,
    pub preview_width: usize,
    requested_preview: Option<PreviewKey>,
    pub dialog: Option<Dialog>,
    /// `None` until the stores are checked.
    pub targets: Option<Vec<TargetChoice>>,
    pub running_action_count: usize,
    /// The result of the last action.
    pub status: Option<String>,
    /// The results of all actions, which are printed on exit.
    pub notices: Vec<String>,
    pub requests: Vec<Request>,
    pub exit: Option<Exit>,
    pub home_directory: PathBuf,
    pub has_color: bool,
}

impl BrowserState {
    pub fn new(env: &Env, has_color: bool) -> Self {
        Self { home_directory: env.home().to_owned(), has_color, ..Self::default() }
    }

    pub fn get_candidates(&self) -> &[Candidate] {
        self.candidates.as_ref().map_or(&[], |candidates| candidates)
    }

    pub fn get_selected_index(&self) -> Option<usize> {
        self.rows.get(self.selected_row).copied()
    }

    /// The marked sessions, or else the selected one.
    pub fn list_chosen_indices(&self) -> Vec<usize> {
        if self.marked.is_empty() {
            Vec::from_iter(self.get_selected_index())
        } else {
            self.marked.iter().copied().collect()
        }
    }

    pub fn list_chosen(&self) -> Vec<Candidate> {
        self.list_chosen_indices().into_iter().map(|index| self.get_candidates()[index].clone()).collect()
    }

    /// The targets, except an agent that has all chosen sessions already.
    pub fn list_agent_choices(&self) -> Vec<&TargetChoice> {
        let chosen = self.list_chosen();
        let is_own = |choice: &TargetChoice| chosen.iter().all(|candidate| candidate.session.agent == choice.agent);
        let mut choices = Vec::from_iter(self.targets.iter().flatten());
        choices.retain(|choice| !is_own(choice));
        choices
    }

    pub fn is_busy(&self) -> bool {
        let is_preview_pending = self.requested_preview.as_ref() != self.preview.as_ref().map(|preview| &preview.key);
        self.candidates.is_none() || self.is_searching || is_preview_pending || self.running_action_count > 0
    }

    /// Filters by title at once, and requests a search of the other sessions' dialogue.
    pub fn apply_filter(&mut self) {
        let Some(candidates) = self.candidates.clone() else { return };
        let needles = Needle::compile_words(&self.query).unwrap_or_default();
        let id_prefix = self.query.trim();
        let may_be_id = id_prefix.len() >= 4 && !catalog::is_word(id_prefix);
        let is_id = |candidate: &Candidate| may_be_id && candidate.session.id.starts_with(id_prefix);
        let in_scope = (0..candidates.len()).filter(|index| {
            !self.deleted.contains(index) && (!self.is_project_only || candidates[*index].is_in_project)
        });
        let (title_matches, others): (Vec<usize>, Vec<usize>) = in_scope.partition(|&index| {
            is_id(&candidates[index]) || needles.iter().all(|needle| resume::is_in_title(needle, &candidates[index]))
        });
        self.title_match_count = title_matches.len();
        self.rows = title_matches;
        self.select_row(0);
        self.generation += 1;
        self.is_searching = !others.is_empty();
        self.requests.push(Request::Search { generation: self.generation, candidates, indices: others, needles });
    }

    pub fn select_row(&mut self, row: usize) {
        self.selected_row = row.min(self.rows.len().saturating_sub(1));
        self.preview_scroll = 0;
    }

    /// The requests since the last call, and one for the preview if it is outdated.
    pub fn take_requests(&mut self) -> Vec<Request> {
        let key = self.get_selected_index().map(|index| PreviewKey {
            index,
            query: self.query.clone(),
            width: self.preview_width,
        });
        if key != self.requested_preview {
            match &key {
                Some(key) => {
                    let session = Box::new(self.get_candidates()[key.index].session.clone());
                    self.requests.push(Request::Preview { key: key.clone(), session });
                }
                None => self.preview = None,
            }
            self.requested_preview = key;
        }
        std::mem::take(&mut self.requests)
    }

    pub fn apply_message(&mut self, message: Message) {
        match message {
            Message::Listed(Ok(candidates)) if candidates.is_empty() => {
                let error = Error::new(ErrorCode::NoMatch, "no agent on this machine has a session");
                self.exit = Some(Exit::Fail(error.hint("`asb doctor` lists the directories that asb reads")));
            }
            Message::Listed(Ok(candidates)) => {
                self.candidates = Some(Arc::new(candidates));
                self.apply_filter();
            }
            Message::Listed(Err(error)) => self.exit = Some(Exit::Fail(error)),
            Message::Targets(targets) => self.targets = Some(targets),
            Message::Matches { generation, indices, is_last } if generation == self.generation => {
                self.rows.extend(indices.into_iter().filter(|index| !self.deleted.contains(index)));
                self.is_searching = !is_last;
            }
            Message::Preview(preview) if self.requested_preview.as_ref() == Some(&preview.key) => {
                self.preview = Some(preview)
            }
            Message::Matches { .. } | Message::Preview(_) => {}
            Message::ActionDone { summary, deleted_indices } => {
                self.running_action_count = self.running_action_count.saturating_sub(1);
                self.deleted.extend(deleted_indices);
                let title_matches = &self.rows[..self.title_match_count];
                self.title_match_count = title_matches.iter().filter(|index| !self.deleted.contains(index)).count();
                self.rows.retain(|index| !self.deleted.contains(index));
                self.marked.retain(|index| !self.deleted.contains(index));
                self.select_row(self.selected_row);
                self.notices.push(summary.clone());
                self.status = Some(summary);
            }
        }
    }
}
