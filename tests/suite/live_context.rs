//! The live context is within its limits in every target, and its boundary notes stay valid over several moves.

use std::io::Cursor;

use agent_session_bridge::dialogue::Image;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::common::{Sandbox, extract_messages, get_string, list_targets};

const OPENING_PLACEHOLDER: &str = "[The imported conversation begins with the assistant.]";

fn build_dialogue(messages: &[(&str, &str)]) -> Value {
    messages.iter().map(|(role, text)| json!({"role": role, "text": text})).collect()
}

/// The arguments of each `asb show` command in the boundary notes of `document`.
fn extract_show_args(document: &Value) -> Vec<Vec<String>> {
    let texts: String = extract_messages(document).into_iter().map(|(_, text, _)| text + "\n").collect();
    let commands = texts.lines().filter_map(|line| line.split_once("run: asb ")?.1.strip_suffix(']'));
    commands.map(|command| shlex::split(command).unwrap()).collect()
}

#[test]
fn oversized_turns_and_summaries_are_limited_in_every_target() {
    let oversized = "word ".repeat(3000);
    let many_replies = [vec![("user", "Port it.")], vec![("assistant", "One more step is done."); 400]].concat();
    let dialogues = [
        build_dialogue(&many_replies),
        build_dialogue(&[("assistant", "Hello."), ("user", &oversized), ("assistant", "Done.")]),
        build_dialogue(&[("user", "Print it."), ("assistant", &oversized)]),
        build_dialogue(&[("user", "Start."), ("summary", &oversized), ("user", "Next."), ("assistant", "Done.")]),
    ];
    list_targets().into_par_iter().for_each(|target| {
        let sandbox = Sandbox::with_agents(&[target]);
        for (index, dialogue) in dialogues.iter().enumerate() {
            let file = sandbox.write_dialogue_file(&index.to_string(), &format!("Case {index}"), dialogue);
            let args = ["convert", &file, "--to", target, "--max-context", "1000", "--apply"];
            let session_id = get_string(&sandbox.run_ok(&args)["results"][0]["session_id"]);
            let messages = extract_messages(&sandbox.show_session(target, &session_id));
            let live_start = messages.iter().rposition(|(role, ..)| role == "summary").unwrap();
            let live_length: usize = messages[live_start..].iter().map(|(_, text, _)| text.len()).sum();
            assert!(live_length <= 4000 && messages[0].0 == "user", "{target}, case {index}");
            assert_eq!(sandbox.run_ok(&args)["results"][0]["status"], "already-copied", "{target}, case {index}");
        }
    });
}

#[test]
fn the_show_command_of_every_boundary_works_after_further_moves() {
    let sandbox = Sandbox::new();
    let released_boundary = "So far.\n\n[Earlier messages of this conversation are left out here to fit the context. \
                             To read them, run: asb show --from claude --session removed]";
    let reply = "word ".repeat(100);
    let mut messages = vec![("user", "Start."), ("summary", released_boundary)];
    messages.extend([("user", "Next."), ("assistant", &reply)].repeat(20));
    let mut session_id = get_string(&sandbox.seed_dialogue("claude", "Long", &build_dialogue(&messages))["session_id"]);
    for (source, target, max_context) in [("claude", "pi", "1000"), ("pi", "codex", "0")] {
        let moved = sandbox.convert_session(source, &session_id, target, &["--move", "--max-context", max_context]);
        session_id = get_string(&moved["session_id"]);
        let commands = extract_show_args(&sandbox.show_session(target, &session_id));
        assert_eq!(commands.len(), 2);
        for args in commands {
            assert!(sandbox.build_command(&[]).args(&args).output().unwrap().status.success(), "{args:?}");
        }
    }
    // The first original is compared with the last copy, although their boundary notes differ.
    sandbox.run_ok(&["purge", "--apply"]);
}

#[test]
fn the_opening_placeholder_is_neither_a_title_nor_repeated() {
    let sandbox = Sandbox::new();
    let file =
        sandbox.write_dialogue_file("in", "", &build_dialogue(&[("assistant", "Hello."), ("user", "Count them.")]));
    // A portable rollout has no title, so a listing labels it by a prompt.
    sandbox.run_ok(&["convert", &file, "--to", "codex", "--output", "rollout.jsonl", "--apply"]);
    assert_eq!(sandbox.run_ok(&["list", "rollout.jsonl"])["results"][0]["title"], "Count them.");
    let converted = sandbox.run_ok(&["convert", "rollout.jsonl", "--to", "pi", "--apply"]);
    let document = sandbox.show_session("pi", &get_string(&converted["results"][0]["session_id"]));
    let texts: Vec<String> = extract_messages(&document).into_iter().map(|(_, text, _)| text).collect();
    assert_eq!(texts, [OPENING_PLACEHOLDER, "Hello.", "Count them."]);
    assert_eq!(document["title"], "Count them.");
}

#[test]
fn a_downscaled_image_is_carried_and_blocks_a_purge() {
    let mut png = Cursor::new(Vec::new());
    image::GrayImage::new(9000, 9).write_to(&mut png, image::ImageFormat::Png).unwrap();
    let dialogue = json!([{"role": "user", "text": "See.", "images": [Image::from_bytes(png.get_ref()).unwrap()]}]);
    let sandbox = Sandbox::new();
    let file = sandbox.write_dialogue_file("in", "Wide", &dialogue);
    assert_eq!(sandbox.run_error(&["convert", &file, "--to", "pi", "--move", "--purge"])["code"], "possible_loss");
    let args = ["convert", &file, "--to", "pi", "--apply"];
    let result = &sandbox.run_ok(&args)["results"][0];
    assert_eq!(result["carried"]["images"], 1);
    assert_eq!(result["dropped_events"]["context:image_downscaled"], 1);
    assert_eq!(sandbox.run_ok(&args)["results"][0]["status"], "already-copied");
}
