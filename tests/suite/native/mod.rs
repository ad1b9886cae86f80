//! `asb backup`, `asb restore`, `asb relocate` and `asb delete`.

mod backup;
mod faults;
mod format;
mod relocate;
mod restore;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::common::{Sandbox, get_string};

impl Sandbox {
    fn get_backup_path(&self) -> String {
        self.join_scratch("backup").to_str().unwrap().into()
    }

    fn run_backup(&self) -> Value {
        self.run_ok(&["backup", "--output", &self.get_backup_path(), "--apply"])
    }

    fn run_restore(&self, flags: &[&str]) -> Value {
        self.run_ok(&[&["restore", &self.get_backup_path(), "--apply"], flags].concat())
    }

    fn delete_session(&self, id: &str) {
        self.run_ok(&["delete", "--session", id, "--apply"]);
    }

    /// Creates the directory `work/new shop` in the home.
    fn create_new_project(&self) -> String {
        let directory = self.join_home("work/new shop");
        std::fs::create_dir_all(&directory).unwrap();
        directory.to_str().unwrap().into()
    }

    fn get_session_path(&self, id: &str) -> PathBuf {
        get_string(&self.run_ok(&["list", "--brief", "--session", id])["results"][0]["path"]).into()
    }

    /// [`Self::read_contents`], where the order of the lines and the entries of a file does not count.
    fn read_unordered_contents(&self) -> BTreeMap<String, Vec<String>> {
        let mut contents = self.read_contents();
        for (name, lines) in &mut contents {
            if name.ends_with(".json") || name.ends_with(".pb") || name.ends_with(":ItemTable") {
                *lines =
                    lines.concat().chars().filter(|character| !character.is_whitespace()).map(String::from).collect();
            }
            lines.sort();
        }
        contents.retain(|name, _| !name.ends_with(":ItemTable"));
        contents
    }
}

/// The action of each result, sorted.
fn list_actions(report: &Value) -> Vec<String> {
    let mut actions =
        Vec::from_iter(report["results"].as_array().unwrap().iter().map(|item| get_string(&item["action"])));
    actions.sort();
    actions
}

/// The keys whose values differ.
fn find_differences(left: &BTreeMap<String, Vec<String>>, right: &BTreeMap<String, Vec<String>>) -> Vec<String> {
    let keys: std::collections::BTreeSet<&String> = left.keys().chain(right.keys()).collect();
    keys.into_iter().filter(|&key| left.get(key) != right.get(key)).cloned().collect()
}
