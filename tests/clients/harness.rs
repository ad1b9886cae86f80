//! Runs real clients in a temporary home directory, against the mock model.

use std::io::{BufRead, BufReader, Lines, Write};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::common::{Sandbox, get_fixture_root, get_repository_root, get_string};
use crate::model::MockModel;

const CLIENT_TIMEOUT_SECONDS: &str = "180";

/// The driver of one client.
pub trait Client {
    /// The agent's name in asb.
    fn name(&self) -> &'static str;
    /// Points the client at `harness.model.url`.
    fn configure(&self, harness: &mut Harness);
    /// Starts a session with one turn, and returns its ID.
    fn start_session(&self, harness: &Harness, prompt: &str) -> String;
    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str);
    /// The IDs and titles that the client lists for the project; `None` if the installed program cannot list sessions.
    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>>;
    /// The prefixes of the files and `database:table` names that can still mention a session after a move: those that
    /// docs/moves.md lists as retained.
    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[]
    }
}

pub struct Harness {
    sandbox: Sandbox,
    pub model: MockModel,
    /// Whether a client may exit with an error, as it does at a usage limit.
    pub allows_failure: bool,
}

impl Deref for Harness {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Harness {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}

/// Every test ends with the check that the readers know each record that a client wrote.
impl Drop for Harness {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            for status in self.run_ok(&["doctor", "--json"])["results"].as_array().unwrap() {
                assert_eq!(status["unknown_types"], json!({}), "unknown record types of {}", status["format"]);
            }
        }
    }
}

/// The directory into which `tests/clients/install` installs the clients.
pub fn get_clients_directory() -> PathBuf {
    std::env::var_os("AGENT_CLIENTS").map_or_else(|| get_repository_root().join("target/clients"), PathBuf::from)
}

impl Harness {
    pub fn new(clients: &[&dyn Client]) -> Self {
        let interfaces = std::fs::read_to_string("/proc/net/dev").unwrap();
        let routes = std::fs::read_to_string("/proc/net/route").unwrap();
        assert!(
            interfaces.contains("lo:") && routes.lines().count() <= 1,
            "the network namespace must have only loopback: use tests/clients/run"
        );
        let mut harness = Self { sandbox: Sandbox::new(), model: MockModel::start(), allows_failure: false };
        let asb_directory = Path::new(env!("CARGO_BIN_EXE_asb")).parent().unwrap().to_owned();
        let client_directories =
            ["npm/node_modules/.bin", "bin", "venv/bin"].map(|directory| get_clients_directory().join(directory));
        let path = std::env::join_paths(
            [asb_directory].into_iter().chain(client_directories).chain(["/usr/bin", "/bin"].map(PathBuf::from)),
        )
        .unwrap();
        let project_directory = harness.project_directory.clone();
        harness
            .set_variable("PATH", path)
            .set_variable("PWD", project_directory)
            .set_variable("LANG", "C.UTF-8")
            .set_variable("SHELL", "/bin/bash")
            .set_variable("USER", "dev");
        for client in clients {
            client.configure(&mut harness);
        }
        harness
    }

    /// Copies the initialized home of `agent`, for a desktop application of which only the engine is installed.
    pub fn copy_fixture_home(&self, agent: &str) {
        self.copy_fixture_tree(&get_fixture_root().join("homes").join(agent));
    }

    /// A command with piped standard input and output, which is terminated after [`CLIENT_TIMEOUT_SECONDS`].
    pub fn build_client_command(&self, args: &[&str]) -> Command {
        let mut command = self.build_program_command("timeout");
        command.arg(CLIENT_TIMEOUT_SECONDS).args(args).stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }

    /// Runs a command that must succeed, and returns its standard output.
    pub fn run_client(&self, args: &[&str], input: &str) -> String {
        let mut child = self.build_client_command(args).stderr(Stdio::piped()).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(output.status.success() || self.allows_failure, "{args:?}: {}\n{stdout}\n{stderr}", output.status);
        stdout
    }

    /// Runs an ES module in which `library` is the file of an installed package, and parses its output as JSON.
    pub fn run_node_script(&self, library: &str, script: &str) -> Value {
        let import = format!(
            "const library = await import({});",
            json!(get_clients_directory().join("npm/node_modules").join(library))
        );
        serde_json::from_str(&self.run_client(&["node", "--input-type=module"], &format!("{import}\n{script}")))
            .unwrap()
    }

    /// Starts a client that reads and writes one JSON message per line.
    pub fn spawn_rpc_peer(&self, args: &[&str]) -> RpcPeer {
        let mut child = self.build_client_command(args).stderr(Stdio::null()).spawn().unwrap();
        RpcPeer { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }
}

/// Parses the first line of `stdout` that is JSON.
pub fn parse_first_json(stdout: &str) -> Value {
    stdout.lines().find_map(|line| serde_json::from_str(line).ok()).unwrap_or_else(|| panic!("no JSON in {stdout}"))
}

/// For each of `items`, the value of `id_key` and of the first of `title_keys` that it has.
pub fn extract_titles(items: &Value, id_key: &str, title_keys: &[&str]) -> Option<Vec<(String, String)>> {
    let mut sessions = Vec::new();
    for item in items.as_array().unwrap() {
        let title = title_keys.iter().find_map(|key| item[key].as_str()).unwrap_or_default();
        sessions.push((get_string(&item[id_key]), title.to_owned()));
    }
    Some(sessions)
}

pub struct RpcPeer {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl RpcPeer {
    pub fn send(&mut self, message: &Value) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    pub fn wait_for_message(&mut self, is_expected: impl Fn(&Value) -> bool) -> Value {
        self.lines
            .by_ref()
            .filter_map(|line| serde_json::from_str(&line.unwrap()).ok())
            .find(is_expected)
            .expect("the client exited before it sent the expected message")
    }

    /// A JSON-RPC call that must succeed.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(&json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}));
        let response = self.wait_for_message(|message| message["id"] == method);
        response.get("result").unwrap_or_else(|| panic!("{method} failed: {response}")).clone()
    }
}

impl Drop for RpcPeer {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        // Drain the pipe, so that the client cannot block on a write.
        while self.lines.next().is_some() {}
        let _ = self.child.wait();
    }
}
