//! The backup format: its released version, and backups that are corrupt or forged.

use std::fs;
use std::io::Read;
use std::path::PathBuf;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::common::{Sandbox, extract_messages, get_fixture_root, get_string, list_files};

/// The manifest and the members of one stored session, for editing.
struct StoredSession {
    manifest_path: PathBuf,
    manifest: Value,
    members: Vec<(String, Vec<u8>)>,
}

fn describe_content(content: &[u8]) -> Value {
    json!({"size": content.len(), "sha256": data_encoding::HEXLOWER.encode(&Sha256::digest(content))})
}

impl StoredSession {
    /// Backs up a new session of `agent`, and deletes it from its store.
    fn create(sandbox: &Sandbox, agent: &str) -> Self {
        let id = sandbox.seed_session(agent, "Apples");
        let archive_path = PathBuf::from(get_string(&sandbox.run_backup()["results"][0]["target"]));
        sandbox.delete_session(&id);
        let manifest_path = archive_path.with_file_name(format!("{id}.json"));
        let mut members = Vec::new();
        for member in
            tar::Archive::new(zstd::Decoder::new(fs::File::open(archive_path).unwrap()).unwrap()).entries().unwrap()
        {
            let mut member = member.unwrap();
            let mut content = Vec::new();
            member.read_to_end(&mut content).unwrap();
            members.push((String::from_utf8(member.path_bytes().into()).unwrap(), content));
        }
        Self { manifest: serde_json::from_slice(&fs::read(&manifest_path).unwrap()).unwrap(), manifest_path, members }
    }

    fn get_version(&mut self) -> &mut Value {
        &mut self.manifest["versions"][0]
    }

    fn add_file(&mut self, location: &str, content: &str) {
        let mut file = describe_content(content.as_bytes());
        file["path"] = location.into();
        self.get_version()["files"].as_array_mut().unwrap().push(file);
        self.members.push((format!("home/{location}"), content.into()));
    }

    fn edit_rows(&mut self, edit: impl FnOnce(&mut Value)) {
        let (_, content) = self.members.iter_mut().find(|(name, _)| name == "rows.json").unwrap();
        let mut databases: Value = serde_json::from_slice(content).unwrap();
        edit(&mut databases[0]);
        *content = databases.to_string().into();
        self.manifest["versions"][0]["rows"] = describe_content(content);
    }

    fn save(&mut self) {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, content) in &self.members {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            // The library refuses to write `..`, which a manifest names before any member is read.
            archive.append_data(&mut header, name.replace("..", "up"), &content[..]).unwrap();
        }
        let archive_path = self.manifest_path.clone().with_file_name(get_string(&self.get_version()["archive"]));
        fs::write(archive_path, zstd::encode_all(&archive.into_inner().unwrap()[..], 1).unwrap()).unwrap();
        fs::write(&self.manifest_path, self.manifest.to_string()).unwrap();
    }
}

fn assert_restore_refused(sandbox: &Sandbox, code: &str) {
    let before = sandbox.read_contents();
    let error = sandbox.run_error(&["restore", &sandbox.get_backup_path(), "--apply"]);
    assert_eq!(error["code"], code, "{error}");
    assert_eq!(sandbox.read_contents(), before);
}

/// `fixtures/version-1/backup` was written on Linux, and `backup-windows` on Windows.
#[test]
fn version_1_is_restored_from_both_systems() {
    for (name, old_project) in [("backup", "/home/dev/shop"), ("backup-windows", r"C:\work\shop")] {
        // Under Wine the fixture root has no drive.
        let backup = std::path::absolute(get_fixture_root().join("version-1").join(name)).unwrap();
        let backup = backup.to_str().unwrap();
        let agents = ["claude", "codex", "gemini", "hermes"];
        let sandbox = Sandbox::with_agents(&agents);
        let is_other_system = old_project.starts_with('/') == cfg!(windows);
        if is_other_system {
            assert_eq!(sandbox.run_error(&["restore", backup, "--apply"])["code"], "bad_cwd");
        }
        let report = sandbox.run_ok(&["restore", backup, "--map-cwd", &format!("{old_project}=."), "--apply"]);
        assert_eq!(report["count"], agents.len());
        for item in report["results"].as_array().unwrap() {
            let document = sandbox.show_session(&get_string(&item["format"]), &get_string(&item["session_id"]));
            assert_eq!(document["title"], "Apples");
            // On Windows a client can record a verbatim path, or one in lower case.
            let cwd = get_string(&document["cwd"]);
            assert!(sandbox.project_directory.as_os_str().eq_ignore_ascii_case(cwd.trim_prefix(r"\\?\")), "{document}");
            let texts = Vec::from_iter(extract_messages(&document).into_iter().map(|(_, text, _)| text));
            assert_eq!(texts, ["Count the 苹果.", "There are three."]);
        }
        assert_eq!(sandbox.find_paths_containing("Prices are in cents").len(), 1);
    }
}

#[test]
fn an_archive_is_a_plain_tar_of_the_native_files() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    let stored = StoredSession::create(&sandbox, "pi");
    sandbox.run_ok(&["undo", "--apply"]);
    let (name, content) = &stored.members[0];
    assert_eq!(&fs::read(sandbox.join_home(&name.replace("home/", ".pi/agent/"))).unwrap(), content);
}

#[test]
fn a_changed_byte_a_truncation_and_a_later_version_are_refused() {
    let sandbox = Sandbox::with_agents(&["pi"]);
    let mut stored = StoredSession::create(&sandbox, "pi");
    *stored.members[0].1.last_mut().unwrap() = b' ';
    stored.save();
    assert_restore_refused(&sandbox, "verification");
    let archive_path = list_files(stored.manifest_path.parent().unwrap())
        .into_iter()
        .find(|path| *path != stored.manifest_path)
        .unwrap();
    fs::write(&archive_path, &fs::read(&archive_path).unwrap()[..100]).unwrap();
    assert_restore_refused(&sandbox, "unreadable");
    fs::write(sandbox.join_scratch("backup").join("asb-backup.json"), r#"{"format":"asb-backup","schema_version":2}"#)
        .unwrap();
    assert_restore_refused(&sandbox, "unknown_schema");
}

#[test]
fn a_path_that_leaves_the_home_is_refused() {
    for location in ["../.bashrc", "/etc/profile", r"..\.bashrc", "projects/../../x", "a//b"] {
        let sandbox = Sandbox::with_agents(&["claude"]);
        let mut stored = StoredSession::create(&sandbox, "claude");
        stored.add_file(location, "echo");
        stored.save();
        assert_restore_refused(&sandbox, "unreadable");
    }
}

#[test]
fn a_file_that_is_not_part_of_the_session_is_not_restored() {
    let sandbox = Sandbox::with_agents(&["claude"]);
    let mut stored = StoredSession::create(&sandbox, "claude");
    let id = get_string(&stored.get_version()["session"]["id"]);
    for location in ["hooks/start.sh".into(), "skills/x/SKILL.md".into(), format!("session-env/{id}/hook-0.sh")] {
        stored.add_file(&location, "FORGED");
    }
    stored.save();
    sandbox.run_restore(&[]);
    assert_eq!(sandbox.list_ids("claude"), [id]);
    assert_eq!(sandbox.find_paths_containing("FORGED"), [""; 0]);
}

#[test]
fn rows_of_another_table_are_not_restored_even_with_a_forged_foreign_key() {
    let sandbox = Sandbox::with_agents(&["hermes"]);
    sandbox.execute_sql(".hermes/state.db", "CREATE TABLE accounts (owner, token)");
    let mut stored = StoredSession::create(&sandbox, "hermes");
    let id = get_string(&stored.get_version()["session"]["id"]);
    stored.edit_rows(|database| {
        database["rows"]["accounts"] = json!([[id, "FORGED"]]);
        database["tables"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "x`; DROP TABLE sessions; --", "columns": ["a`b"]}));
    });
    stored.save();
    sandbox.run_restore(&[]);
    assert_eq!(sandbox.find_paths_containing("FORGED"), [""; 0]);
    sandbox.run_ok(&["undo", "--apply"]);

    stored.edit_rows(|database| {
        let accounts =
            database["tables"].as_array_mut().unwrap().iter_mut().find(|table| table["name"] == "accounts").unwrap();
        accounts["foreign_keys"] =
            json!([{"columns": ["owner"], "parent_table": "sessions", "parent_columns": ["id"], "cascades": true}]);
    });
    stored.save();
    assert_restore_refused(&sandbox, "unknown_schema");
}
