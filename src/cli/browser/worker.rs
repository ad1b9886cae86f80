//! The threads that list, search and read sessions, and that run actions.
//!
//! Each has its own thread pool. The global pool counts the main thread as a worker, which here never does its share.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use agent_session_bridge::catalog::Selector;
use agent_session_bridge::export::ExportFormat;
use agent_session_bridge::resume::{self, Candidate};
use agent_session_bridge::search::Needle;
use agent_session_bridge::{AGENTS, Agent, Env, Result, Session, doctor, quota};
use rayon::prelude::*;

use super::actions;
use super::preview::{Preview, PreviewKey, PreviewReader};
use crate::cli::quota::format_quota_summary;

/// A search reports its matches, and checks whether it is outdated, after this many sessions.
const SEARCH_BATCH_SIZE: usize = 64;

#[derive(Clone, Copy)]
pub enum Action {
    Export(ExportFormat),
    Delete,
}

pub enum Request {
    /// Searches the candidates at `indices`, and cancels the previous search.
    Search {
        generation: u64,
        candidates: Arc<Vec<Candidate>>,
        indices: Vec<usize>,
        needles: Vec<Needle>,
    },
    Preview {
        key: PreviewKey,
        session: Box<Session>,
    },
    Act {
        action: Action,
        indices: Vec<usize>,
        sessions: Vec<Session>,
    },
}

pub enum Message {
    Listed(Result<Vec<Candidate>>),
    Targets(Vec<TargetChoice>),
    Matches { generation: u64, indices: Vec<usize>, is_last: bool },
    Preview(Preview),
    ActionDone { summary: String, deleted_indices: Vec<usize> },
}

/// An agent that sessions can be written to.
pub struct TargetChoice {
    pub agent: &'static Agent,
    pub is_installed: bool,
    /// Empty if the agent has recorded no limit.
    pub quota_summary: String,
}

pub struct Workers {
    messages: Receiver<Message>,
    search_generation: Arc<AtomicU64>,
    searches: Sender<Request>,
    previews: Sender<Request>,
    actions: Sender<Request>,
    action_thread: JoinHandle<()>,
}

/// Runs `work` in a new thread with its own pool. `work` receives the requests that are sent to the result.
fn spawn_worker(
    work: impl FnOnce(Receiver<Request>) + Send + 'static,
) -> io::Result<(Sender<Request>, JoinHandle<()>)> {
    let (sender, requests) = mpsc::channel();
    let thread = std::thread::Builder::new().spawn(move || {
        // The pool must outlive `work`. Without one, rayon uses the global pool.
        let _pool = rayon::ThreadPoolBuilder::new().use_current_thread().build();
        work(requests);
    })?;
    Ok((sender, thread))
}

/// Waits for a request, and skips to the last one that is waiting.
fn receive_latest(requests: &Receiver<Request>) -> Option<Request> {
    let first = requests.recv().ok()?;
    Some(requests.try_iter().last().unwrap_or(first))
}

impl Workers {
    pub fn start(env: &Env) -> io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        let search_generation = Arc::new(AtomicU64::new(0));
        let (searches, _) = spawn_worker({
            let (env, sender, generation) = (env.clone(), sender.clone(), search_generation.clone());
            move |requests| run_searches(&env, &requests, &sender, &generation)
        })?;
        let (previews, _) = spawn_worker({
            let sender = sender.clone();
            move |requests| run_previews(&requests, &sender)
        })?;
        let (actions, action_thread) = spawn_worker({
            let env = env.clone();
            move |requests| run_actions(&env, &requests, &sender)
        })?;
        Ok(Self { messages, search_generation, searches, previews, actions, action_thread })
    }

    pub fn send_request(&self, request: Request) {
        let worker = match &request {
            Request::Search { generation, .. } => {
                self.search_generation.store(*generation, Ordering::Relaxed);
                &self.searches
            }
            Request::Preview { .. } => &self.previews,
            Request::Act { .. } => &self.actions,
        };
        // A worker ends only after this is dropped.
        let _ = worker.send(request);
    }

    pub fn receive_messages(&self) -> impl Iterator<Item = Message> {
        self.messages.try_iter()
    }

    /// Cancels the search, waits for the actions that were requested, and returns the remaining messages.
    pub fn finish_actions(self) -> Vec<Message> {
        self.search_generation.store(u64::MAX, Ordering::Relaxed);
        drop(self.actions);
        let _ = self.action_thread.join();
        self.messages.try_iter().collect()
    }
}

// A send fails only after the browser has closed, when its result is not needed.

fn run_searches(env: &Env, requests: &Receiver<Request>, sender: &Sender<Message>, current_generation: &AtomicU64) {
    let _ = sender.send(Message::Listed(resume::list_candidates(env, &Selector::default())));
    // Checking a store can start its client, so it must delay neither the list nor a search.
    let (env, target_sender) = (env.clone(), sender.clone());
    let _ = spawn_worker(move |_| drop(target_sender.send(Message::Targets(list_targets(&env)))));

    while let Some(Request::Search { generation, candidates, indices, needles }) = receive_latest(requests) {
        for batch in indices.chunks(SEARCH_BATCH_SIZE) {
            if current_generation.load(Ordering::Relaxed) != generation {
                break;
            }
            let matches = resume::match_dialogues(batch.iter().map(|&index| &candidates[index]), &needles);
            let matching_indices = matches.into_iter().filter_map(|found| candidates.element_offset(found)).collect();
            let _ = sender.send(Message::Matches {
                generation,
                indices: matching_indices,
                is_last: batch.last() == indices.last(),
            });
        }
    }
}

/// The agents that are ready as targets, installed ones first.
fn list_targets(env: &Env) -> Vec<TargetChoice> {
    let ready_agents = AGENTS.par_iter().filter(|agent| doctor::check_target(env, agent).is_ok());
    let mut targets: Vec<TargetChoice> = ready_agents
        .map(|&agent| TargetChoice {
            agent,
            is_installed: doctor::is_installed(env, agent),
            quota_summary: format_quota_summary(&quota::find_latest(env, agent)),
        })
        .collect();
    targets.sort_by_key(|target| !target.is_installed);
    targets
}

fn run_previews(requests: &Receiver<Request>, sender: &Sender<Message>) {
    let mut reader = PreviewReader::default();
    while let Some(Request::Preview { key, session }) = receive_latest(requests) {
        let _ = sender.send(Message::Preview(reader.build_preview(key, &session)));
    }
}

fn run_actions(env: &Env, requests: &Receiver<Request>, sender: &Sender<Message>) {
    while let Ok(Request::Act { action, indices, sessions }) = requests.recv() {
        let message = match action {
            Action::Export(format) => Message::ActionDone {
                summary: actions::export_sessions(env, &sessions, format),
                deleted_indices: Vec::new(),
            },
            Action::Delete => {
                let (summary, deleted_flags) = actions::delete_sessions(env, &sessions);
                let deleted = indices.into_iter().zip(deleted_flags).filter(|&(_, is_deleted)| is_deleted);
                Message::ActionDone { summary, deleted_indices: deleted.map(|(index, _)| index).collect() }
            }
        };
        let _ = sender.send(message);
    }
}
