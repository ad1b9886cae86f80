use std::fs;
use std::io::Read;

use crate::common::Sandbox;
use crate::fixtures::Case;

const THREAD_JSON: &[u8] = br#"{"title":"Compressed","messages":[{"User":{"content":[{"Text":"Hello."}]}}]}"#;

#[test]
fn an_older_thread_is_found_by_the_project_in_its_document() {
    let sandbox = Case::find("zed", "database").create_sandbox();
    sandbox.execute_sql("threads.db", "ALTER TABLE threads DROP folder_paths; ALTER TABLE threads DROP parent_id");
    let directory =
        agent_session_bridge::agent("zed").unwrap().get_homes(&sandbox.env()).remove(0).root.join("threads");
    fs::create_dir_all(&directory).unwrap();
    fs::rename(sandbox.join_home("threads.db"), directory.join("threads.db")).unwrap();
    let listing = sandbox.run_ok(&["list", "--project", "/home/dev/shop"]);
    assert_eq!(listing["count"], 1);
    assert_eq!(listing["results"][0]["session_id"], "roles");
}

#[test]
fn a_compressed_thread_is_detected_under_any_name() {
    let sandbox = Sandbox::new();
    for name in ["thread", "thread.json.zst"] {
        sandbox.write_file(&format!("shop/{name}"), zstd::encode_all(THREAD_JSON, 0).unwrap());
        assert_eq!(sandbox.run_ok(&["show", name, "--format", "json"])["dialogue"][0]["text"], "Hello.");
    }
}

#[test]
fn a_thread_that_exceeds_the_decompression_limit_is_rejected() {
    let sandbox = Sandbox::new();
    let whitespace_frame = zstd::encode_all(std::io::repeat(b' ').take(1 << 20), 0).unwrap();
    sandbox.write_file(
        "shop/oversized",
        [zstd::encode_all(THREAD_JSON, 0).unwrap(), whitespace_frame.repeat(1000)].concat(),
    );
    assert_eq!(sandbox.run_error(&["list", "oversized"])["code"], "too_large");
}
