use std::fs;

use serde_json::json;

use crate::common::Sandbox;
use crate::fixtures::Case;

fn create_sandbox_with_database(directory: &str) -> Sandbox {
    let sandbox = Case::find("crush", "database").create_sandbox();
    fs::create_dir_all(sandbox.join_home(directory)).unwrap();
    fs::rename(sandbox.join_home("crush.db"), sandbox.join_home(directory).join("crush.db")).unwrap();
    sandbox
}

#[test]
fn databases_are_found_through_the_project_list() {
    let mut sandbox = create_sandbox_with_database("custom-data");
    sandbox.write_file("corrupt/.crush/crush.db", "no database");
    let projects = json!({"projects": [
        {"path": sandbox.join_home("missing")},
        {"path": sandbox.join_home("corrupt")},
        {"path": sandbox.join_home("project"), "data_dir": sandbox.join_home("custom-data")},
    ]});
    let project_list_path = sandbox.write_file("global/projects.json", projects.to_string());
    let listing = sandbox
        .set_variable("CRUSH_GLOBAL_DATA", project_list_path.parent().unwrap())
        .run_ok(&["list", "--from", "crush"]);
    assert_eq!(listing["count"], 1);
    assert_eq!(listing["results"][0]["cwd"], json!(sandbox.join_home("project")));
    assert_eq!(listing["warnings"].as_array().unwrap().len(), 1);
}

#[test]
fn the_current_project_is_listed_once_with_or_without_the_project_list() {
    let sandbox = create_sandbox_with_database("shop/.crush");
    assert_eq!(sandbox.show_session("crush", "app")["cwd"], json!(sandbox.project_directory));
    let global_directory = agent_session_bridge::agent("crush").unwrap().get_homes(&sandbox.env()).remove(0).root;
    fs::create_dir_all(&global_directory).unwrap();
    fs::write(
        global_directory.join("projects.json"),
        json!({"projects": [{"path": sandbox.project_directory}]}).to_string(),
    )
    .unwrap();
    assert_eq!(sandbox.list_ids("crush"), ["apples"]);
}

#[test]
fn a_schema_without_is_summary_message_is_read() {
    let sandbox = create_sandbox_with_database("shop/.crush");
    sandbox.execute_sql("shop/.crush/crush.db", "ALTER TABLE messages DROP is_summary_message");
    assert_eq!(sandbox.show_session("crush", "apples")["dialogue"][4]["role"], "summary");
}
