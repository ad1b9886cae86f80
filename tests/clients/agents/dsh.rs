//! DeepSeek Harness: turns in its headless profile, and the list of its web UI.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::checks::{assert_listed_title, assert_resumes, run_first_session};
use crate::common::{build_default_dialogue, get_string};
use crate::harness::{Client, Harness, parse_first_json};

pub struct Dsh;

crate::checks::define_standard_tests!(Dsh);

/// A PNG of 16 by 8 pixels with an EXIF rotation of 90 degrees.
const ROTATED_PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAABAAAAAICAIAAAB/FOjAAAAAGmVYSWZNTQAqAAAACAABARIAAwAAAAEACAAAAAAAAIZY\
                           MDQAAAAUSURBVHicY/zPQBpgIlH9qAaiAACTUAEP+XEXFQAAAABJRU5ErkJggg==";

/// Fetches the URL that the server prints to get its cookie, then makes one RPC call.
const RPC_SCRIPT: &str = r#"
const [link, method, args] = process.argv.slice(2);
const cookie = (await fetch(link, {redirect: "manual"})).headers.getSetCookie().map(c => c.split(";")[0]).join("; ");
const body = JSON.stringify({type: "client-request", rpcId: "1", method, payload: {args: JSON.parse(args)}});
const headers = {cookie, "content-type": "application/json"};
console.log(await (await fetch(new URL(`/api/${method}`, link), {method: "POST", headers, body})).text());
"#;

struct WebServer<'a> {
    harness: &'a Harness,
    server: Child,
    url: String,
}

impl<'a> WebServer<'a> {
    fn start(harness: &'a Harness) -> Self {
        let mut server = harness
            .build_client_command(&["dsh", "web", "--no-open", "--port", "0"])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(server.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let url = lines.find_map(|line| line.split(' ').find(|token| token.starts_with("http://")).map(str::to_owned));
        Self { harness, server, url: url.expect("the web UI did not start") }
    }

    fn call_method(&self, method: &str, args: &Value) -> Value {
        let arguments = ["node", "--input-type=module", "-", &self.url, method, &args.to_string()];
        let response = parse_first_json(&self.harness.run_client(&arguments, RPC_SCRIPT));
        assert_eq!(response["result"]["ok"], true, "{response}");
        response["result"]["value"].clone()
    }
}

impl Drop for WebServer<'_> {
    fn drop(&mut self) {
        // The child is `timeout`, which forwards this signal.
        let _ = self.harness.build_program_command("sh").args(["-c", &format!("kill {}", self.server.id())]).status();
        let _ = self.server.wait();
    }
}

impl Client for Dsh {
    fn name(&self) -> &'static str {
        "dsh"
    }

    fn configure(&self, harness: &mut Harness) {
        let url = harness.model.url.clone();
        let home = harness.join_home(".dsh");
        harness.set_variable("DEEPSEEK_BASE_URL", url).set_variable("DEEPSEEK_API_KEY", "none");
        harness.set_variable("DSH_HOME", home).set_variable("DSH_PERMISSION_MODE", "danger-full-access");
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        get_string(&parse_first_json(&harness.run_client(&["dsh", "headless", "--json", prompt], ""))["sessionId"])
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        harness.run_client(&["dsh", "headless", "--session-id", id, prompt], "");
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        let listed = WebServer::start(harness).call_method("session/list", &json!({"_request": {}}));
        let get_title = |item: &Value| item["projections"]["values"]["title"].as_str().unwrap_or_default().to_owned();
        Some(
            listed["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|item| (get_string(&item["sessionId"]), get_title(item)))
                .collect(),
        )
    }
}

#[test]
fn resumes_an_import_that_opens_with_a_summary() {
    crate::checks::assert_opening_summary_resumes(&Dsh);
}

#[test]
fn resumes_after_two_summaries_with_many_exif_rotated_images() {
    let harness = Harness::new(&[&Dsh]);
    let (_, model) = run_first_session(&harness, &Dsh);
    let images = vec![json!({"mime": "image/png", "data": ROTATED_PNG}); 21];
    let mut dialogue = build_default_dialogue();
    dialogue.as_array_mut().unwrap().extend([
        json!({"role": "user", "text": "A prompt without an answer."}),
        json!({"role": "summary", "text": "Colours came up."}),
        json!({"role": "user", "text": "Here are many.", "images": images}),
        json!({"role": "assistant", "text": "They look alike."}),
    ]);
    let id = get_string(&harness.seed_dialogue("dsh", "Many", &dialogue)["session_id"]);
    assert_resumes(&harness, &Dsh, &id, &json!({"dialogue": dialogue}), &model);
}

#[test]
fn a_session_that_the_web_ui_has_open_is_not_moved() {
    let harness = Harness::new(&[&Dsh]);
    assert_listed_title(&harness, &Dsh, &harness.seed_session("dsh", "First"), "First");
    let id = harness.seed_session("dsh", "Second");
    assert!(harness.find_paths_containing(&id).contains(&".dsh/storages/workspace.json".into()));
    let web = WebServer::start(&harness);
    let content = [json!({"type": "text", "text": "Stay open. [[say: Open.]]"})];
    web.call_method(
        "session/prompt",
        &json!({"request": {"requestId": "1", "sessionId": id, "mode": "queue", "content": content}}),
    );
    while web.call_method("session/list", &json!({"_request": {}})).to_string().contains(r#""running":true"#) {}
    let arguments = ["convert", "--session", &id, "--to", "pi", "--apply", "--move"];
    assert_eq!(harness.run_error(&arguments)["code"], "session_open");
    drop(web);
    assert_eq!(harness.run_ok(&arguments)["results"][0]["status"], "moved");
}
