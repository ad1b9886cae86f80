//! Assertions that apply to every client.

use serde_json::{Value, json};

use crate::common::{MessageFields, build_default_dialogue, extract_messages, find_keys_containing, get_string};
use crate::harness::{Client, Harness};
use crate::model::{RequestMessage, extract_request_messages};

/// Defines the tests that every client has.
macro_rules! define_standard_tests {
    ($client:expr) => {
        #[test]
        fn lists_an_import_and_resumes_it_twice() {
            crate::checks::assert_import_resumes(&$client);
        }

        #[test]
        fn unlists_a_moved_session_and_resumes_it_after_undo() {
            crate::checks::assert_move_and_undo(&$client);
        }

        #[test]
        fn resumes_a_restored_and_a_relocated_session_with_its_tool_history() {
            crate::checks::assert_restore_and_relocate(&$client);
        }
    };
}
pub(crate) use define_standard_tests;

/// `None` if the client has no session list.
fn is_listed(harness: &Harness, client: &dyn Client, id: &str) -> Option<bool> {
    Some(client.list_sessions(harness)?.iter().any(|(listed_id, _)| listed_id == id))
}

/// Asserts that `request` has each of `live_messages` once and in order, with its images, and no tool result.
fn assert_live_context_sent(request: &[RequestMessage], live_messages: &[MessageFields]) {
    assert!(request.iter().all(|message| message.role != "tool"), "{request:#?}");
    let mut previous_index = 0;
    for (role, text, _) in live_messages {
        let mut matching_indices = Vec::new();
        for (index, message) in request.iter().enumerate() {
            // The role under which a summary is sent depends on the client.
            if message.text.contains(text) && (role == "summary" || *role == message.role) {
                matching_indices.push(index);
            }
        }
        assert_eq!(matching_indices.len(), 1, "occurrences of {role} {text:?} in {request:#?}");
        assert!(matching_indices[0] >= previous_index, "{role} {text:?} is out of order in {request:#?}");
        previous_index = matching_indices[0];
    }
    let sent_image_count: usize = request.iter().map(|message| message.image_count).sum();
    let expected_image_count: usize = live_messages.iter().map(|(_, _, image_count)| image_count).sum();
    assert_eq!(sent_image_count, expected_image_count);
}

/// Resumes twice. Each request must name `model`, and contain the live context of `dialogue` and no earlier message.
pub fn assert_resumes(harness: &Harness, client: &dyn Client, id: &str, dialogue: &Value, model: &Value) {
    let messages = extract_messages(dialogue);
    let live_start = messages.iter().rposition(|(role, ..)| role == "summary").unwrap_or(0);
    let mut live_messages = messages[live_start..].to_vec();
    for (prompt, reply) in [("Go on, please.", "Going on now."), ("Once more, please.", "All done now.")] {
        client.resume_session(harness, id, &format!("{prompt} [[say: {reply}]]"));
        let turn = harness.model.take_turn_request();
        assert_eq!(&turn["model"], model);
        let request = extract_request_messages(&turn);
        assert_live_context_sent(&request, &live_messages);
        for (_, text, _) in &messages[..live_start] {
            assert!(
                request.iter().all(|message| !message.text.contains(text)),
                "sent from before the boundary: {text}"
            );
        }
        live_messages.extend([("user".into(), prompt.into(), 0), ("assistant".into(), reply.into(), 0)]);
    }
    let stored_messages = extract_messages(&harness.show_session(client.name(), id));
    assert_eq!(stored_messages.len(), messages.len() + 4, "{stored_messages:#?}");
    assert_eq!(stored_messages.last().unwrap().1, "All done now.");
}

/// Starts the client once, and returns that session's ID and the model that it used.
pub fn run_first_session(harness: &Harness, client: &dyn Client) -> (String, Value) {
    let id = client.start_session(harness, "A session that was here before. [[say: Noted.]]");
    (id, harness.model.take_turn_request()["model"].clone())
}

pub fn assert_listed_title(harness: &Harness, client: &dyn Client, id: &str, title: &str) {
    if let Some(sessions) = client.list_sessions(harness) {
        assert!(
            sessions.iter().any(|(listed_id, listed_title)| listed_id == id && listed_title.starts_with(title)),
            "{title} is not in {sessions:?}"
        );
    }
}

pub fn assert_import_resumes(client: &dyn Client) {
    let harness = Harness::new(&[client]);
    let (_, model) = run_first_session(&harness, client);
    let id = harness.seed_session(client.name(), "It's \"odd\" 标题");
    assert_listed_title(&harness, client, &id, "It's \"odd\" 标题");
    assert_resumes(&harness, client, &id, &json!({"dialogue": build_default_dialogue()}), &model);
}

/// Asserts that no name or content of a file or table in the home has one of `texts`.
fn assert_no_leftovers(harness: &Harness, client: &dyn Client, texts: &[&str]) {
    let contents = harness.read_contents();
    let mut leftovers = Vec::new();
    for text in texts {
        leftovers.extend(find_keys_containing(&contents, text).into_iter().map(|path| (path, text)));
    }
    leftovers.retain(|(path, _)| !client.get_retained_paths().iter().any(|prefix| path.starts_with(prefix)));
    assert!(leftovers.is_empty(), "left after the move: {leftovers:?}");
}

pub fn assert_move_and_undo(client: &dyn Client) {
    let harness = Harness::new(&[client]);
    let (unrelated_id, _) = run_first_session(&harness, client);
    // On a busy machine, Qwen can lose the output of a shell that exits immediately.
    let prompt = "Look at the shelf. [[run: echo TOOL-$((6*7)) && sleep 1]] [[say: The shelf is full.]]";
    let id = client.start_session(&harness, prompt);
    let turn = harness.model.take_turn_request();
    assert!(
        turn.to_string().contains("TOOL-42"),
        "the tool did not run: {:#?}",
        extract_request_messages(&turn).last()
    );
    let expected = [("user".into(), prompt.into(), 0), ("assistant".into(), "The shelf is full.".into(), 0)];
    assert_eq!(extract_messages(&harness.show_session(client.name(), &id)), expected);

    let output_path = harness.join_scratch("moved.json");
    let moved =
        harness.convert_session(client.name(), &id, "dialogue", &["--move", "--output", output_path.to_str().unwrap()]);
    assert_no_leftovers(&harness, client, &[&id, "Look at the shelf", "The shelf is full", "TOOL-42"]);
    client.resume_session(&harness, &unrelated_id, "Still there? [[say: Still here.]]");
    assert!(harness.model.take_turn_request().to_string().contains("A session that was here before."));
    assert_ne!(is_listed(&harness, client, &id), Some(true));
    assert_eq!(harness.list_ids(client.name()), [unrelated_id]);

    harness.run_ok(&["undo", &get_string(&moved["operation"]), "--apply"]);
    assert_ne!(is_listed(&harness, client, &id), Some(false));
    client.resume_session(&harness, &id, "Back again? [[say: Back.]]");
    assert!(
        harness.model.take_turn_request().to_string().contains("TOOL-42"),
        "the restored session lacks its tool output"
    );
}

/// Restores a session to another home and directory, and then relocates it there.
pub fn assert_restore_and_relocate(client: &dyn Client) {
    let source = Harness::new(&[client]);
    let id =
        client.start_session(&source, "Look at the shelf. [[run: echo TOOL-$((6*7)) && sleep 1]] [[say: It is full.]]");
    let backup = source.join_scratch("backup");
    let backup = backup.to_str().unwrap();
    source.run_ok(&["backup", "--output", backup, "--apply"]);

    let mut harness = Harness::new(&[client]);
    run_first_session(&harness, client);
    let assert_resumes_with = |harness: &Harness, prompt: &str, expected_texts: &[&str]| {
        assert_ne!(is_listed(harness, client, &id), Some(false));
        client.resume_session(harness, &id, prompt);
        let request = harness.model.take_turn_request().to_string();
        assert!(expected_texts.iter().all(|text| request.contains(text)), "{expected_texts:?} are not in {request}");
    };
    let old_project = harness.project_directory.to_str().unwrap().to_owned();
    let mapping = format!("{}={old_project}", source.project_directory.display());
    harness.run_ok(&["restore", backup, "--session", &id, "--map-cwd", &mapping, "--apply"]);
    assert_resumes_with(&harness, "On the new machine? [[say: Yes.]]", &["TOOL-42"]);

    let new_project = harness.join_home("renamed shop");
    std::fs::rename(&old_project, &new_project).unwrap();
    harness.project_directory.clone_from(&new_project);
    harness.set_variable("PWD", &new_project);
    harness.run_ok(&["relocate", &old_project, ".", "--apply"]);
    assert_resumes_with(&harness, "In the new directory? [[say: Yes.]]", &["TOOL-42", "On the new machine?"]);
    assert_eq!(harness.show_session(client.name(), &id)["cwd"], json!(new_project));
}

pub fn assert_opening_summary_resumes(client: &dyn Client) {
    let harness = Harness::new(&[client]);
    let (_, model) = run_first_session(&harness, client);
    let dialogue =
        json!([{"role": "summary", "text": "Much happened."}, {"role": "assistant", "text": "A kept reply."}]);
    let id = get_string(&harness.seed_dialogue(client.name(), "Summed up", &dialogue)["session_id"]);
    assert_listed_title(&harness, client, &id, "Summed up");
    assert_resumes(&harness, client, &id, &json!({"dialogue": dialogue}), &model);
}

/// Moves a session in which the user answered a question tool, and asserts that `target` sends both to its model.
pub fn assert_answer_reaches_target(
    harness: &Harness,
    source: &dyn Client,
    id: &str,
    target: &dyn Client,
    question: &str,
    answer: &str,
) {
    let moved = harness.convert_session(source.name(), id, target.name(), &["--move"]);
    assert_eq!(moved["status"], "moved");
    harness.model.take_turn_request();
    target.resume_session(harness, &get_string(&moved["session_id"]), "Continue. [[say: Continuing.]]");
    let request = extract_request_messages(&harness.model.take_turn_request());
    let question_index =
        request.iter().position(|message| message.role == "assistant" && message.text.contains(question));
    let answer_index = request.iter().position(|message| message.role == "user" && message.text.contains(answer));
    assert!(question_index.is_some() && question_index < answer_index, "{request:#?}");
}
