//! The test fixtures of the agent `$AGENT`, with the content of one slot replaced: a file, or one database cell.
//! The rest stays valid, so the input reaches code behind the container format, such as tree walks and protobuf.
//!
//! The first two bytes select the slot. If `$SEEDS` is set, the original contents are written to that directory.

#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use agent_session_bridge::catalog::{self, Selector};
use agent_session_bridge::convert::{self, MoveOptions, Options, Output};
use agent_session_bridge::{Env, agent};
use rusqlite::Connection;
use rusqlite::types::ValueRef;

/// Shorter cells cannot contain a document.
const MIN_CELL_LENGTH: usize = 21;

static AGENT: LazyLock<String> = LazyLock::new(|| std::env::var("AGENT").expect("AGENT is not set"));
static SLOTS: LazyLock<Vec<Slot>> = LazyLock::new(create_slots);

struct Slot {
    home: PathBuf,
    is_standalone: bool,
    file: PathBuf,
    /// `None` if the slot is the entire file.
    cell: Option<DatabaseCell>,
    original_content: Vec<u8>,
}

struct DatabaseCell {
    update_statement: String,
    is_text: bool,
}

impl Slot {
    fn write_content(&self, bytes: &[u8]) {
        if let Some(cell) = &self.cell {
            let value = if cell.is_text { ValueRef::Text(bytes) } else { ValueRef::Blob(bytes) };
            // A constraint may reject the value.
            let _ = Connection::open(&self.file).unwrap().execute(&cell.update_statement, [value]);
        } else {
            fs::write(&self.file, bytes).unwrap();
        }
    }
}

/// Sorted, so that slot indices are the same in every run. Empty if `directory` does not exist.
fn list_files(directory: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(directory).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

/// `X.sql` is executed to create the database `X`.
fn copy_fixture_tree(tree: &Path, home: &Path) {
    for file in list_files(tree) {
        let relative = file.strip_prefix(tree).unwrap();
        let path = relative.strip_prefix("config").map_or(home.join(relative), |rest| home.join(".config").join(rest));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if path.extension().is_some_and(|extension| extension == "sql") {
            let statements = fs::read_to_string(file).unwrap();
            Connection::open(path.with_extension("")).unwrap().execute_batch(&statements).unwrap();
        } else {
            fs::copy(file, path).unwrap();
        }
    }
}

/// Each cell of at least [`MIN_CELL_LENGTH`] bytes, with its content.
fn read_cells(database: &Path) -> rusqlite::Result<Vec<(DatabaseCell, Vec<u8>)>> {
    let connection = Connection::open(database)?;
    let mut column_query = connection.prepare(
        "SELECT t.name, c.name FROM pragma_table_list t, pragma_table_info(t.name) c
         WHERE t.type = 'table' AND NOT t.wr AND t.name NOT LIKE 'sqlite%'",
    )?;
    let mut columns = column_query.query([])?;
    let mut cells = Vec::new();
    while let Some(column_row) = columns.next()? {
        let table: String = column_row.get(0)?;
        let column: String = column_row.get(1)?;
        let mut cell_query = connection.prepare(&format!(
            "SELECT rowid, typeof(`{column}`) = 'text', CAST(`{column}` AS BLOB) AS bytes FROM `{table}`
             WHERE length(bytes) >= {MIN_CELL_LENGTH}"
        ))?;
        let mut rows = cell_query.query([])?;
        while let Some(row) = rows.next()? {
            let row_id: i64 = row.get(0)?;
            let update_statement = format!("UPDATE `{table}` SET `{column}` = ?1 WHERE rowid = {row_id}");
            cells.push((DatabaseCell { update_statement, is_text: row.get(1)? }, row.get(2)?));
        }
    }
    Ok(cells)
}

/// Copies each fixture case of [`AGENT`] into a temporary home directory.
fn create_slots() -> Vec<Slot> {
    let fixture_root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures");
    let case_files = list_files(&fixture_root.join("sessions").join(&*AGENT));
    let mut slots = Vec::new();
    for expected_file in case_files.iter().filter(|path| path.ends_with("expected.json")) {
        let home = tempfile::tempdir().unwrap().keep();
        let is_standalone = expected_file.with_file_name("file").exists();
        copy_fixture_tree(&fixture_root.join("homes").join(&*AGENT), &home);
        copy_fixture_tree(&expected_file.with_file_name(if is_standalone { "file" } else { "home" }), &home);
        for file in list_files(&home) {
            let bytes = fs::read(&file).unwrap();
            if !bytes.starts_with(b"SQLite") {
                slots.push(Slot { home: home.clone(), is_standalone, file, cell: None, original_content: bytes });
                continue;
            }
            for (cell, original_content) in read_cells(&file).unwrap() {
                let file = file.clone();
                slots.push(Slot { home: home.clone(), is_standalone, file, cell: Some(cell), original_content });
            }
        }
    }
    slots
}

fn initialize_slots() {
    let slots = LazyLock::force(&SLOTS);
    let Some(seed_directory) = std::env::var_os("SEEDS") else { return };
    for (index, slot) in slots.iter().enumerate() {
        let seed = [&(index as u16).to_le_bytes()[..], &slot.original_content].concat();
        fs::write(Path::new(&seed_directory).join(index.to_string()), seed).unwrap();
    }
}

/// The preview of a move reads each session and plans its removal, and changes nothing.
fn preview_move(slot: &Slot) {
    let env = Env::new(&slot.home, &slot.home, []);
    let from = agent(&AGENT).unwrap();
    let input = slot.is_standalone.then(|| slot.file.clone());
    let selector = Selector { from: Some(from), input, titles: true, subagents: true, ..Selector::default() };
    let sessions = catalog::find(&env, &selector).unwrap_or_default().sessions;
    let options = Options {
        output: Output::Directory("out".into()),
        moving: from.is_target().then_some(MoveOptions { force: true, purge: false }),
        tool_notes: true,
        ..Options::new(agent("dialogue").unwrap())
    };
    convert::run(&env, sessions, &options, None, &|| {}).unwrap();
}

libfuzzer_sys::fuzz_target!(init: initialize_slots(), |data: &[u8]| {
    let [low_byte, high_byte, content @ ..] = data else { return };
    let slot = &SLOTS[usize::from(u16::from_le_bytes([*low_byte, *high_byte])) % SLOTS.len()];
    slot.write_content(content);
    preview_move(slot);
    slot.write_content(&slot.original_content);
});
