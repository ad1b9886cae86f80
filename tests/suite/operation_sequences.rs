//! Random sequences of commands and external events, checked against a model of what must still exist.
//!
//! Each message has a unique token. An external event may destroy tokens; a command may not.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use agent_session_bridge::{Session, catalog};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::common::{Sandbox, list_files};

const AGENTS: [&str; 3] = ["pi", "claude", "hermes"];
const HERMES_DATABASE: &str = ".hermes/state.db";

#[derive(Debug, Clone)]
enum Step {
    Copy(Index, Index),
    /// Links a session to one of an agent, continues it, and appends the new turn to that one.
    Update(Index, Index),
    Move(Index, Index),
    MoveAndPurge(Index, Index),
    Undo(Option<Index>),
    Purge,
    Recover,
    Continue(Index),
    Rename(Index),
    /// Replaces the text of the first message.
    Edit(Index),
    Delete(Index),
    /// Writes a new conversation at the path or under the ID of the source of an earlier operation.
    Recreate(Index),
    TruncateJournal(Index),
    TruncateBackup(Index),
}

fn generate_step() -> impl Strategy<Value = Step> {
    let index = any::<Index>;
    prop_oneof![
        3 => (index(), index()).prop_map(|(session, agent)| Step::Copy(session, agent)),
        6 => (index(), index()).prop_map(|(session, agent)| Step::Update(session, agent)),
        6 => (index(), index()).prop_map(|(session, agent)| Step::Move(session, agent)),
        1 => (index(), index()).prop_map(|(session, agent)| Step::MoveAndPurge(session, agent)),
        8 => proptest::option::weighted(0.4, index()).prop_map(Step::Undo),
        2 => Just(Step::Purge),
        1 => Just(Step::Recover),
        2 => index().prop_map(Step::Continue),
        1 => index().prop_map(Step::Rename),
        1 => index().prop_map(Step::Edit),
        1 => index().prop_map(Step::Delete),
        2 => index().prop_map(Step::Recreate),
        2 => index().prop_map(Step::TruncateJournal),
        1 => index().prop_map(Step::TruncateBackup),
    ]
}

struct TestState {
    sandbox: Sandbox,
    token_count: usize,
}

fn find_tokens(text: &str) -> impl Iterator<Item = String> {
    text.match_indices("TOKEN-")
        .filter_map(|(offset, _)| text.get(offset..offset + "TOKEN-000".len()))
        .map(str::to_owned)
}

/// Does nothing if `path` does not exist.
fn truncate_file(path: &Path, length: Index) {
    if let Ok(bytes) = fs::read(path) {
        fs::write(path, &bytes[..length.index(bytes.len() + 1)]).unwrap();
    }
}

impl TestState {
    fn new() -> Self {
        let mut state = Self { sandbox: Sandbox::with_agents_on_tmpfs(&["hermes"]), token_count: 0 };
        state.sandbox.write_file(".claude/settings.json", r#"{"cleanupPeriodDays": 99999}"#);
        for agent in ["pi", "hermes"] {
            let dialogue = json!([{"role": "user", "text": state.generate_token()}, {"role": "assistant", "text": state.generate_token()}]);
            state.sandbox.seed_dialogue(agent, agent, &dialogue);
        }
        fs::remove_dir_all(state.sandbox.env().asb_home()).unwrap();
        state
    }

    fn generate_token(&mut self) -> String {
        self.token_count += 1;
        format!("TOKEN-{:03}", self.token_count)
    }

    /// Each session with its message texts, in an order that does not depend on random IDs.
    fn list_sessions(&self) -> Vec<(Session, Vec<String>)> {
        let mut sessions = Vec::new();
        for session in catalog::find(&self.sandbox.env(), &Default::default()).unwrap().sessions {
            let messages = session.read(Default::default()).map(|parsed| parsed.dialogue.messages).unwrap_or_default();
            sessions.push((session, messages.into_iter().map(|message| message.text).collect::<Vec<_>>()));
        }
        sessions.sort_by_key(|(session, texts)| (session.agent.name, texts.clone()));
        sessions
    }

    fn list_backup_files(&self) -> Vec<PathBuf> {
        list_files(&self.sandbox.env().asb_home().join("set-aside"))
    }

    /// Returns the tokens in listed sessions, and their union with the tokens in backups.
    fn collect_tokens(&self) -> (BTreeSet<String>, BTreeSet<String>) {
        let listed_tokens: BTreeSet<String> = self
            .list_sessions()
            .iter()
            .flat_map(|(_, texts)| texts.iter().flat_map(|text| find_tokens(text)))
            .collect();
        let mut all_tokens = listed_tokens.clone();
        for path in self.list_backup_files() {
            all_tokens.extend(find_tokens(&String::from_utf8_lossy(&fs::read(path).unwrap())));
        }
        (listed_tokens, all_tokens)
    }

    fn pick_session(&self, index: Index) -> Option<Session> {
        let sessions = self.list_sessions();
        (!sessions.is_empty()).then(|| index.get(&sessions).0.clone())
    }

    fn pick_operation(&self, index: Index) -> Option<Value> {
        let operations = self.sandbox.run_ok(&["history"])["results"].as_array().unwrap().clone();
        (!operations.is_empty()).then(|| index.get(&operations).clone())
    }

    fn run_command(&self, args: &[&str]) {
        let (listed_before, all_before) = self.collect_tokens();
        let output = self.sandbox.run(args);
        assert!(matches!(output.status.code(), Some(0 | 1)), "{}", String::from_utf8_lossy(&output.stderr));
        let (listed_tokens, all_tokens) = self.collect_tokens();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(
            listed_tokens.is_superset(&listed_before),
            "asb {args:?} unlisted {:?}: {report}",
            &listed_before - &listed_tokens
        );
        assert!(all_tokens.is_superset(&all_before), "asb {args:?} lost {:?}: {report}", &all_before - &all_tokens);
    }

    fn convert_session(&self, session: Index, agent: Index, flags: &[&str]) {
        if let Some(session) = self.pick_session(session) {
            let args = [
                "convert",
                "--from",
                session.agent.name,
                "--session",
                &session.id,
                "--to",
                AGENTS[agent.index(AGENTS.len())],
                "--apply",
            ];
            self.run_command(&[&args[..], flags].concat());
        }
    }

    fn append_message(&mut self, agent: &str, id: &str, path: &Path) {
        let token = self.generate_token();
        if agent == "hermes" {
            let insert = format!(
                "INSERT OR IGNORE INTO sessions (id, source, started_at) VALUES ('{id}', 'cli', 2e9);
                 INSERT INTO messages (session_id, role, content, timestamp) VALUES ('{id}', 'user', '{token}', 2e9)"
            );
            return self.sandbox.execute_sql(HERMES_DATABASE, &insert);
        }
        let mut log = fs::read_to_string(path).unwrap_or_default();
        let records = log.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let id_key = if agent == "pi" { "id" } else { "uuid" };
        let parent =
            records.filter(|record| record["type"] != "session").find_map(|record| record.get(id_key).cloned());
        let message = json!({"role": "user", "content": token});
        let cwd = &self.sandbox.project_directory;
        if agent == "pi" && log.is_empty() {
            log = format!(
                "{}\n",
                json!({"type": "session", "version": 3, "id": id, "timestamp": "2026-12-01T10:00:00Z", "cwd": cwd})
            );
        }
        let record = match agent {
            "pi" => {
                json!({"type": "message", "id": self.token_count.to_string(), "parentId": parent, "message": message})
            }
            _ => {
                json!({"type": "user", "uuid": self.token_count.to_string(), "parentUuid": parent, "message": message, "cwd": cwd})
            }
        };
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{log}\n{record}\n")).unwrap();
    }

    fn change_session(&mut self, session: &Session, step: &Step) {
        let Session { id, path, .. } = session;
        let log = fs::read_to_string(path).unwrap_or_default();
        let first_token = session
            .read(Default::default())
            .ok()
            .and_then(|parsed| Some(parsed.dialogue.messages.first()?.text.clone()));
        let old_text = first_token.unwrap_or("none".into());
        let new_text = self.generate_token();
        match (step, session.agent.name) {
            (Step::Continue(_), agent) => self.append_message(agent, id, path),
            (Step::Rename(_), "hermes") => {
                self.sandbox.execute_sql(
                    HERMES_DATABASE,
                    &format!("UPDATE sessions SET title = 'Title {}' WHERE id = '{id}'", self.token_count),
                );
            }
            (Step::Rename(_), "pi") => fs::write(path, log.replace("\"name\":\"", "\"name\":\"New ")).unwrap(),
            (Step::Rename(_), _) => {
                fs::write(path, log + "{\"type\":\"custom-title\",\"customTitle\":\"New\"}\n").unwrap()
            }
            (Step::Edit(_), "hermes") => {
                let update = format!(
                    "UPDATE messages SET content = '{new_text}' WHERE session_id = '{id}' AND content = '{old_text}'"
                );
                self.sandbox.execute_sql(HERMES_DATABASE, &update);
            }
            (Step::Edit(_), _) => fs::write(path, log.replacen(&old_text, &new_text, 1)).unwrap(),
            (_, "hermes") => {
                let delete =
                    format!("DELETE FROM messages WHERE session_id = '{id}'; DELETE FROM sessions WHERE id = '{id}'");
                self.sandbox.execute_sql(HERMES_DATABASE, &delete);
            }
            _ => fs::remove_file(path).unwrap(),
        }
    }

    fn apply_step(&mut self, step: Step) {
        match step {
            Step::Copy(session, agent) => self.convert_session(session, agent, &[]),
            Step::Update(index, agent) => {
                let Some(Session { id, path, agent: source, .. }) = self.pick_session(index) else { return };
                let args = [
                    "convert",
                    "--from",
                    source.name,
                    "--session",
                    &id,
                    "--to",
                    AGENTS[agent.index(AGENTS.len())],
                    "--update",
                    "--apply",
                ];
                self.run_command(&args);
                self.append_message(source.name, &id, &path);
                self.run_command(&args);
            }
            Step::Move(session, agent) => self.convert_session(session, agent, &["--move"]),
            Step::MoveAndPurge(session, agent) => self.convert_session(session, agent, &["--move", "--purge"]),
            Step::Undo(index) => match index.and_then(|index| self.pick_operation(index)) {
                Some(operation) => self.run_command(&["undo", operation["operation"].as_str().unwrap(), "--apply"]),
                None => self.run_command(&["undo", "--apply"]),
            },
            Step::Purge => self.run_command(&["purge", "--apply"]),
            Step::Recover => self.run_command(&["recover"]),
            Step::Continue(index) | Step::Rename(index) | Step::Edit(index) | Step::Delete(index) => {
                if let Some(session) = self.pick_session(index) {
                    self.change_session(&session, &step);
                }
            }
            Step::Recreate(index) => {
                if let Some(operation) = self.pick_operation(index) {
                    let [agent, id, path] =
                        ["format", "session_id", "path"].map(|key| operation["source"][key].as_str().unwrap());
                    if AGENTS.contains(&agent) {
                        self.append_message(agent, id, Path::new(path));
                    }
                }
            }
            Step::TruncateJournal(length) => {
                truncate_file(&self.sandbox.env().asb_home().join("journal.jsonl"), length)
            }
            Step::TruncateBackup(index) => {
                let paths = self.list_backup_files();
                if !paths.is_empty() {
                    truncate_file(&paths[index.index(paths.len())], index);
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(Config {
        cases: std::env::var("PROPTEST_CASES").map_or(if cfg!(windows) { 4 } else { 40 }, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn no_command_loses_a_message(steps in proptest::collection::vec(generate_step(), 6..16)) {
        let mut state = TestState::new();
        for step in steps {
            state.apply_step(step);
        }
    }
}
