//! Every route between two stores, as a copy and as a move with its undo.

use rayon::prelude::*;
use serde_json::json;

use crate::common::{
    Sandbox, build_default_dialogue, extract_messages, find_keys_containing, get_string, list_targets,
};

fn check_route(from: &str, to: &str) {
    let context = format!("{from} to {to}");
    let sandbox = Sandbox::with_agents_on_tmpfs(&[from, to]);
    let expected_messages = extract_messages(&json!({"dialogue": build_default_dialogue()}));
    let unrelated_id = sandbox.seed_session(from, "Unrelated");
    let id = sandbox.seed_session(from, "Apples 苹果");

    let copy_id = get_string(&sandbox.convert_session(from, &id, to, &[])["session_id"]);
    let document = sandbox.show_session(to, &copy_id);
    assert_eq!(extract_messages(&document), expected_messages, "{context}");
    assert!(get_string(&document["title"]).starts_with("Apples 苹果"), "{context}");
    sandbox.run_ok(&["undo", "--apply"]);
    let contents_before = sandbox.read_contents();
    assert_eq!(find_keys_containing(&contents_before, &copy_id), [""; 0], "{context}");

    let moved_id = get_string(&sandbox.convert_session(from, &id, to, &["--move"])["session_id"]);
    assert_eq!(sandbox.read_dialogues(to)[&moved_id], expected_messages, "{context}");
    let source_dialogues = sandbox.read_dialogues(from);
    assert!(source_dialogues.contains_key(&unrelated_id) && !source_dialogues.contains_key(&id), "{context}");
    assert!(sandbox.find_paths_containing(&id).iter().all(|path| path.ends_with(".manifest.json")), "{context}");
    sandbox.run_ok(&["undo", "--apply"]);
    assert_eq!(sandbox.read_contents(), contents_before, "{context}");
}

#[test]
fn every_route_copies_moves_and_undoes() {
    let targets = list_targets();
    let routes = Vec::from_iter(targets.iter().flat_map(|from| targets.iter().map(move |to| (from, to))));
    // Starting a process on Windows is much slower. The sample there still has each store as source and as target.
    let stride = if cfg!(windows) { targets.len() - 1 } else { 1 };
    routes.into_par_iter().step_by(stride).for_each(|(from, to)| check_route(from, to));
}
