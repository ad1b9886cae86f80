//! Writing a target to `$ASB_HOME` in the layout of a backup.

use std::path::Path;

use indexmap::IndexSet;

use super::ReplacementTarget;
use crate::changes::bundle::{BundleFile, RowGroup};
use crate::changes::{CreatedFile, CreatedItems, SqlValue};
use crate::cut::Operation;
use crate::cut::backup_database::BackupDatabase;
use crate::cut::databases::SavedRows;
use crate::cut::disk::{self, PendingSyncs};
use crate::cut::record::{self, BackupPaths, BackupRecord, Checksum, RemovedIndexEntry, SavedDirectory};
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::support::writeback::Writeback;
use crate::support::{files, json};

/// Stages `target` in `directory`, and records its additions in `operation`. Returns what must be synced.
pub fn stage_target(target: &ReplacementTarget, operation: &mut Operation, directory: &Path) -> Result<PendingSyncs> {
    let bundle = &target.bundle;
    let mut syncs = PendingSyncs::default();
    disk::create_directories(directory, &mut syncs)?;
    let mut record = BackupRecord::new(&bundle.reusable_ids);
    let mut created = CreatedItems { entries: target.list_index_entries(), ..CreatedItems::default() };
    let mut directories = IndexSet::new();
    for location in &bundle.directories {
        let path = target.get_path(location);
        directories.extend(files::find_missing_directories(&path));
        record.directories.push(SavedDirectory { path, mode: None });
    }
    for (index, file) in bundle.files.iter().enumerate() {
        let path = target.get_path(&file.location);
        let checksum = stage_file(file, &BackupPaths::new(directory, index, &path).backup, &mut syncs)?;
        directories.extend(files::find_missing_directories(files::get_parent(&path)));
        let sha256 = checksum.as_ref().map_or_default(|checksum| checksum.sha256.clone());
        created.files.push(CreatedFile { path: path.clone(), sha256, is_shared: file.is_shared });
        record.files.push(path);
        record.checksums.push(checksum);
    }
    // A rollback removes the last file first.
    created.files.reverse();
    created.directories = directories.into_iter().collect();
    created.rows = bundle.iter_owned_rows().map(|group| group.filter.clone()).collect();
    created.rows.reverse();
    operation.created = created;
    if let Some(replacement) = &mut operation.replacement {
        let shared_groups = bundle.row_groups.iter().filter(|group| group.is_shared);
        replacement.shared_rows = shared_groups.map(|group| group.filter.clone()).collect();
    }

    stage_rows(&bundle.row_groups, &directory.join(record::ROWS_FILE), &mut record, &mut syncs)?;
    for entry in bundle.entries.iter().cloned() {
        record.entries.push(RemovedIndexEntry {
            index: entry.index,
            session_id: entry.session_id,
            key: entry.key,
            position: entry.position,
            bytes: entry.bytes,
        });
    }
    disk::write_new(&directory.join(record::RECORD_FILE), &json::to_bytes(&record)?, &mut syncs)?;
    Ok(syncs)
}

fn stage_file(file: &BundleFile, staged_path: &Path, syncs: &mut PendingSyncs) -> Result<Option<Checksum>> {
    let staged_file = disk::write_from(staged_path, &mut files::open_regular(&file.content_path)?.0, syncs)?;
    if file.is_executable {
        files::set_executable(&staged_file);
    }
    if let Some(mtime) = file.modified.and_then(|time| time.try_into().ok()) {
        staged_file.set_modified(mtime).with_path(staged_path)?;
    }
    let size = staged_file.metadata().with_path(staged_path)?.len();
    let mut writeback = Writeback::new(staged_file);
    writeback.add_bytes(size as usize).with_path(staged_path)?;
    let (is_same, checksum) =
        rayon::join(|| files::has_same_content(staged_path, &file.content_path), || Checksum::compute(staged_path));
    writeback.close().wait().with_path(staged_path)?;
    if !is_same? {
        let cause = "the file changed while it was copied, or its copy is corrupt";
        return Err(Error::at(ErrorCode::SourceChanged, &file.content_path, cause));
    }
    checksum
}

fn stage_rows(groups: &[RowGroup], path: &Path, record: &mut BackupRecord, syncs: &mut PendingSyncs) -> Result<()> {
    if groups.is_empty() {
        return Ok(());
    }
    let mut database = BackupDatabase::create(path, syncs)?;
    for (index, RowGroup { filter, columns, rows, .. }) in groups.iter().enumerate() {
        database.add_table(&record::get_table_name(index), columns, |insert_row| {
            rows.iter().try_for_each(|row| insert_row(&Vec::from_iter(row.iter().map(SqlValue::as_cell))))
        })?;
        record.rows.push(SavedRows { rows: filter.clone(), count: rows.len() as i64 });
    }
    record.rows_xxh3 = Some(database.commit()?);
    Ok(())
}
