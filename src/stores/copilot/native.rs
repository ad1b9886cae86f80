//! Backing up and relocating a Copilot session.

use super::Copilot;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::readers::copilot::LOG_FILE;
use crate::readers::copilot::workspace::{WORKSPACE_FILE, parse_top_level_scalars};
use crate::stores::native::{CwdChange, NativeFormat};

impl NativeFormat for Copilot {
    /// The client lists and resumes a session without its search database.
    fn is_optional_database(&self, _: &str) -> bool {
        true
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        let map_path = |path: &str| change.map.map_path(path);
        // Each of these indexes has the open tabs of one directory.
        bundle.entries.retain(|entry| !entry.location.starts_with("sidebar-sessions-state/"));
        bundle.map_cells("sessions", &["cwd"], map_path);
        let log_suffix = if bundle.main_location.ends_with(LOG_FILE) { LOG_FILE } else { ".jsonl" };
        bundle.map_fields(log_suffix, &["data.context.cwd", "data.context.gitRoot"], map_path)?;
        bundle.edit_records(|location| location.ends_with(WORKSPACE_FILE), &|yaml| {
            Some(map_yaml_paths(str::from_utf8(yaml).ok()?, map_path).into_bytes())
        })
    }
}

/// Maps the top-level paths of a workspace file. A scalar can continue on indented lines.
fn map_yaml_paths(yaml: &str, map_path: impl Fn(&str) -> Option<String>) -> String {
    let lines: Vec<&str> = yaml.split_inclusive('\n').collect();
    let mut edited = String::new();
    for member_lines in lines.chunk_by(|_, line| line.starts_with(' ')) {
        let member = member_lines.concat();
        let mut scalars = parse_top_level_scalars(&member).into_iter();
        match scalars.next().filter(|(key, _)| key == "cwd" || key == "git_root") {
            Some((key, path)) if let Some(new_path) = map_path(&path) => {
                edited += &format!("{key}: {}\n", serde_json::Value::from(new_path));
            }
            _ => edited += &member,
        }
    }
    edited
}
