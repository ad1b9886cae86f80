use std::fs;

use crate::common::Sandbox;
use crate::fixtures::Case;

const TRANSCRIPT: &str = r#"{"role":"user","message":{"content":[{"type":"text","text":"Hello."}]}}"#;

#[test]
fn a_transcript_of_a_session_in_the_editors_database_is_not_listed() {
    let sandbox = Case::find("cursor", "generations").create_sandbox();
    for id in ["new", "other"] {
        sandbox.write_file(&format!(".cursor/projects/shop/agent-transcripts/{id}/{id}.jsonl"), TRANSCRIPT);
    }
    assert_eq!(sandbox.list_ids("cursor-cli"), ["other"]);
}

#[test]
fn a_project_is_matched_by_the_name_of_the_transcripts_directory() {
    let sandbox = Sandbox::new();
    let key = sandbox.project_directory.to_str().unwrap().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    sandbox.write_file(&format!(".cursor/projects/{}/agent-transcripts/a.jsonl", key.trim_matches('-')), TRANSCRIPT);
    sandbox.write_file(".cursor/projects/elsewhere/agent-transcripts/b.jsonl", TRANSCRIPT);
    fs::create_dir_all(sandbox.join_home(".cursor/projects/unused")).unwrap();
    let listed = sandbox.run_ok(&["list", "--from", "cursor-cli", "--project", "."]);
    assert_eq!(listed["count"], 1);
    assert_eq!(listed["results"][0]["session_id"], "a");
}
