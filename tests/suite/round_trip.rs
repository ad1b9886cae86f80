//! A property of every writer: a conversion preserves the text, order, roles and images of any dialogue.

use std::collections::HashMap;
use std::fs;

use agent_session_bridge::catalog::{self, Selector};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::common::{
    MessageFields, PNG, Sandbox, extract_messages, get_fixture_root, get_string, list_files, list_targets,
    read_messages,
};

/// One process converts a batch of dialogues, because starting it costs more than converting one.
const BATCH_COUNT: u32 = 4;
const MAX_BATCH_SIZE: usize = 20;
const PORTABLE_FLAGS: [&str; 2] = ["--output-dir", "out"];

/// A title and the messages of a `dialogue` file.
type TitledDialogue = (String, Value);

/// Texts that resemble a client's markup, or that need escaping in JSON, SQL or YAML.
fn read_edge_case_texts() -> Vec<String> {
    let mut texts = Vec::new();
    for path in list_files(&get_fixture_root().join("edge-case-texts")) {
        texts.extend(serde_json::from_slice::<Vec<String>>(&fs::read(path).unwrap()).unwrap());
    }
    texts
}

prop_compose! {
    fn generate_message(texts: Vec<String>)(
        role in select(&["user", "user", "assistant", "assistant", "summary"]),
        fragments in vec(select(texts), 1..=2),
        image_count in prop_oneof![6 => Just(0), 2 => 1..=2_usize],
        year in proptest::option::of(2024..2040),
        is_boundary in proptest::bool::weighted(0.75),
    ) -> Value {
        let mut message = json!({"role": role, "text": fragments.concat()});
        message["time"] = year.map(|year| format!("{year}-01-01T00:00:00Z")).into();
        match role {
            "user" => message["images"] = vec![json!({"mime": "image/png", "data": PNG}); image_count].into(),
            "summary" => message["boundary"] = is_boundary.into(),
            _ => {}
        }
        message
    }
}

prop_compose! {
    fn generate_dialogue(texts: Vec<String>)(
        title in select(texts.clone()),
        mut messages in vec(generate_message(texts), 0..=16),
        prompt_index in any::<proptest::sample::Index>(),
    ) -> TitledDialogue {
        // A dialogue with only blank messages is refused.
        messages.insert(prompt_index.index(messages.len() + 1), json!({"role": "user", "text": "A plain prompt."}));
        (title, messages.into())
    }
}

/// Each text as a complete message in each role, because most markup is recognized only as a complete text.
fn build_exhaustive_dialogue(texts: &[String]) -> TitledDialogue {
    let mut messages = Vec::new();
    for text in texts {
        for role in ["user", "assistant", "summary"] {
            messages.push(json!({"role": role, "text": text}));
        }
    }
    ("Exhaustive".into(), messages.into())
}

/// asb itself verifies that the target reads back as the normalized dialogue, so this checks the normalization:
/// it may merge, label and insert messages, but each source text must occur in order and under its role.
fn assert_content_preserved(target: &str, source_messages: &[MessageFields], target_messages: &[MessageFields]) {
    let mut remaining = target_messages.iter().map(|(role, text, _)| (role.as_str(), text.as_str())).peekable();
    for (role, text, _) in source_messages.iter().filter(|(_, text, _)| !text.trim().is_empty()) {
        let expected_role = match role.as_str() {
            "branch_summary" if target == "dialogue" => "summary",
            "branch_summary" => "user",
            role => role,
        };
        loop {
            let Some((target_role, target_text)) = remaining.peek_mut() else {
                panic!("{target} lacks the {expected_role} text {text:?}");
            };
            if *target_role == expected_role
                && let Some((_, suffix)) = target_text.split_once(text.trim())
            {
                *target_text = suffix;
                break;
            }
            remaining.next();
        }
    }
    assert_eq!(count_images(target_messages), count_images(source_messages), "{target}");
}

fn count_images(messages: &[MessageFields]) -> usize {
    messages.iter().map(|(_, _, image_count)| image_count).sum()
}

fn check_batch(target: &str, flags: &[&str], dialogues: &[TitledDialogue]) {
    let sandbox = Sandbox::with_agents_on_tmpfs(&[target]);
    let mut messages_by_path = HashMap::new();
    for (index, (title, dialogue)) in dialogues.iter().enumerate() {
        let path = sandbox.write_dialogue_file(&index.to_string(), title, dialogue);
        messages_by_path.insert(path, extract_messages(&json!({"dialogue": dialogue})));
    }
    let input_directory = sandbox.join_scratch("dialogues");
    let args = ["convert", input_directory.to_str().unwrap(), "--to", target, "--apply"];
    let report = sandbox.run_ok(&[&args, flags].concat());
    assert_eq!(report["count"], dialogues.len(), "{target}");
    for result in report["results"].as_array().unwrap() {
        let selector = Selector { input: Some(get_string(&result["target"]).into()), ..Selector::default() };
        let target_messages = read_messages(&catalog::find_one(&sandbox.env(), &selector).unwrap());
        assert_content_preserved(target, &messages_by_path[&get_string(&result["source"])], &target_messages);
    }
}

fn check_target(target: &str, flags: &[&str]) {
    let texts = read_edge_case_texts();
    check_batch(target, flags, &[build_exhaustive_dialogue(&texts)]);

    let cases = std::env::var("PROPTEST_CASES").map_or(BATCH_COUNT, |cases| cases.parse().unwrap());
    let config = Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&vec(generate_dialogue(texts), 1..=MAX_BATCH_SIZE), |dialogues| {
        check_batch(target, flags, &dialogues);
        Ok(())
    });
    if let Err(error) = result {
        panic!("{target}: {error}");
    }
}

/// A target whose session is not a single file refuses `--output-dir`.
fn has_portable_format(target: &str) -> bool {
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("probe", "Probe", &json!([{"role": "user", "text": "Hi"}]));
    let output = sandbox.run(&[&["convert", &file, "--to", target][..], &PORTABLE_FLAGS].concat());
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    report.pointer("/errors/0").unwrap_or(&report)["code"] != "bad_option"
}

#[test]
fn every_store_preserves_any_dialogue() {
    list_targets().into_par_iter().for_each(|target| check_target(target, &[]));
}

#[test]
fn every_portable_file_preserves_any_dialogue() {
    let mut targets = list_targets();
    targets.retain(|target| has_portable_format(target));
    assert!(targets.contains(&"codex"), "{targets:?}");
    targets.into_par_iter().chain(["dialogue"]).for_each(|target| check_target(target, &PORTABLE_FLAGS));
}
