//! A backup of the version 1 fixture, with one part of one session replaced: its manifest, its archive, or a document in
//! the archive. The checksum of a document is updated, so that the input reaches the code behind it.
//!
//! The first byte selects the session and the part. If `$SEEDS` is set, the original parts are written to that directory.

#![no_main]

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use agent_session_bridge::catalog::{self, Selector};
use agent_session_bridge::native::{self, RestoreOptions};
use agent_session_bridge::{Env, Project, ReadOptions};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const PARTS: [&str; 4] = ["manifest", "archive", "rows", "entries"];

static ROOT: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().unwrap().keep());
static SESSIONS: LazyLock<Vec<StoredSession>> = LazyLock::new(copy_fixtures);

struct StoredSession {
    manifest_path: PathBuf,
    archive_path: PathBuf,
    manifest: Vec<u8>,
    /// Not compressed.
    archive: Vec<u8>,
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(directory).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

fn copy_fixtures() -> Vec<StoredSession> {
    let fixture_root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures");
    for (tree, name) in [("version-1/backup", "backup"), ("homes/codex", "home"), ("homes/hermes", "home")] {
        for file in list_files(&fixture_root.join(tree)) {
            let path = ROOT.join(name).join(file.strip_prefix(fixture_root.join(tree)).unwrap());
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if path.extension().is_some_and(|extension| extension == "sql") {
                let connection = rusqlite::Connection::open(path.with_extension("")).unwrap();
                connection.execute_batch(&fs::read_to_string(file).unwrap()).unwrap();
            } else {
                fs::copy(file, path).unwrap();
            }
        }
    }
    let mut sessions = Vec::new();
    for archive_path in list_files(&ROOT.join("backup")).into_iter().filter(|path| path.to_str().unwrap().ends_with(".tar.zst")) {
        let manifest_path = archive_path.with_extension("").with_extension("").with_extension("json");
        let archive = zstd::decode_all(fs::File::open(&archive_path).unwrap()).unwrap();
        sessions.push(StoredSession { manifest: fs::read(&manifest_path).unwrap(), archive, manifest_path, archive_path });
    }
    sessions
}

impl StoredSession {
    fn read_members(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let mut members = Vec::new();
        for mut member in tar::Archive::new(&self.archive[..]).entries().unwrap().flatten() {
            let mut content = Vec::new();
            member.read_to_end(&mut content).unwrap();
            members.push((member.path().unwrap().into_owned(), content));
        }
        members
    }

    fn read_part(&self, part: &str) -> Vec<u8> {
        match part {
            "manifest" => self.manifest.clone(),
            "archive" => self.archive.clone(),
            _ => self.read_members().into_iter().find(|(path, _)| path.with_extension("") == *part).unwrap().1,
        }
    }

    fn write_with_part(&self, part: &str, content: &[u8]) {
        let mut manifest = self.manifest.clone();
        let mut archive = self.archive.clone();
        match part {
            "manifest" => manifest = content.into(),
            "archive" => archive = content.into(),
            _ => {
                let mut builder = tar::Builder::new(Vec::new());
                for (path, original) in self.read_members() {
                    let bytes = if path.with_extension("") == *part { content } else { &original };
                    let mut header = tar::Header::new_gnu();
                    header.set_size(bytes.len() as u64);
                    builder.append_data(&mut header, path, bytes).unwrap();
                }
                archive = builder.into_inner().unwrap();
                let mut document: Value = serde_json::from_slice(&manifest).unwrap();
                let sha256: String = Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect();
                document["versions"][0][part] = json!({"size": content.len(), "sha256": sha256});
                manifest = document.to_string().into();
            }
        }
        fs::write(&self.manifest_path, manifest).unwrap();
        fs::write(&self.archive_path, zstd::encode_all(&archive[..], 1).unwrap()).unwrap();
    }
}

fn write_seeds() {
    let Some(seed_directory) = std::env::var_os("SEEDS") else { return };
    for index in 0..SESSIONS.len() * PARTS.len() {
        let content = SESSIONS[index / PARTS.len()].read_part(PARTS[index % PARTS.len()]);
        fs::write(Path::new(&seed_directory).join(index.to_string()), [&[index as u8][..], &content].concat()).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |data: &[u8]| {
    let [selector, content @ ..] = data else { return };
    let index = usize::from(*selector);
    let stored = &SESSIONS[index / PARTS.len() % SESSIONS.len()];
    stored.write_with_part(PARTS[index % PARTS.len()], content);
    let home = ROOT.join("home");
    let env = Env::new(&home, &home, []);
    let selector = Selector { input: Some(stored.manifest_path.clone()), subagents: true, ..Selector::default() };
    let sessions = catalog::find(&env, &selector).unwrap_or_default().sessions;
    for session in &sessions {
        let _ = session.read(ReadOptions::default());
    }
    let map_cwd = vec![(Project::new(&env, "/home/dev/shop".as_ref()), home.clone())];
    let options = RestoreOptions { map_cwd, ..RestoreOptions::default() };
    for outcome in native::restore_sessions(&env, &sessions, &options, None, &|| {}).unwrap() {
        let target = outcome.result.ok().and_then(|change| change.target);
        assert!(target.is_none_or(|path| path.starts_with(&home)));
    }
});
