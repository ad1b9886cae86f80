use crate::common::{Sandbox, get_string};

const RUN_TEXT: &str = "\n# aider chat started at 2026-12-01 10:00:00\n\n#### Count the apples.  \n\nThree.\n";
const RUN_ID: &str = "2026-12-01T10:00:00";

#[test]
fn the_history_file_is_found_in_the_repository_root() {
    let mut sandbox = Sandbox::new();
    sandbox.write_file("shop/.aider.chat.history.md", RUN_TEXT.replace('\n', "\r\n"));
    sandbox.write_file("shop/.git/HEAD", "");
    let repository_root = std::mem::replace(&mut sandbox.project_directory, sandbox.home.clone());
    assert!(sandbox.list_ids("aider").is_empty());
    assert_eq!(sandbox.run_ok(&["list", "--project", "shop"])["count"], 1);

    sandbox.project_directory = sandbox.write_file("shop/src/a.rs", "").parent().unwrap().into();
    let session = sandbox.show_session("aider", RUN_ID);
    assert_eq!(get_string(&session["cwd"]), repository_root.to_str().unwrap());
    assert_eq!(session["dialogue"][1]["text"], "Three.");
}

#[test]
fn a_custom_history_path_is_read_with_a_warning() {
    let mut sandbox = Sandbox::new();
    let history_path = sandbox.write_file("notes.md", format!("#### From a run without its heading.  \n{RUN_TEXT}"));
    assert_eq!(sandbox.set_variable("AIDER_CHAT_HISTORY_FILE", history_path).list_ids("aider"), [RUN_ID, "undated"]);
    let preview = sandbox.run_ok(&["convert", "--from", "aider", "--session", RUN_ID, "--to", "pi"]);
    assert!(preview["results"][0]["warnings"].to_string().contains("heuristic_reading"));
}
