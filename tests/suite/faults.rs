//! A failure or a kill at each step of a move, of an append, of an undo, and of recovery itself.

#![cfg(debug_assertions)]

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use agent_session_bridge::cut::Journal;
use rayon::prelude::*;

use crate::common::{Checkpoint, MessageFields, Sandbox, get_string, list_files};
use crate::fault_injection::{KILL_EXIT_CODE, hash_entry_names};
use crate::fixtures::Case;

const UNDO_ARGS: [&str; 2] = ["undo", "--apply"];

#[derive(Clone, Copy)]
struct Route {
    /// The names of the home fixtures. `opencode2` is a home of the agent `opencode`.
    from: &'static str,
    to: &'static str,
    /// The name of a fixture case and a session ID in it. With `None`, asb writes the source session.
    case: Option<(&'static str, &'static str)>,
    /// `ASB_HOME` and the stores are on different file systems.
    is_cross_device: bool,
}

impl Route {
    const fn new(from: &'static str, to: &'static str) -> Self {
        Self { from, to, case: None, is_cross_device: false }
    }
}

const CODEX_ROUTE: Route =
    Route { case: Some(("family", "cccccccc-cccc-4ccc-8ccc-cccccccccccc")), ..Route::new("codex", "pi") };
const CLAUDE_ROUTE: Route =
    Route { case: Some(("tree", "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa")), ..Route::new("claude", "codex") };
/// Each store with a shared database is the source of one route and the target of another.
const DATABASE_ROUTES: [Route; 4] = [
    Route::new("opencode", "zcode"),
    Route::new("zcode", "opencode2"),
    Route::new("opencode2", "hermes"),
    Route::new("hermes", "opencode"),
];

/// One session to move, and the state before the move.
struct MoveFixture {
    sandbox: Sandbox,
    from: &'static str,
    to: &'static str,
    id: String,
    dialogue: Vec<MessageFields>,
    /// The dialogue of a copy that was made without a fault.
    copied_dialogue: Vec<MessageFields>,
    initial_contents: BTreeMap<String, Vec<String>>,
    initial_target_ids: Vec<String>,
    /// The hashes of the states after a recovery from which the retry and the undo have been checked.
    recovered_states: RefCell<HashSet<u64>>,
    _other_device: Option<tempfile::TempDir>,
}

impl MoveFixture {
    fn new(route: Route) -> Self {
        let mut sandbox = Sandbox::with_agents_on_tmpfs(&[route.from, route.to]);
        if let Some((case, _)) = route.case {
            Case::find(route.from, case).copy_into(&sandbox);
        }
        let mut other_device = None;
        if route.is_cross_device {
            let directory = other_device.insert(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
            sandbox.set_variable("ASB_HOME", directory.path());
        }
        let [from, to] = [route.from, route.to].map(|home| home.trim_suffix('2'));
        let id = route.case.map_or_else(|| sandbox.seed_session(from, "Apples"), |(_, id)| id.into());
        // This creates the project row, which is shared between sessions and which undo therefore keeps.
        sandbox.seed_session(to, "Unrelated");
        let checkpoint = Checkpoint::save(&sandbox);
        let copy_id = get_string(&sandbox.convert_session(from, &id, to, &["--cwd", "."])["session_id"]);
        let copied_dialogue = sandbox.read_dialogues(to).remove(&copy_id).unwrap();
        checkpoint.restore();
        Self {
            copied_dialogue,
            dialogue: sandbox.read_dialogues(from).remove(&id).unwrap(),
            initial_contents: sandbox.read_contents(),
            initial_target_ids: sandbox.read_dialogues(to).into_keys().collect(),
            sandbox,
            from,
            to,
            id,
            recovered_states: RefCell::default(),
            _other_device: other_device,
        }
    }

    fn get_copy_args(&self) -> Vec<&str> {
        vec!["convert", "--from", self.from, "--session", &self.id, "--to", self.to, "--cwd", ".", "--apply"]
    }

    fn get_move_args(&self) -> Vec<&str> {
        [self.get_copy_args(), vec!["--move"]].concat()
    }

    /// The number of fault points that a command passes, by binary search. Restores the sandbox.
    fn count_steps(&self, args: &[&str]) -> usize {
        let checkpoint = Checkpoint::save(&self.sandbox);
        let count = Vec::from_iter(1..256).partition_point(|&step| {
            let code = self.sandbox.run_with_fault(args, "kill", step);
            checkpoint.restore();
            code == KILL_EXIT_CODE
        });
        assert!((3..255).contains(&count), "implausible step count {count}");
        count
    }

    /// Asserts that at least one copy exists, and that each is complete.
    /// Returns the number of copies in the target's store, and whether the source exists.
    fn verify_copies(&self, context: &str) -> (usize, bool) {
        let mut copies = self.sandbox.read_dialogues(self.to);
        copies.retain(|id, _| !self.initial_target_ids.contains(id));
        let source = self.sandbox.read_dialogues(self.from).remove(&self.id);
        for dialogue in copies.values() {
            assert_eq!(dialogue, &self.copied_dialogue, "{context}");
        }
        assert!(source.as_ref().is_none_or(|dialogue| *dialogue == self.dialogue), "{context}: {source:?}");
        assert!(!copies.is_empty() || source.is_some(), "{context}: neither the source nor a copy exists");
        (copies.len(), source.is_some())
    }

    /// Recovers, and checks the copies before and after. No temporary file may remain.
    fn recover(&self, context: &str) -> (usize, bool) {
        let copies_before = self.verify_copies(context);
        let files_before = self.sandbox.read_files();
        self.sandbox.run_ok(&["recover"]);
        let files = self.sandbox.read_files();
        for path in files.keys().chain(&list_files(&self.sandbox.env().asb_home())) {
            assert!(!path.to_str().unwrap().contains(".asb-"), "{context}: temporary file {path:?} remains");
        }
        if files == files_before { copies_before } else { self.verify_copies(context) }
    }

    /// Whether no earlier recovery resulted in these store contents, backup files and operation states.
    fn is_new_recovered_state(&self) -> bool {
        let env = self.sandbox.env();
        let mut hasher = DefaultHasher::new();
        self.sandbox.hash_contents(&self.sandbox.home, &mut hasher);
        hash_entry_names(&env.asb_home(), &mut hasher);
        for operation in Journal::read(&env).unwrap().operations() {
            std::mem::discriminant(&operation.state).hash(&mut hasher);
        }
        self.recovered_states.borrow_mut().insert(hasher.finish())
    }

    /// A retry ends with exactly one copy, and undoing that gives the initial home.
    fn recover_retry_and_undo(&self, context: &str) {
        let (_, has_source) = self.recover(context);
        if !self.is_new_recovered_state() {
            return;
        }
        if has_source {
            self.sandbox.run_ok(&self.get_move_args());
        }
        assert_eq!(self.verify_copies(context), (1, false), "{context}");
        self.sandbox.run_ok(&UNDO_ARGS);
        self.assert_initial_state(context);
    }

    fn assert_initial_state(&self, context: &str) {
        assert_eq!(self.sandbox.read_contents(), self.initial_contents, "{context}");
        let backups = list_files(&self.sandbox.env().asb_home().join("set-aside"));
        assert!(backups.is_empty(), "{context}: {backups:?}");
    }

    fn inject_faults(&self, args: &[&str], check: impl Fn(&str)) {
        self.sandbox.inject_faults(args, |context| check(&format!("{} to {}: {context}", self.from, self.to)));
    }
}

fn check_move(route: Route) {
    let fixture = MoveFixture::new(route);
    fixture.inject_faults(&fixture.get_move_args(), |context| fixture.recover_retry_and_undo(context));
}

fn check_undo(route: Route) {
    let fixture = MoveFixture::new(route);
    fixture.sandbox.run_ok(&fixture.get_move_args());
    fixture.inject_faults(&UNDO_ARGS, |context| {
        let (copy_count, _) = fixture.recover(context);
        if !fixture.is_new_recovered_state() {
            return;
        }
        if copy_count > 0 {
            fixture.sandbox.run_ok(&UNDO_ARGS);
        }
        fixture.assert_initial_state(context);
    });
}

/// Kills the command `steps_before_end` steps before its last, and injects faults into the recovery.
fn check_recovery(fixture: &MoveFixture, args: &[&str], steps_before_end: usize) {
    assert_eq!(
        fixture.sandbox.run_with_fault(args, "kill", fixture.count_steps(args) - steps_before_end),
        KILL_EXIT_CODE
    );
    fixture.inject_faults(&["recover"], |context| fixture.recover_retry_and_undo(context));
}

#[test]
fn move_from_files_rows_and_indexes_survives_every_fault() {
    check_move(CODEX_ROUTE);
}

#[test]
fn move_from_directories_to_files_rows_and_indexes_survives_every_fault() {
    check_move(CLAUDE_ROUTE);
}

#[test]
fn move_between_shared_databases_survives_every_fault() {
    DATABASE_ROUTES.into_par_iter().for_each(check_move);
}

#[test]
fn undo_of_files_rows_and_indexes_survives_every_fault() {
    [CODEX_ROUTE, CLAUDE_ROUTE].into_par_iter().for_each(check_undo);
}

#[test]
fn undo_between_shared_databases_survives_every_fault() {
    DATABASE_ROUTES.into_par_iter().for_each(check_undo);
}

#[test]
fn recovery_of_a_removal_survives_every_fault() {
    for route in [CODEX_ROUTE, DATABASE_ROUTES[3]] {
        let fixture = MoveFixture::new(route);
        check_recovery(&fixture, &fixture.get_move_args(), 1);
    }
}

#[test]
fn recovery_of_a_complete_or_unregistered_write_survives_every_fault() {
    for steps_before_end in [1, 5] {
        let fixture = MoveFixture::new(CLAUDE_ROUTE);
        check_recovery(&fixture, &fixture.get_copy_args(), steps_before_end);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn move_and_undo_across_file_systems_survive_every_fault() {
    let route = Route { is_cross_device: true, ..CODEX_ROUTE };
    rayon::join(|| check_move(route), || check_undo(route));
}

#[test]
fn recovery_keeps_a_continued_target() {
    let fixture = MoveFixture::new(Route::new("claude", "pi"));
    let args = fixture.get_copy_args();
    assert_eq!(fixture.sandbox.run_with_fault(&args, "kill", fixture.count_steps(&args) - 1), KILL_EXIT_CODE);
    let id = fixture.sandbox.list_ids("pi").remove(0);
    fixture.sandbox.continue_in_pi(&id);
    assert_eq!(fixture.sandbox.run_ok(&["recover"])["results"][0]["status"], "copied");
    assert_eq!(fixture.sandbox.read_dialogues("pi")[&id].len(), fixture.dialogue.len() + 1);
    assert_eq!(fixture.sandbox.list_ids("claude"), [&*fixture.id]);
}

/// Copies the fixture's Pi session to its target, and continues it. Returns the arguments of the update.
fn prepare_append(fixture: &mut MoveFixture) -> Vec<String> {
    let original = fixture.sandbox.convert_session("pi", &fixture.id, fixture.to, &[]);
    fixture.sandbox.continue_in_pi(&fixture.id);
    fixture.initial_contents = fixture.sandbox.read_contents();
    fixture.dialogue = fixture.sandbox.read_dialogues("pi").remove(&fixture.id).unwrap();
    fixture.copied_dialogue =
        fixture.sandbox.read_dialogues(fixture.to).remove(&get_string(&original["session_id"])).unwrap();
    fixture.get_copy_args().into_iter().chain(["--update"]).map(str::to_owned).collect()
}

/// Whether the target has the new turn. It must have all or none of it, before and after recovery.
fn recover_append(fixture: &MoveFixture, context: &str) -> bool {
    let has_turn = || {
        let mut copies = fixture.sandbox.read_dialogues(fixture.to);
        copies.retain(|id, _| !fixture.initial_target_ids.contains(id));
        let dialogues = Vec::from_iter(copies.into_values());
        assert!(
            dialogues == [fixture.dialogue.clone()] || dialogues == [fixture.copied_dialogue.clone()],
            "{context}: {dialogues:?}"
        );
        dialogues[0] == fixture.dialogue
    };
    has_turn();
    fixture.sandbox.run_ok(&["recover"]);
    has_turn()
}

#[test]
fn an_append_and_its_undo_survive_every_fault() {
    // A file alone, a file with rows, and each shared database.
    ["claude", "codex", "opencode", "opencode2", "hermes"].into_par_iter().for_each(|home| {
        let mut fixture = MoveFixture::new(Route::new("pi", home));
        let args = prepare_append(&mut fixture);
        let args = Vec::from_iter(args.iter().map(String::as_str));
        let recover_and_undo = |context: &str| {
            if recover_append(&fixture, context) {
                fixture.sandbox.run_ok(&UNDO_ARGS);
            }
            fixture.assert_initial_state(context);
        };
        fixture.inject_faults(&args, recover_and_undo);
        assert_eq!(fixture.sandbox.run_ok(&args)["results"][0]["status"], "updated");
        fixture.inject_faults(&UNDO_ARGS, recover_and_undo);
    });
}
