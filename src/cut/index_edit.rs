//! Editing an index while its client may be writing to it.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use super::databases::Databases;
use super::disk::{self, PendingSyncs};
use super::locks;
use crate::changes::index_document::{IndexDocument, parse_index, read_cell};
use crate::changes::{IndexCell, IndexLayout, NewIndexEntry, SessionIndex};
use crate::error::{Error, ErrorCode, PathContext, Result, ignore_not_found};
use crate::support::{files, process, sqlite};

const MAX_ATTEMPTS: usize = 20;
/// The time that a client may need between resolving the path of the replaced file and opening it.
const REOPEN_DELAY: Duration = Duration::from_millis(if cfg!(target_os = "linux") { 10 } else { 100 });
/// A client that has a log open for this long is assumed to keep it open.
const OPEN_WRITER_TIMEOUT: Duration = Duration::from_millis(300);

pub fn add_entries(
    index: &SessionIndex,
    entries: &[&NewIndexEntry],
    tag: &str,
    databases: &mut Databases,
    syncs: &mut PendingSyncs,
) -> Result<()> {
    if !matches!(index.layout, IndexLayout::Lines { .. }) {
        return edit_index(index, tag, databases, syncs, |document| {
            for entry in entries {
                document.add_entry(entry)?;
            }
            Ok(())
        });
    }
    let _lock = index.lock.as_ref().map(|lock| locks::acquire_lock(lock, File::try_lock)).transpose()?;
    let mut lines = Vec::new();
    for entry in entries {
        lines.extend(&entry.bytes);
        lines.push(b'\n');
    }
    disk::append_lines(&index.file, &lines, syncs)
}

/// Applies `change`, which adds or removes entries, to the current content of the index. An index in a database cell
/// changes when `databases` commits. `tag` is part of the name of the temporary file.
pub fn edit_index(
    index: &SessionIndex,
    tag: &str,
    databases: &mut Databases,
    syncs: &mut PendingSyncs,
    change: impl Fn(&mut IndexDocument) -> Result<()>,
) -> Result<()> {
    match &index.cell {
        Some(cell) => edit_cell(index, cell, databases, &change),
        None => edit_file(index, tag, syncs, &change),
    }
}

type IndexChange<'a> = &'a dyn Fn(&mut IndexDocument) -> Result<()>;

/// An index before and after a change.
struct IndexEdit {
    old: IndexDocument,
    new: IndexDocument,
}

/// `None` if `change` leaves the number of entries in `bytes` as it is.
fn compute_edit(index: &SessionIndex, bytes: Option<&[u8]>, change: IndexChange) -> Result<Option<IndexEdit>> {
    let old = parse_index(index, bytes)?;
    let mut new = old.clone();
    change(&mut new).with_path(&index.file)?;
    Ok((new.items.len() != old.items.len()).then_some(IndexEdit { old, new }))
}

fn edit_cell(index: &SessionIndex, cell: &IndexCell, databases: &mut Databases, change: IndexChange) -> Result<()> {
    let Some(database) = databases.lock(&index.file)? else { return Ok(()) };
    let bytes = read_cell(&database.connection, cell).with_path(&index.file)?;
    let Some(edit) = compute_edit(index, bytes.as_deref(), change)? else { return Ok(()) };
    let table = sqlite::quote_identifier(&cell.table);
    let sql = format!("INSERT OR REPLACE INTO {table} (key, value) VALUES (?1, CAST(?2 AS TEXT))");
    database.connection.execute(&sql, (&cell.key, edit.new.render())).with_path(&index.file)?;
    Ok(())
}

/// Writes a replacement and renames it over the index. It starts again if a client has rewritten the index meanwhile.
fn edit_file(index: &SessionIndex, tag: &str, syncs: &mut PendingSyncs, change: IndexChange) -> Result<()> {
    // A symbolic link to the index, such as a dotfiles manager creates, must remain a link.
    let path = files::canonicalize_simplified(&index.file).unwrap_or_else(|_| index.file.clone());
    let temp_path = disk::get_temp_path(&path, &format!("{tag}-index"));
    let is_log = matches!(index.layout, IndexLayout::Lines { .. });
    let _lock = match &index.lock {
        Some(lock_path) if path.exists() => Some(locks::acquire_lock(lock_path, File::try_lock)?),
        _ => None,
    };
    for _ in 0..MAX_ATTEMPTS {
        disk::remove_file(&temp_path, syncs)?;
        let mut old_file = ignore_not_found(files::open_regular(&path))?;
        let mut old_bytes = Vec::new();
        if let Some((file, _)) = &mut old_file {
            file.read_to_end(&mut old_bytes).with_path(&path)?;
        }
        let Some(edit) = compute_edit(index, Some(&old_bytes), change)? else { return Ok(()) };
        if is_log && old_file.as_ref().is_some_and(|(file, _)| !wait_for_writers(file, OPEN_WRITER_TIMEOUT)) {
            return edit_in_place(&path, &edit, syncs);
        }

        let mut temp_syncs = PendingSyncs::default();
        disk::create_directories(files::get_parent(&path), syncs)?;
        let replacement = disk::write_new(&temp_path, &edit.new.render(), &mut temp_syncs)?;
        if let Some((_, metadata)) = &old_file {
            copy_permissions(&replacement, metadata);
        }
        drop(replacement);
        temp_syncs.flush_files()?;

        let current_bytes = ignore_not_found(files::read_raw(&path))?.unwrap_or_default();
        match old_file {
            Some((file, _)) if is_log && current_bytes.starts_with(&old_bytes) => {
                return replace_log(&temp_path, &path, file, syncs);
            }
            Some(_) if current_bytes == old_bytes => {
                drop(old_file);
                return disk::rename_over(&temp_path, &path, syncs);
            }
            None if !path.exists() => return disk::rename_file(&temp_path, &path, syncs),
            _ => {}
        }
    }
    disk::remove_file(&temp_path, syncs)?;
    let cause = format!("another process rewrote this index during each of {MAX_ATTEMPTS} attempts to edit it");
    Err(Error::at(ErrorCode::Locked, &path, cause))
}

/// Copies the mode and owner of the original, as far as the file system and the process's privileges allow.
fn copy_permissions(replacement: &File, original: &std::fs::Metadata) {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let _ = fchown(replacement, Some(original.uid()), Some(original.gid()));
    }
    let _ = replacement.set_permissions(original.permissions());
}

/// Whether every writer closed the file within `timeout`.
fn wait_for_writers(file: &File, timeout: Duration) -> bool {
    let deadline = Instant::now() + timeout;
    while process::has_writer(file) {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    true
}

/// Renames `replacement` over the log at `path`. The bytes that clients have appended to `old_file` since it was read
/// are copied twice: before the rename, and again after its writers have closed it.
pub fn replace_log(replacement: &Path, path: &Path, mut old_file: File, syncs: &mut PendingSyncs) -> Result<()> {
    let mut appended_bytes = Vec::new();
    old_file.read_to_end(&mut appended_bytes).with_path(path)?;
    let complete_length = appended_bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
    if complete_length > 0 {
        disk::append_lines(
            replacement,
            appended_bytes.drain(..complete_length).as_slice(),
            &mut PendingSyncs::default(),
        )?;
        syncs.add_file(path);
    }
    // Windows cannot replace an open file. The rename fails while a client writes, and is retried.
    let old_file = cfg!(unix).then_some(old_file);
    disk::rename_over(replacement, path, syncs)?;
    if let Some(mut old_file) = old_file {
        std::thread::sleep(REOPEN_DELAY);
        wait_for_writers(&old_file, sqlite::LOCK_TIMEOUT);
        old_file.read_to_end(&mut appended_bytes).with_path(path)?;
    }
    if appended_bytes.is_empty() { Ok(()) } else { disk::append_lines(path, &appended_bytes, syncs) }
}

/// Overwrites removed lines with spaces and appends new ones, because a client that keeps its log open would continue
/// to write to a replaced file.
fn edit_in_place(path: &Path, IndexEdit { old, new }: &IndexEdit, syncs: &mut PendingSyncs) -> Result<()> {
    let kept_offsets: HashSet<usize> = new.items.iter().filter_map(|item| item.offset).collect();
    for item in &old.items {
        if let Some(offset) = item.offset.filter(|offset| !kept_offsets.contains(offset)) {
            disk::overwrite_at(path, offset, &vec![b' '; item.bytes.len()], syncs)?;
        }
    }
    for item in new.items.iter().filter(|item| item.offset.is_none()) {
        disk::append_lines(path, &[&item.bytes[..], b"\n"].concat(), syncs)?;
    }
    Ok(())
}
