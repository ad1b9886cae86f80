//! A temporary home directory in which asb runs with a cleared environment, so that no test can reach a real store.

#![allow(dead_code, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[cfg(unix)]
pub mod terminal;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use agent_session_bridge::{AGENTS, Env, Session, catalog};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde_json::{Value, json};
use tempfile::TempDir;
use walkdir::WalkDir;

pub const SQLITE_MAGIC: &[u8] = b"SQLite format 3";
/// A red square of 8 by 8 pixels.
pub const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEklEQVR4nGP4z8CAFWEXHbQSACj/P8Fu7N9hAAAAAElFTkSuQmCC";

/// The role, text and image count of a message.
pub type MessageFields = (String, String, usize);

pub fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The binary under test: `$ASB_TEST_BINARY`, such as an installed or an earlier build, else the one that Cargo built.
pub fn get_asb_path() -> String {
    std::env::var("ASB_TEST_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_asb").into())
}

pub fn get_fixture_root() -> PathBuf {
    get_repository_root().join("tests").join("fixtures")
}

/// The agents that have a store which asb writes.
pub fn list_targets() -> Vec<&'static str> {
    AGENTS.iter().filter(|agent| agent.is_target() && agent.name != "dialogue").map(|agent| agent.name).collect()
}

/// Every entry under `directory` that is not a directory, sorted. Empty if `directory` does not exist.
pub fn list_files(directory: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(directory).into_iter().flatten().filter(|entry| !entry.file_type().is_dir());
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.into_path()).collect();
    files.sort();
    files
}

/// The messages of a `dialogue` document. A summary that is not a boundary gets the role `branch_summary`.
pub fn extract_messages(document: &Value) -> Vec<MessageFields> {
    let mut messages = Vec::new();
    for message in document["dialogue"].as_array().unwrap() {
        let role = if message["boundary"] == false { "branch_summary".into() } else { get_string(&message["role"]) };
        // An `expected.json` has the image count instead of an array.
        let image_count = match &message["images"] {
            Value::Array(images) => images.len(),
            count => count.as_u64().unwrap_or(0) as usize,
        };
        messages.push((role, get_string(&message["text"]), image_count));
    }
    messages
}

/// Reads `session` through the library, which is much faster than starting a process.
pub fn read_messages(session: &Session) -> Vec<MessageFields> {
    let messages = session.read(Default::default()).unwrap().dialogue.messages;
    messages.into_iter().map(|message| (message.role.name().into(), message.text, message.images.len())).collect()
}

/// Unlocks explicitly, because a child that another test has forked can still have the descriptor open.
/// Wine reports an error even though it unlocks.
pub fn release_lock(lock: fs::File) {
    let _ = lock.unlock();
}

pub fn get_string(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("expected a JSON string, found {value}")).to_owned()
}

/// A dialogue with history, a summary and an image.
pub fn build_default_dialogue() -> Value {
    json!([
        {"role": "user", "text": "Count the 苹果 on the shelf.", "time": "2026-12-01T10:00:00Z"},
        {"role": "assistant", "text": "There are three apples.", "time": "2026-12-01T10:00:05Z"},
        {"role": "summary", "text": "The apples were counted.", "time": "2026-12-01T10:01:00Z"},
        {"role": "user", "text": "What colour is this one?", "time": "2026-12-01T10:02:00Z", "images": [{"mime": "image/png", "data": PNG}]},
        {"role": "assistant", "text": "That one is red.", "time": "2026-12-01T10:02:05Z"},
    ])
}

/// A restorable copy of the files and directories in a sandbox's home and in its `ASB_HOME`.
pub struct Checkpoint {
    roots: [PathBuf; 2],
    /// `None` for a directory.
    entries: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

impl Checkpoint {
    pub fn save(sandbox: &Sandbox) -> Self {
        let roots = [sandbox.home.clone(), sandbox.env().asb_home()];
        let entries = roots.iter().flat_map(WalkDir::new).flatten();
        Self { entries: entries.map(|entry| (entry.path().to_owned(), fs::read(entry.path()).ok())).collect(), roots }
    }

    pub fn restore(&self) {
        for entry in self.roots.iter().flat_map(|root| WalkDir::new(root).contents_first(true)).flatten() {
            if !self.entries.contains_key(entry.path()) {
                fs::remove_file(entry.path()).or_else(|_| fs::remove_dir(entry.path())).unwrap();
            }
        }
        for (path, content) in &self.entries {
            match content {
                None => fs::create_dir_all(path).unwrap(),
                Some(bytes) if fs::read(path).ok().as_ref() != Some(bytes) => fs::write(path, bytes).unwrap(),
                Some(_) => {}
            }
        }
    }
}

pub struct Sandbox {
    pub home: PathBuf,
    /// The working directory of every command.
    pub project_directory: PathBuf,
    pub variables: BTreeMap<String, String>,
    root: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::from_root(TempDir::with_prefix("asb").unwrap())
    }

    /// A sandbox with the initialized home directories of `agents`.
    pub fn with_agents(agents: &[&str]) -> Self {
        let sandbox = Self::new();
        sandbox.copy_agent_homes(agents);
        sandbox
    }

    /// Like [`Self::with_agents`], but on tmpfs if the system has it, for tests whose time would go to `fsync`.
    /// In a container it can be small and mounted `noexec`.
    pub fn with_agents_on_tmpfs(agents: &[&str]) -> Self {
        let sandbox = TempDir::with_prefix_in("asb", "/dev/shm").map_or_else(|_| Self::new(), Self::from_root);
        sandbox.copy_agent_homes(agents);
        sandbox
    }

    fn from_root(root: TempDir) -> Self {
        let home = dunce::canonicalize(root.path()).unwrap().join("home");
        let project_directory = home.join("shop");
        fs::create_dir_all(&project_directory).unwrap();
        let mut sandbox = Self { home: home.clone(), project_directory, variables: BTreeMap::new(), root };
        let asb_home = sandbox.join_scratch("state");
        sandbox
            .set_variable("HOME", &home)
            .set_variable("USERPROFILE", &home)
            .set_variable("ASB_HOME", asb_home)
            .set_variable("TZ", "UTC");
        if let Some(system_root) = std::env::var_os("SYSTEMROOT") {
            // Without `TMP`, Windows would create temporary files in the home.
            let temp_directory = sandbox.root.path().to_owned();
            sandbox.set_variable("SYSTEMROOT", system_root).set_variable("TMP", temp_directory);
        }
        sandbox
    }

    /// Creates an empty directory, which later commands use as the system's temporary directory.
    pub fn create_temp_directory(&mut self) -> PathBuf {
        let directory = self.join_scratch("tmp");
        fs::create_dir(&directory).unwrap();
        self.set_variable("TMPDIR", &directory).set_variable("TMP", &directory);
        directory
    }

    fn copy_agent_homes(&self, agents: &[&str]) {
        for agent in BTreeSet::from_iter(agents) {
            self.copy_fixture_tree(&get_fixture_root().join("homes").join(agent));
        }
    }

    pub fn set_variable(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.insert(name.into(), value.as_ref().to_str().unwrap().into());
        self
    }

    /// Disables the cleanup, and returns the home directory.
    pub fn keep(mut self) -> PathBuf {
        self.root.disable_cleanup(true);
        self.home
    }

    pub fn env(&self) -> Env {
        Env::new(
            &self.home,
            &self.project_directory,
            self.variables.iter().map(|(name, value)| (name.into(), value.into())),
        )
    }

    /// A path outside the home.
    pub fn join_scratch(&self, name: &str) -> PathBuf {
        self.home.with_file_name(name)
    }

    /// A path in the home. The prefix `config/` maps to the platform's configuration directory.
    pub fn join_home(&self, relative: &str) -> PathBuf {
        let config = match std::env::consts::OS {
            "windows" => "AppData/Roaming",
            "macos" => "Library/Application Support",
            _ => ".config",
        };
        let windows_prefixes = [
            (".hermes", "AppData/Local/hermes"),
            (".local/share/goose", "AppData/Roaming/Block/goose/data"),
            (".config/goose", "AppData/Roaming/Block/goose/config"),
        ];
        let mut relative = relative.strip_prefix("config/").map_or(relative.into(), |rest| format!("{config}/{rest}"));
        for (prefix, replacement) in windows_prefixes {
            if cfg!(windows)
                && let Some(rest) = relative.strip_prefix(prefix)
            {
                relative = format!("{replacement}{rest}");
            }
        }
        relative.split('/').fold(self.home.clone(), |path, part| path.join(part))
    }

    pub fn write_file(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join_home(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Copies a tree into the home. `X.sql` is executed to create the database `X`, and `.keep` only creates its directory.
    pub fn copy_fixture_tree(&self, tree: &Path) {
        for file in list_files(tree) {
            let relative = file.strip_prefix(tree).unwrap().to_str().unwrap().replace('\\', "/");
            fs::create_dir_all(self.join_home(&relative).parent().unwrap()).unwrap();
            if let Some(database) = relative.strip_suffix(".sql") {
                let statements = fs::read_to_string(&file).unwrap();
                self.execute_sql(database, &format!("PRAGMA synchronous = OFF; {statements}"));
            } else if !relative.ends_with("/.keep") {
                self.write_file(&relative, fs::read(&file).unwrap());
            }
        }
    }

    pub fn execute_sql(&self, database: &str, statements: &str) {
        Connection::open(self.join_home(database)).unwrap().execute_batch(statements).unwrap();
    }

    pub fn build_program_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).current_dir(&self.project_directory).stdin(Stdio::null());
        command
    }

    pub fn build_command(&self, args: &[&str]) -> Command {
        let mut command = self.build_program_command(get_asb_path());
        command.args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Output {
        self.build_command(args).output().unwrap()
    }

    /// Runs a command that must succeed, and returns its output as text.
    pub fn read_stdout(&self, args: &[&str]) -> String {
        let output = self.run(args);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn run_json(&self, args: &[&str], expected_exit_code: i32) -> Value {
        let output = self.run(args);
        assert_eq!(output.status.code(), Some(expected_exit_code), "asb {args:?}: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("asb {args:?} printed no JSON: {output:?}"))
    }

    /// Runs a command that must succeed.
    pub fn run_ok(&self, args: &[&str]) -> Value {
        self.run_json(args, 0)
    }

    /// Runs a command that must fail, and returns its first error.
    pub fn run_error(&self, args: &[&str]) -> Value {
        let report = self.run_json(args, 1);
        report.pointer("/errors/0").unwrap_or(&report).clone()
    }

    /// The IDs that asb lists for an agent, sorted.
    pub fn list_ids(&self, agent: &str) -> Vec<String> {
        let report: Value = serde_json::from_slice(&self.run(&["list", "--brief", "--from", agent]).stdout).unwrap();
        let mut ids: Vec<String> =
            report["results"].as_array().unwrap().iter().map(|item| get_string(&item["session_id"])).collect();
        ids.sort();
        ids
    }

    /// The messages of each session of `agent`, by session ID.
    pub fn read_dialogues(&self, agent: &str) -> BTreeMap<String, Vec<MessageFields>> {
        let selector = catalog::Selector { from: agent_session_bridge::agent(agent).ok(), ..Default::default() };
        let sessions = catalog::find(&self.env(), &selector).unwrap().sessions;
        sessions.iter().map(|session| (session.id.clone(), read_messages(session))).collect()
    }

    pub fn show_session(&self, agent: &str, id: &str) -> Value {
        self.run_ok(&["show", "--from", agent, "--session", id, "--format", "json"])
    }

    /// Writes a `dialogue` file outside the home.
    pub fn write_dialogue_file(&self, name: &str, title: &str, dialogue: &Value) -> String {
        let path = self.join_scratch("dialogues").join(format!("{name}.json"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let document = json!({
            "format": "asb-dialogue",
            "schema_version": 1,
            "title": title,
            "cwd": self.project_directory,
            "dialogue": dialogue,
        });
        fs::write(&path, document.to_string()).unwrap();
        path.to_str().unwrap().into()
    }

    /// Imports `dialogue` into the store of `agent`, and returns the result of the conversion.
    pub fn seed_dialogue(&self, agent: &str, title: &str, dialogue: &Value) -> Value {
        let file = self.write_dialogue_file("seed", title, dialogue);
        self.run_ok(&["convert", &file, "--to", agent, "--again", "--apply"])["results"][0].clone()
    }

    /// Imports [`build_default_dialogue`] into the store of `agent`, and returns the session ID.
    pub fn seed_session(&self, agent: &str, title: &str) -> String {
        get_string(&self.seed_dialogue(agent, title, &build_default_dialogue())["session_id"])
    }

    /// Adds a prompt to a Pi session, as its client would.
    pub fn continue_in_pi(&self, id: &str) {
        self.append_pi_message(id, "user", json!("And then?"));
    }

    pub fn append_pi_message(&self, id: &str, role: &str, content: Value) {
        let path = get_string(&self.run_ok(&["list", "--from", "pi", "--session", id])["results"][0]["path"]);
        let log = fs::read_to_string(&path).unwrap();
        let leaf: Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
        let message = json!({"role": role, "content": content});
        let entry = json!({"type": "message", "id": log.len().to_string(), "parentId": leaf["id"], "message": message});
        fs::write(path, format!("{log}{entry}\n")).unwrap();
    }

    /// Converts one session, and returns the result.
    pub fn convert_session(&self, from: &str, id: &str, to: &str, flags: &[&str]) -> Value {
        let args = [&["convert", "--from", from, "--session", id, "--to", to, "--apply"], flags].concat();
        self.run_ok(&args)["results"][0].clone()
    }

    /// Checks that the preview and the move itself are both refused with `code`, and change nothing.
    pub fn assert_move_refused(&self, from: &str, id: &str, code: &str) {
        let before = self.read_contents();
        let to = if from == "pi" { "claude" } else { "pi" };
        let args = ["convert", "--from", from, "--session", id, "--to", to, "--cwd", ".", "--move", "--apply"];
        for args in [&args[..args.len() - 1], &args] {
            let error = self.run_error(args);
            assert_eq!(error["code"], code, "{error}");
        }
        assert_eq!(self.read_contents(), before);
    }

    /// The bytes of each file in the home.
    pub fn read_files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        list_files(&self.home).into_iter().filter_map(|path| Some((path.clone(), fs::read(path).ok()?))).collect()
    }

    /// The lines of each file in the home, and the rows of each table under the key `database:table`.
    /// Lock files, SQLite's auxiliary files, and empty files and tables are omitted.
    pub fn read_contents(&self) -> BTreeMap<String, Vec<String>> {
        self.read_directory_contents(&self.home)
    }

    /// Like [`Self::read_contents`], for any directory.
    pub fn read_directory_contents(&self, directory: &Path) -> BTreeMap<String, Vec<String>> {
        let mut contents = BTreeMap::new();
        for path in list_files(directory) {
            let name = path.strip_prefix(directory).unwrap().to_str().unwrap().replace('\\', "/");
            if [".lock", "-wal", "-shm", "-journal"].iter().any(|suffix| name.ends_with(suffix)) {
                continue;
            }
            let bytes = fs::read(&path).unwrap_or_default();
            if bytes.starts_with(SQLITE_MAGIC) {
                for (table, rows) in self.read_tables(&path) {
                    contents.insert(format!("{name}:{table}"), rows);
                }
            } else {
                let text = String::from_utf8_lossy_owned(bytes);
                contents.insert(name, text.split_inclusive('\n').map(str::to_owned).collect());
            }
        }
        contents.retain(|_, lines| !lines.is_empty());
        contents
    }

    fn read_tables(&self, database: &Path) -> Vec<(String, Vec<String>)> {
        // Opening the original could checkpoint its write-ahead log.
        let directory = tempfile::tempdir_in(self.root.path()).unwrap();
        for suffix in ["", "-wal"] {
            let _ = fs::copy(format!("{}{suffix}", database.display()), directory.path().join(format!("copy{suffix}")));
        }
        let connection = Connection::open(directory.path().join("copy")).unwrap();
        // One transaction takes the file lock once for all tables.
        connection.execute_batch("PRAGMA synchronous = OFF; BEGIN").unwrap();
        let query = "SELECT name FROM pragma_table_list WHERE type IN ('table', 'virtual') AND name NOT LIKE 'sqlite%'";
        let tables: Vec<String> =
            connection.prepare(query).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        tables.into_iter().map(|table| (table.clone(), read_sorted_rows(&connection, &table))).collect()
    }

    /// The keys of [`Self::read_contents`] whose name or content contains `text`.
    pub fn find_paths_containing(&self, text: &str) -> Vec<String> {
        find_keys_containing(&self.read_contents(), text)
    }
}

pub fn find_keys_containing(contents: &BTreeMap<String, Vec<String>>, text: &str) -> Vec<String> {
    let mut keys = Vec::new();
    for (key, lines) in contents {
        if key.contains(text) || lines.iter().any(|line| line.contains(text)) {
            keys.push(key.clone());
        }
    }
    keys
}

fn read_sorted_rows(connection: &Connection, table: &str) -> Vec<String> {
    let mut statement = connection.prepare(&format!("SELECT * FROM `{table}`")).unwrap();
    let column_count = statement.column_count();
    let mut rows = statement.query([]).unwrap();
    let mut formatted_rows = Vec::new();
    while let Some(row) = rows.next().unwrap() {
        let cells = Vec::from_iter((0..column_count).map(|index| format_cell(row.get_ref_unwrap(index))));
        formatted_rows.push(cells.join(" "));
    }
    formatted_rows.sort();
    formatted_rows
}

fn format_cell(cell: ValueRef) -> String {
    match cell {
        ValueRef::Text(bytes) => format!("{:?}", String::from_utf8_lossy(bytes)),
        other => format!("{other:?}"),
    }
}
