use crate::common::{Sandbox, extract_messages};
use crate::fixtures::Case;

const UI_MESSAGES: &str = r#"[{"ts": 1, "type": "say", "say": "text", "text": "Hello."}]"#;

#[test]
fn format_and_id_of_a_standalone_transcript_come_from_its_path() {
    let sandbox = Sandbox::new();
    for (path, agent, id) in [
        ("copy/chat.json", "cline", "chat"),
        ("copy/rooveterinaryinc.roo-cline/tasks/7/ui_messages.json", "roo", "7"),
        ("copy/kilocode.kilo-code/tasks/8/ui_messages.json", "kilo", "8"),
    ] {
        let report = sandbox.run_ok(&["inspect", sandbox.write_file(path, UI_MESSAGES).to_str().unwrap()]);
        assert_eq!([&report["format"], &report["session_id"]], [agent, id]);
    }
}

#[test]
fn api_history_is_read_if_selected_by_path_or_if_ui_messages_are_truncated() {
    let sandbox = Case::find("cline", "tasks").create_sandbox();
    let ui_messages_path = sandbox.write_file(".cline/data/tasks/200/ui_messages.json", UI_MESSAGES);
    assert_eq!(extract_messages(&sandbox.show_session("cline", "200")).len(), 1);
    let api_history_path = ui_messages_path.with_file_name("api_conversation_history.json");
    assert_eq!(
        extract_messages(&sandbox.run_ok(&["show", api_history_path.to_str().unwrap(), "--format", "json"])).len(),
        4
    );
    std::fs::write(ui_messages_path, &UI_MESSAGES[..30]).unwrap();
    assert_eq!(extract_messages(&sandbox.show_session("cline", "200")).len(), 4);
}
