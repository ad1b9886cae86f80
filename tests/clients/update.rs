//! Switching between two real clients with `convert --update`.

use serde_json::{Value, json};

use crate::agents::claude::Claude;
use crate::agents::codebuddy::CodeBuddy;
use crate::agents::codex::Codex;
use crate::agents::copilot::Copilot;
use crate::agents::droid::Droid;
use crate::agents::dsh::Dsh;
use crate::agents::gemini::Gemini;
use crate::agents::hermes::Hermes;
use crate::agents::kimi::Kimi;
use crate::agents::omp::Omp;
use crate::agents::opencode::OpenCode;
use crate::agents::opencode_v2::OpenCode2;
use crate::agents::pi::Pi;
use crate::agents::qwen::Qwen;
use crate::checks::run_first_session;
use crate::common::{PNG, get_string};
use crate::harness::{Client, Harness};
use crate::model::{RequestMessage, extract_request_messages};

/// On a busy machine, Qwen can lose the output of a shell that exits immediately.
const FIRST_PROMPT: &str = "Turn 0. [[run: echo TOOL-$((6*7)) && sleep 1]] [[say: Reply 0.]]";

/// One conversation that alternates between two clients.
struct Conversation<'a> {
    harness: Harness,
    clients: [&'a dyn Client; 2],
    ids: [String; 2],
    turn_count: usize,
}

impl<'a> Conversation<'a> {
    /// The first turn is in `clients[0]`, and has a tool call.
    fn start(clients: [&'a dyn Client; 2]) -> Self {
        let harness = Harness::new(&clients);
        run_first_session(&harness, clients[1]);
        let id = clients[0].start_session(&harness, FIRST_PROMPT);
        Self { harness, clients, ids: [id, String::new()], turn_count: 1 }
    }

    fn switch_to(&mut self, index: usize) {
        let [source, target] = [self.clients[1 - index].name(), self.clients[index].name()];
        let result = self.harness.convert_session(source, &self.ids[1 - index], target, &["--handoff", "--update"]);
        if !self.ids[index].is_empty() {
            assert_eq!(
                (&*get_string(&result["status"]), get_string(&result["session_id"])),
                ("updated", self.ids[index].clone())
            );
        }
        self.ids[index] = get_string(&result["session_id"]);
    }

    /// Writes a turn to the session of `clients[1]`, which is Pi. Its prompt starts with `blocks`.
    fn add_pi_turn(&mut self, mut blocks: Vec<Value>) {
        blocks.push(json!({"type": "text", "text": format!("Turn {}.", self.turn_count)}));
        self.harness.append_pi_message(&self.ids[1], "user", blocks.into());
        self.harness.append_pi_message(&self.ids[1], "assistant", json!(format!("Reply {}.", self.turn_count)));
        self.turn_count += 1;
    }

    fn run_turn(&mut self, index: usize) -> (Vec<usize>, bool) {
        summarize_request(&self.send_prompt(index))
    }

    /// Runs a turn, and returns the messages that the model got.
    fn send_prompt(&mut self, index: usize) -> Vec<RequestMessage> {
        let prompt = format!("Turn {0}. [[say: Reply {0}.]]", self.turn_count);
        self.harness.model.clear_requests();
        self.clients[index].resume_session(&self.harness, &self.ids[index], &prompt);
        self.turn_count += 1;
        extract_request_messages(&self.harness.model.take_turn_request())
    }

    /// Each model gets every turn once, and the first client keeps its native tool call.
    fn assert_switches(&mut self, switch_count: usize) {
        for index in [1, 0].into_iter().cycle().take(switch_count) {
            self.switch_to(index);
            let expected = Vec::from_iter(0..self.turn_count);
            assert_eq!(self.run_turn(index), (expected, index == 0), "{}", self.clients[index].name());
        }
        assert_eq!(self.clients.map(|client| self.harness.list_ids(client.name()).len()), [1, 2]);
    }
}

/// The numbers of the replies in `messages`, and whether there is a tool result.
fn summarize_request(messages: &[RequestMessage]) -> (Vec<usize>, bool) {
    let mut numbers = Vec::new();
    for message in messages.iter().filter(|message| message.role == "assistant") {
        numbers.extend(
            message.text.split("Reply ").skip(1).filter_map(|rest| rest.split_once('.')?.0.parse::<usize>().ok()),
        );
    }
    (numbers, messages.iter().any(|message| message.role == "tool"))
}

#[test]
fn ten_switches_between_claude_and_codex_leave_two_sessions() {
    Conversation::start([&Claude, &Codex]).assert_switches(10);
}

#[test]
fn codex_and_pi_are_updated() {
    Conversation::start([&Codex, &Pi]).assert_switches(3);
}

#[test]
fn opencode_and_gemini_are_updated() {
    Conversation::start([&OpenCode, &Gemini]).assert_switches(3);
}

#[test]
fn qwen_and_opencode_v2_are_updated() {
    Conversation::start([&Qwen, &OpenCode2]).assert_switches(3);
}

#[test]
fn codebuddy_and_copilot_are_updated() {
    Conversation::start([&CodeBuddy, &Copilot]).assert_switches(3);
}

#[test]
fn hermes_and_kimi_are_updated() {
    Conversation::start([&Hermes, &Kimi]).assert_switches(3);
}

#[test]
fn dsh_and_pi_are_updated() {
    Conversation::start([&Dsh, &Pi]).assert_switches(3);
}

/// Resumes a session with a native tool call after an undone update, an update, and an update with a boundary.
fn assert_resumes_after_undo_and_boundary(client: &dyn Client, image_count: usize) {
    let harness = Harness::new(&[client]);
    let id = client.start_session(&harness, FIRST_PROMPT);
    let mut conversation = Conversation { harness, clients: [client, &Pi], ids: [id, String::new()], turn_count: 1 };
    conversation.switch_to(1);
    conversation.harness.continue_in_pi(&conversation.ids[1]);
    conversation.switch_to(0);
    assert_eq!(conversation.harness.run_ok(&["undo", "--apply"])["results"][0]["target_fate"], "reverted");
    assert_eq!(conversation.run_turn(0), (vec![0], true));

    // The first copy has diverged.
    conversation.ids[1].clear();
    conversation.switch_to(1);
    conversation.add_pi_turn(vec![json!({"type": "image", "mimeType": "image/png", "data": PNG}); image_count]);
    conversation.switch_to(0);
    let messages = conversation.send_prompt(0);
    assert_eq!(summarize_request(&messages), (vec![0, 1, 2], true));
    assert_eq!(messages.iter().map(|message| message.image_count).sum::<usize>(), image_count);

    conversation.switch_to(1);
    conversation.add_pi_turn(vec![json!({"type": "text", "text": "word ".repeat(2000)})]);
    conversation.add_pi_turn(Vec::new());
    let Conversation { harness, ids, .. } = &conversation;
    let result = harness.convert_session("pi", &ids[1], client.name(), &["--update", "--max-context", "1000"]);
    assert_eq!((&result["status"], &result["carried"]["summaries"]), (&json!("updated"), &json!(1)));
    assert_eq!(conversation.run_turn(0), (vec![5], false));
}

#[test]
fn codebuddy_resumes_after_an_undo_and_an_appended_boundary() {
    assert_resumes_after_undo_and_boundary(&CodeBuddy, 1);
}

#[test]
fn copilot_resumes_after_an_undo_and_an_appended_boundary() {
    assert_resumes_after_undo_and_boundary(&Copilot, 1);
}

#[test]
fn hermes_resumes_after_an_undo_and_an_appended_boundary() {
    assert_resumes_after_undo_and_boundary(&Hermes, 1);
}

#[test]
fn kimi_resumes_after_an_undo_and_an_appended_boundary() {
    assert_resumes_after_undo_and_boundary(&Kimi, 1);
}

#[test]
fn droid_resumes_after_an_undo_and_an_appended_boundary() {
    assert_resumes_after_undo_and_boundary(&Droid, 1);
}

#[test]
fn dsh_resumes_after_an_undo_and_an_appended_boundary() {
    assert_resumes_after_undo_and_boundary(&Dsh, 0);
}

#[test]
fn omp_resumes_after_an_undo_and_an_appended_boundary() {
    assert_resumes_after_undo_and_boundary(&Omp, 1);
}

#[test]
fn a_compaction_between_two_switches_keeps_the_link() {
    let mut conversation = Conversation::start([&Pi, &Claude]);
    conversation.assert_switches(1);
    Claude.resume_session(&conversation.harness, &conversation.ids[1], "/compact");
    assert!(!conversation.run_turn(1).0.contains(&0), "Claude Code did not compact");
    conversation.switch_to(0);
    assert_eq!(conversation.run_turn(0), (vec![0, 1, 2], true));
    conversation.switch_to(1);
    assert!(conversation.run_turn(1).0.ends_with(&[2, 3]));
}

#[test]
fn codex_displays_appended_turns_and_not_undone_ones() {
    let mut conversation = Conversation::start([&Codex, &Pi]);
    conversation.assert_switches(1);
    conversation.switch_to(0);
    assert!(Codex::read_thread(&conversation.harness, &conversation.ids[0]).contains("Reply 1."));
    assert_eq!(conversation.harness.run_ok(&["undo", "--apply"])["results"][0]["target_fate"], "reverted");
    assert_eq!(conversation.run_turn(0), (vec![0], true));
    let thread = Codex::read_thread(&conversation.harness, &conversation.ids[0]);
    assert!(thread.contains("Reply 0.") && !thread.contains("Reply 1.") && thread.contains("Reply 2."), "{thread}");
}
