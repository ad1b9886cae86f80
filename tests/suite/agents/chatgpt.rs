use serde_json::{Value, json};

use crate::common::Sandbox;

fn build_conversation(id: &str) -> Value {
    let message = json!({"author": {"role": "user"}, "content": {"content_type": "text", "parts": [id]}});
    json!({"id": id, "title": id, "current_node": "a", "mapping": {"a": {"parent": "a", "message": message}}})
}

/// A share page whose conversation has slot 7 as its `mapping`. `later_slots` starts at index 7.
fn build_share_page(later_slots: impl IntoIterator<Item = Value>) -> String {
    let start = [json!({"_1": 2}), json!("loaderData"), json!({"_1": 3}), json!({"_4": 3, "_5": 3, "_6": 7})];
    let slots: Value =
        start.into_iter().chain(["serverResponse", "data", "mapping"].map(Value::from)).chain(later_slots).collect();
    format!("<script>streamController.enqueue({});</script>", Value::from(slots.to_string()))
}

#[test]
fn a_truncated_export_lists_its_complete_conversations_with_a_warning() {
    let sandbox = Sandbox::new();
    let export = json!({"conversations": [build_conversation("a"), build_conversation("b")]}).to_string();
    sandbox.write_file("shop/conversations.json", &export[..export.len() - 9]);
    let listed = sandbox.run_ok(&["list", "conversations.json"]);
    assert_eq!((&listed["count"], &listed["warnings"][0]["code"]), (&1.into(), &"unreadable".into()));
}

#[test]
fn a_split_export_is_read_from_its_directory() {
    let sandbox = Sandbox::new();
    sandbox.write_file(
        "shop/conversations-000.json",
        json!([build_conversation("a"), build_conversation("b")]).to_string(),
    );
    sandbox.write_file("shop/conversations-001.json", build_conversation("c").to_string());
    sandbox.write_file("shop/user.json", "{}");
    assert_eq!(sandbox.run_ok(&["convert", ".", "--to", "pi", "--apply"])["count"], 3);
    assert_eq!(sandbox.run_ok(&["show", "conversations-000.json/b", "--format", "json"])["dialogue"][0]["text"], "b");
}

#[test]
fn a_login_page_or_zip_archive_is_an_error_with_a_hint() {
    let sandbox = Sandbox::new();
    sandbox.write_file("shop/login.html", r#"<script>streamController.enqueue("[{}]\n")</script>"#);
    sandbox.write_file("shop/export.zip", "PK\x03\x04conversations.json");
    for (file, expected_hint) in [("login.html", "share"), ("export.zip", "extract")] {
        assert!(sandbox.run_error(&["show", file, "--json"])["hint"].to_string().contains(expected_hint));
    }
}

#[test]
fn cyclic_and_exponential_slot_references_are_bounded() {
    let sandbox = Sandbox::new();
    sandbox.write_file("shop/loop.html", build_share_page([json!({"_6": 7, "_5": 3, "_4": 99})]));
    assert_eq!(sandbox.run_ok(&["list", "loop.html"])["count"], 1);
    let levels = (8..16).map(|next| json!(vec![next; 50]));
    sandbox.write_file("shop/bomb.html", build_share_page(levels.chain([json!("x".repeat(1000))])));
    assert_eq!(sandbox.run_error(&["list", "bomb.html"])["code"], "too_large");
}
