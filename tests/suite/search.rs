//! The modes of `asb search`, and the forms of selection that follow a search.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rayon::prelude::*;
use regex::RegexBuilder;
use serde_json::{Value, json};

use crate::common::{Sandbox, extract_messages, get_string, list_targets};
use crate::fixtures::list_cases;

/// Words that are escaped in storage, that differ only in case, or that also occur in a client's records.
const WORDS: [&str; 14] = [
    "deadlock",
    "Postgres",
    "test_cart",
    "ÉCLAIR",
    "éclair",
    "价格",
    "a\"b",
    r"C:\temp",
    "<b>&",
    "it's",
    "user",
    "100%",
    "🍎",
    "x.y",
];
const SEPARATORS: [&str; 6] = [" ", " ", "\n", "\r\n", " \t ", ""];
const SESSIONS_PER_AGENT: usize = 3;
const QUERY_COUNT: usize = 24;

/// The role and the text of each message of a session, by its ID.
type Transcripts = Vec<(String, Vec<(String, String)>)>;

fn generate_text() -> impl Strategy<Value = String> {
    vec((select(&WORDS), select(&SEPARATORS)), 1..5)
        .prop_map(|parts| parts.iter().flat_map(|&(word, separator)| [word, separator]).collect())
}

fn seed_random_sessions(sandbox: &Sandbox, runner: &mut TestRunner) -> Transcripts {
    let mut transcripts = Vec::new();
    for agent in list_targets() {
        for _ in 0..SESSIONS_PER_AGENT {
            let texts = vec(generate_text(), 4).new_tree(runner).unwrap().current();
            let roles = ["user", "assistant"].iter().cycle();
            let dialogue = roles.zip(texts).map(|(role, text)| json!({"role": role, "text": text})).collect();
            let id = get_string(&sandbox.seed_dialogue(agent, "Title", &dialogue)["session_id"]);
            let messages = extract_messages(&sandbox.show_session(agent, &id));
            transcripts.push((id, messages.into_iter().map(|(role, text, _)| (role, text)).collect()));
        }
    }
    transcripts
}

fn normalize_text(text: &str) -> String {
    Vec::from_iter(text.to_lowercase().split_whitespace()).join(" ")
}

/// The reference implementation of each mode.
fn is_match(texts: &[&str], query: &str, mode_flag: Option<&str>) -> bool {
    let contains = |phrase: &str| texts.iter().any(|text| normalize_text(text).contains(&normalize_text(phrase)));
    match mode_flag {
        Some("--all-words") => query.split_whitespace().all(contains),
        Some(_) => {
            let regex = RegexBuilder::new(query).case_insensitive(true).multi_line(true).crlf(true).build().unwrap();
            texts.iter().any(|text| regex.is_match(text))
        }
        None => contains(query),
    }
}

fn search_ids(sandbox: &Sandbox, args: &[&str]) -> BTreeSet<String> {
    let output = sandbox.run(&[&["search", "--json", "--limit", "1000"], args].concat());
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.success() || report["errors"][0]["code"] == "no_match", "{args:?}: {report}");
    report["results"].as_array().unwrap().iter().map(|result| get_string(&result["session_id"])).collect()
}

#[test]
fn each_mode_agrees_with_a_brute_force_search_of_show() {
    let sandbox = Sandbox::with_agents_on_tmpfs(&list_targets());
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(17), ..Config::default() });
    let transcripts = seed_random_sessions(&sandbox, &mut runner);
    let query_strategy =
        (vec(select(&WORDS), 1..4), select(&[None, None, Some("user"), Some("assistant")]), select(&["", "^"]));
    let queries = vec(query_strategy, QUERY_COUNT).new_tree(&mut runner).unwrap().current();
    let match_counts = queries.par_iter().flat_map_iter(|(words, role, anchor)| {
        let pattern = anchor.to_string() + &Vec::from_iter(words.iter().map(|word| regex::escape(word))).join(".*");
        [(words.join(" "), None), (words.join(" "), Some("--all-words")), (pattern, Some("--regex"))].map(
            |(query, mode_flag)| {
                let mut expected_ids = BTreeSet::new();
                for (id, messages) in &transcripts {
                    let selected =
                        messages.iter().filter(|(message_role, _)| role.is_none_or(|role| role == message_role));
                    if is_match(&Vec::from_iter(selected.map(|(_, text)| text.as_str())), &query, mode_flag) {
                        expected_ids.insert(id.clone());
                    }
                }
                let role_args = role.iter().flat_map(|role| ["--role", role]);
                let args = Vec::from_iter([query.as_str()].into_iter().chain(mode_flag).chain(role_args));
                assert_eq!(search_ids(&sandbox, &args), expected_ids, "{args:?}");
                expected_ids.len()
            },
        )
    });
    assert!(match_counts.filter(|&count| count > 0).count() > QUERY_COUNT, "too few queries have a match");
}

/// The texts of a session that `search --tools` covers.
fn list_shown_texts(document: &Value) -> Vec<&str> {
    let message_texts = document["dialogue"].as_array().unwrap().iter().map(|message| &message["text"]);
    let calls = document["activity"].as_array().unwrap().iter();
    let call_texts =
        calls.flat_map(|call| ["name", "command", "subject", "arguments", "output", "diff"].map(|key| &call[key]));
    message_texts.chain(call_texts).filter_map(Value::as_str).collect()
}

#[test]
fn tools_and_file_agree_with_a_brute_force_search_of_show_in_every_fixture() {
    let query_counts = list_cases().into_par_iter().map(|case| {
        let sandbox = case.create_sandbox();
        let selection = case.get_selection_args(&sandbox);
        let selection = Vec::from_iter(selection.iter().map(String::as_str));
        let ids = case.sessions.iter().map(|session| get_string(&session["id"]));
        let documents =
            Vec::from_iter(ids.map(|id| (case.run_ok(&sandbox, &["show", "--tools", "--json", "--session", &id]), id)));
        let select_ids = |predicate: &dyn Fn(&Value) -> bool| -> BTreeSet<String> {
            documents.iter().filter(|(document, _)| predicate(document)).map(|(_, id)| id.clone()).collect()
        };
        let items = Vec::from_iter(documents.iter().flat_map(|(document, _)| document["activity"].as_array().unwrap()));

        let texts = items
            .iter()
            .flat_map(|item| ["name", "arguments", "output", "diff"].map(|key| item[key].as_str()))
            .flatten();
        let lines: BTreeSet<&str> =
            texts.flat_map(str::lines).filter(|line| !line.trim().is_empty() && line.len() < 200).collect();
        let queries = fastrand::Rng::with_seed(17).choose_multiple(lines, 8);
        for query in &queries {
            let expected_ids = select_ids(&|document| is_match(&list_shown_texts(document), query, None));
            // After `--`, a query can start with a hyphen.
            let (flags, input) = selection.split_at(if case.is_standalone() { 0 } else { selection.len() });
            assert_eq!(
                search_ids(&sandbox, &[flags, &["--tools", "--", query], input].concat()),
                expected_ids,
                "{} {query:?}",
                case.directory.display()
            );
        }

        let paths = items.iter().flat_map(|item| item["edited_files"].as_array()).flatten();
        for name in BTreeSet::from_iter(paths.map(|path| path.as_str().unwrap().rsplit(['/', '\\']).next().unwrap())) {
            let has_changed = |item: &Value| {
                let paths = item["edited_files"].as_array().or(item["paths"].as_array());
                let has_path =
                    paths.into_iter().flatten().any(|path| get_string(path).rsplit(['/', '\\']).next() == Some(name));
                has_path && item["outcome"].as_str().is_none_or(|outcome| ["succeeded", "unknown"].contains(&outcome))
            };
            let expected_ids = select_ids(&|document| document["activity"].as_array().unwrap().iter().any(has_changed));
            // An input must follow a text.
            let text_args: &[&str] = if case.is_standalone() { &["--regex", "^"] } else { &[] };
            assert_eq!(
                search_ids(&sandbox, &[&["--file", name], text_args, &selection].concat()),
                expected_ids,
                "{} {name}",
                case.directory.display()
            );
        }
        queries.len()
    });
    assert!(query_counts.sum::<usize>() > 100);
}

#[test]
fn a_result_has_the_title_that_list_gives() {
    let sandbox = Sandbox::with_agents(&list_targets());
    for agent in list_targets() {
        sandbox.seed_session(agent, "Apples");
        sandbox.seed_session(agent, "");
    }
    let extract_titles = |args: &[&str]| -> BTreeSet<String> {
        let report = sandbox.run_ok(&[args, &["--json", "--limit", "100"]].concat());
        report["results"]
            .as_array()
            .unwrap()
            .iter()
            .map(|result| format!("{} {}", result["session_id"], result["title"]))
            .collect()
    };
    assert_eq!(extract_titles(&["search", "count the"]), extract_titles(&["list"]));
}

#[test]
fn a_bare_id_selects_a_session_and_two_unquoted_words_get_a_hint() {
    let sandbox = Sandbox::new();
    let id = sandbox.seed_session("claude", "Apples");
    let other_id = sandbox.seed_session("claude", "Pears");
    sandbox.seed_session("claude", "Plums");
    assert_eq!(sandbox.run_ok(&["show", &id, "--format", "json"])["title"], "Apples");
    assert_eq!(sandbox.run_ok(&["convert", &id[..18], "--to", "pi"])["count"], 1);
    assert_eq!(sandbox.run_ok(&["convert", "--session", &id, "--session", &other_id, "--to", "pi"])["count"], 2);
    assert_eq!(
        sandbox.run_error(&["convert", "--session", &id, "--session", "absent", "--to", "pi"])["code"],
        "no_match"
    );

    let error = sandbox.run_error(&["search", "--json", "count", "apples"]);
    assert!(get_string(&error["hint"]).contains("--all-words"), "{error}");
    let error = sandbox.run_error(&["search", "--json", "--regex", "("]);
    assert!(error["code"] == "bad_option" && get_string(&error["error"]).contains("unclosed group"), "{error}");
}

#[test]
fn search_and_convert_take_a_time_range() {
    let sandbox = Sandbox::new();
    let ids = [1, 10, 20].map(|day| {
        let dialogue = json!([{"role": "user", "text": "Apples.", "time": format!("2026-12-{day:02}T10:00:00Z")}]);
        get_string(&sandbox.seed_dialogue("codex", &format!("Day {day}"), &dialogue)["session_id"])
    });
    let range_args = ["--since", "2026-12-05", "--until", "2026-12-15"];
    assert_eq!(search_ids(&sandbox, &[&["apples"], &range_args[..]].concat()), BTreeSet::from([ids[1].clone()]));
    assert_eq!(sandbox.run_ok(&[&["convert", "--from", "codex", "--to", "pi"], &range_args[..]].concat())["count"], 1);
}
