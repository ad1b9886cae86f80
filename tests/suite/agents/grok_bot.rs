use crate::fixtures::Case;

#[test]
fn converting_a_cached_chat_warns_of_incomplete_history() {
    let sandbox = Case::find("grok-bot", "cache").create_sandbox();
    assert!(
        sandbox.convert_session("grok-bot", "bot1", "pi", &[])["warnings"].to_string().contains("history_incomplete")
    );
}
