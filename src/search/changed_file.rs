//! Whether a session changed a file.

use std::path::Path;

use crate::activity::{Activity, ActivityItem};
use crate::env::Env;
use crate::support::project_paths;

#[derive(Debug)]
pub struct FilePattern {
    /// The components of the absolute path.
    absolute: Vec<String>,
    /// Those of a relative path as it was given. They match the end of a path in any project.
    relative: Option<Vec<String>>,
}

/// The normalized components of `path`, with each `..` resolved.
fn split_path(path: &str) -> Vec<String> {
    let mut components = Vec::new();
    for name in project_paths::normalize_components(path) {
        if name == ".." {
            components.pop();
        } else {
            components.push(name);
        }
    }
    components
}

fn is_absolute(path: &str) -> bool {
    path.starts_with('/') || project_paths::is_windows(path)
}

impl FilePattern {
    pub fn new(env: &Env, path: &Path) -> Self {
        let text = path.to_string_lossy();
        if is_absolute(&text) {
            return Self { absolute: split_path(&text), relative: None };
        }
        // `./` and `../` name one file.
        let is_anchored = path.starts_with(".") || path.starts_with("..") || path.starts_with("~");
        let relative = (!is_anchored).then(|| split_path(&text.replace('\\', "/")));
        Self { absolute: split_path(&env.resolve_path(path).to_string_lossy()), relative }
    }

    pub fn get_file_name(&self) -> &str {
        self.absolute.last().map_or("", String::as_str)
    }

    fn matches(&self, path: &str, cwd: Option<&str>) -> bool {
        let path = match cwd {
            Some(cwd) if !is_absolute(path) => format!("{cwd}/{path}"),
            _ => path.to_owned(),
        };
        let components = split_path(&path);
        let has_suffix = |suffix: &Vec<String>| {
            if project_paths::is_windows(&path) {
                return components.ends_with(&Vec::from_iter(suffix.iter().map(|name| name.to_lowercase())));
            }
            components.ends_with(suffix)
        };
        components == self.absolute || self.relative.as_ref().is_some_and(has_suffix)
    }

    /// Each change of the file, as the number of messages before it and the recorded path. A failed edit is none.
    pub fn find_changes<'a>(&self, activity: &'a Activity, cwd: Option<&str>) -> Vec<(usize, &'a str)> {
        let mut changes = Vec::new();
        for entry in &activity.entries {
            let paths = match &entry.item {
                ActivityItem::ToolCall(call) if call.outcome.may_have_succeeded() => &call.edited_files,
                ActivityItem::ChangedFiles(paths) => paths,
                _ => continue,
            };
            changes.extend(
                paths.iter().filter(|path| self.matches(path, cwd)).map(|path| (entry.message_index, path.as_str())),
            );
        }
        changes
    }
}
