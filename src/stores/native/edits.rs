//! The edits of a bundle from which each agent composes a relocation.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::de::IgnoredAny;

use super::{CwdChange, MEMORY_DIRECTORY};
use crate::changes::SqlValue;
use crate::changes::bundle::{BundleFile, SessionBundle};
use crate::error::{PathContext, Result};
use crate::support::{files, json_edit, json_repair, jsonl, pipeline};

/// Returns the replacement of a record, or `None` to keep it.
pub(crate) type RecordEdit<'a> = &'a (dyn Fn(&[u8]) -> Option<Vec<u8>> + Sync);

const BLOCK_SIZE: u64 = 1 << 20;

/// The first `component_count` components of `location`.
pub(crate) fn get_location_prefix(location: &str, component_count: usize) -> String {
    Vec::from_iter(location.split('/').take(component_count)).join("/")
}

/// `recorded_path`, which is in another home and may be of another system, in the home `root`. Its part in the home
/// starts with the last component that is one of `anchors`.
pub(crate) fn rebase_home_path(recorded_path: &str, anchors: &[&str], root: &Path) -> Option<String> {
    let components: Vec<&str> = recorded_path.split(['/', '\\']).collect();
    let start = components.iter().rposition(|name| anchors.contains(name))?;
    let mut path = root.to_owned();
    path.extend(&components[start..]);
    path.into_os_string().into_string().ok()
}

impl SessionBundle {
    /// Moves everything at or under the location `old` to `new`.
    pub(crate) fn rename_location(&mut self, old: &str, new: &str) {
        let file_locations = self.files.iter_mut().map(|file| &mut file.location);
        let entry_locations = self.entries.iter_mut().map(|entry| &mut entry.location);
        for location in
            file_locations.chain(entry_locations).chain(&mut self.directories).chain([&mut self.main_location])
        {
            if let Some(rest) = location.strip_prefix(old).filter(|rest| rest.is_empty() || rest.starts_with('/')) {
                *location = format!("{new}{rest}");
            }
        }
    }

    /// Moves the session to the directory of its new project, and the memory of each project that moves.
    /// `get_location` returns the location of a project's directory, which has two components.
    pub(crate) fn rename_project(&mut self, change: &CwdChange, get_location: impl Fn(&str) -> String) {
        let old_location = get_location_prefix(&self.main_location, 2);
        let mut renames = vec![(old_location.clone(), get_location(change.new_cwd))];
        for (old_project, new_project) in change.list_moved_projects() {
            let [old, new] = [old_project, &new_project].map(|cwd| format!("{}/{MEMORY_DIRECTORY}", get_location(cwd)));
            renames.insert(0, (old, new));
        }
        // The new location of one project can be the old location of another, so each has an intermediate one.
        for (index, (old, _)) in renames.iter().enumerate() {
            self.rename_location(old, &format!("\0{index}"));
        }
        for (index, (_, new)) in renames.iter().enumerate() {
            self.rename_location(&format!("\0{index}"), new);
        }
    }

    /// Calls `rewrite` with the current content and a new path, for each own file whose location `is_selected`.
    /// It returns whether it has written a replacement at that path.
    pub(crate) fn rewrite_files(
        &mut self,
        is_selected: impl Fn(&str) -> bool,
        rewrite: impl Fn(&BundleFile, &Path) -> Result<bool>,
    ) -> Result<()> {
        for index in 0..self.files.len() {
            if !self.files[index].is_shared && is_selected(&self.files[index].location) {
                let new_path = self.create_temp_path()?;
                let file = &mut self.files[index];
                if rewrite(file, &new_path).with_path(&file.content_path)? {
                    file.content_path = new_path;
                }
            }
        }
        Ok(())
    }

    /// Edits each line of the selected JSONL files, and the entire content of the other selected files.
    pub(crate) fn edit_records(&mut self, is_selected: impl Fn(&str) -> bool, edit: RecordEdit) -> Result<()> {
        self.rewrite_files(is_selected, |file, new_path| {
            if file.location.ends_with(".jsonl") {
                return edit_lines(&file.content_path, new_path, edit);
            }
            let Some(content) = edit(&files::read_raw(&file.content_path)?) else { return Ok(false) };
            fs_err::write(new_path, content)?;
            Ok(true)
        })
    }

    /// Maps the strings at `key_paths` in each record of the files whose location ends with `suffix`.
    pub(crate) fn map_fields(
        &mut self,
        suffix: &str,
        key_paths: &[&str],
        map: impl Fn(&str) -> Option<String> + Sync,
    ) -> Result<()> {
        self.edit_records(|location| location.ends_with(suffix), &|record| {
            json_edit::replace_strings(record, key_paths, &map)
        })
    }

    /// Appends `bytes` to the file at `location`.
    pub(crate) fn append_to_file(&mut self, location: &str, bytes: &[u8]) -> Result<()> {
        self.rewrite_files(
            |other| other == location,
            |file, new_path| {
                let mut output = File::create_new(new_path)?;
                io::copy(&mut files::open_regular(&file.content_path)?.0, &mut output)?;
                let is_unterminated =
                    location.ends_with(".jsonl") && !jsonl::read_tail(&file.content_path, 1)?.ends_with(b"\n");
                output.write_all(if is_unterminated { b"\n" } else { b"" })?;
                output.write_all(bytes)?;
                Ok(true)
            },
        )
    }

    /// Adds a file that the sessions of a project share, or replaces its content.
    pub(crate) fn set_shared_file(&mut self, location: String, content: &[u8]) -> Result<()> {
        let content_path: PathBuf = self.create_temp_path()?;
        fs_err::write(&content_path, content)?;
        self.files.retain(|file| file.location != location);
        self.files.push(BundleFile { location, content_path, modified: None, is_executable: false, is_shared: true });
        Ok(())
    }

    /// Maps the strings at `key_paths` in the entries of each index whose location ends with `suffix`.
    pub(crate) fn map_entry_fields(&mut self, suffix: &str, key_paths: &[&str], map: impl Fn(&str) -> Option<String>) {
        for entry in self.entries.iter_mut().filter(|entry| entry.location.ends_with(suffix)) {
            if let Some(bytes) = json_edit::replace_strings(&entry.bytes, key_paths, &map) {
                entry.bytes = bytes;
            }
        }
    }

    /// Calls `edit` with the cell of `column` in each row of `table`, and the text in that row's `context_column`.
    pub(crate) fn edit_cells(
        &mut self,
        table: &str,
        column: &str,
        context_column: &str,
        edit: impl Fn(&mut SqlValue, &str),
    ) {
        for group in self.row_groups.iter_mut().filter(|group| group.filter.table == table) {
            let [index, context_index] =
                [column, context_column].map(|name| group.columns.iter().position(|other| other == name));
            let Some(index) = index else { continue };
            for row in &mut group.rows {
                let context = match context_index.map(|index| &row[index]) {
                    Some(SqlValue::Text(text)) => text.clone(),
                    _ => String::new(),
                };
                edit(&mut row[index], &context);
            }
        }
    }

    /// Maps the text in `columns` of `table`.
    pub(crate) fn map_cells(&mut self, table: &str, columns: &[&str], map: impl Fn(&str) -> Option<String>) {
        for column in columns {
            self.edit_cells(table, column, column, |cell, text| {
                if matches!(cell, SqlValue::Text(_))
                    && let Some(new_text) = map(text)
                {
                    *cell = SqlValue::Text(new_text);
                }
            });
        }
    }

    /// Maps the strings at `key_paths` of the JSON in `column` of `table`.
    pub(crate) fn map_json_cells(
        &mut self,
        table: &str,
        column: &str,
        key_paths: &[&str],
        map: impl Fn(&str) -> Option<String>,
    ) {
        self.map_cells(table, &[column], |json| {
            String::from_utf8(json_edit::replace_strings(json.as_bytes(), key_paths, &map)?).ok()
        });
    }
}

fn edit_line(line: &[u8], edit: RecordEdit) -> Option<Vec<u8>> {
    if line.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(line).is_ok() {
        return edit(line);
    }
    // A reader recovers the complete records of a corrupt line, so each of them is edited.
    let mut edited = line.to_vec();
    for record in json_repair::list_objects(line).into_iter().rev() {
        if let Some(new_record) = edit(record) {
            edited.splice(line.subslice_range(record)?, new_record);
        }
    }
    (edited != line).then_some(edited)
}

/// Returns whether any line has changed.
fn edit_lines(path: &Path, new_path: &Path, edit: RecordEdit) -> Result<bool> {
    let mut input = BufReader::new(files::open_regular(path)?.0);
    let mut output = File::create_new(new_path)?;
    let mut has_changed = false;
    pipeline::run_pipeline(
        [Vec::new(), Vec::new()],
        |block| {
            block.clear();
            input.by_ref().take(BLOCK_SIZE).read_to_end(block)?;
            input.read_until(b'\n', block)?;
            Ok(!block.is_empty())
        },
        |block| {
            let lines = Vec::from_iter(jsonl::split_terminated_lines(block));
            let edited_lines: Vec<_> = lines.par_iter().map(|line| edit_line(line, edit)).collect();
            has_changed |= edited_lines.iter().any(Option::is_some);
            let new_lines = edited_lines.iter().zip(lines).map(|(edited, line)| edited.as_deref().unwrap_or(line));
            Vec::from_iter(new_lines).concat()
        },
        |edited_block| Ok(output.write_all(&edited_block)?),
    )?;
    Ok(has_changed)
}
