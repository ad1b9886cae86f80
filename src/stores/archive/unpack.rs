//! Unpacking a stored session into a temporary home, where its agent's store lists and reads it as any other.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use super::manifest::CORRUPT_HINT;
use super::{Checksum, ENTRIES_MEMBER, FILES_DIRECTORY, ROWS_MEMBER, StoredFile, StoredSession, documents};
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::stores::native::EXTERNAL_INDEX_LOCATION;
use crate::stores::{Home, ListQuery, Session};
use crate::support::hash::HashingReader;
use crate::support::temp_directory::TempDirectory;
use crate::support::{compression, files};

/// A session in a temporary home, which is deleted on drop.
pub(crate) struct UnpackedSession {
    pub session: Session,
    _directory: TempDirectory,
}

impl StoredSession {
    /// Unpacks this version and the sessions that it requires, and verifies every checksum. `id` is that of the session
    /// or of one of its sub-agents.
    pub fn unpack(&self, id: &str) -> Result<UnpackedSession> {
        self.unpack_with(id, true)
    }

    /// Without `needs_titles`, an untitled session gets no title from its first prompt.
    pub fn unpack_with(&self, id: &str, needs_titles: bool) -> Result<UnpackedSession> {
        let directory = TempDirectory::create()?;
        let root = files::canonicalize_simplified(directory.path()).with_path(directory.path())?;
        let mut entry_documents = vec![self.unpack_version(&root)?];
        let mut seen_ids = HashSet::from([self.version.session.id.clone()]);
        let mut required_ids = self.version.required_ids.clone();
        while let Some(required_id) = required_ids.pop() {
            if seen_ids.insert(required_id.clone()) {
                let required = self.find_sibling(&required_id)?;
                entry_documents.push(required.unpack_version(&root)?);
                required_ids.extend(required.version.required_ids);
            }
        }
        let archive_path = self.get_archive_path();
        documents::unpack_entries(&entry_documents, &root)
            .map_err(|error| to_backup_error(error, &archive_path, &root))?;

        let external_index = self.agent.store.has_external_index().then(|| root.join(EXTERNAL_INDEX_LOCATION));
        let home = Arc::new(Home { root: root.clone(), external_index, is_default: false, env: self.env.clone() });
        let query = ListQuery { id_prefix: Some(id), needs_titles, includes_hidden: true, ..ListQuery::default() };
        let listing = self
            .agent
            .store
            .list_sessions(&home, &query)
            .map_err(|error| to_backup_error(error, &archive_path, &root))?;
        let Some(entry) = listing.entries.into_iter().find(|entry| entry.id == id) else {
            let cause = format!("the archive does not contain session {id}");
            return Err(Error::at(ErrorCode::Unreadable, archive_path, cause).hint(CORRUPT_HINT));
        };
        let mut session = Session::new(self.agent, Some(home), entry);
        // A store can derive the working directory from a file that is not part of the session.
        session.cwd = session.cwd.or_else(|| self.version.session.cwd.clone());
        Ok(UnpackedSession { session, _directory: directory })
    }

    /// Unpacks the files and the rows. Returns the document with the index entries.
    fn unpack_version(&self, root: &Path) -> Result<Vec<u8>> {
        for file in &self.version.shared_files {
            let path = self.backup.get_shared_path(&file.checksum.sha256);
            // A required session can have the same file.
            if !root.join(&file.location).exists() {
                let result = files::open_stream(&path).and_then(|input| unpack_file(input, file, root));
                result.map_err(|error| to_backup_error(error, &path, root))?;
            }
        }
        let archive_path = self.get_archive_path();
        self.unpack_archive(&archive_path, root).map_err(|error| to_backup_error(error, &archive_path, root))
    }

    /// Only regular files that the manifest names are extracted, so no member can create a link or leave `root`.
    fn unpack_archive(&self, archive_path: &Path, root: &Path) -> Result<Vec<u8>> {
        let version = &self.version;
        for directory in &version.directories {
            fs_err::create_dir_all(root.join(directory))?;
        }
        let mut missing_files: HashMap<String, &StoredFile> =
            version.files.iter().map(|file| (format!("{FILES_DIRECTORY}{}", file.location), file)).collect();
        let mut rows = None;
        let mut entries = None;
        let mut archive = tar::Archive::new(compression::decompress_zstd(files::open_regular(archive_path)?.0)?);
        for member in archive.entries()? {
            let member = member?;
            let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
            match (name.as_str(), missing_files.remove(&name)) {
                (_, Some(file)) => unpack_file(member, file, root)?,
                (ROWS_MEMBER, _) => rows = Some(read_document(member, &name, &version.rows)?),
                (ENTRIES_MEMBER, _) => entries = Some(read_document(member, &name, &version.entries)?),
                _ => {
                    return Err(Error::new(ErrorCode::Verification, format!("the manifest lacks the member {name:?}")));
                }
            }
        }
        let (Some(rows), Some(entries), true) = (rows, entries, missing_files.is_empty()) else {
            return Err(Error::new(ErrorCode::Verification, "the archive lacks a member that its manifest names"));
        };
        documents::unpack_rows(&rows, root)?;
        Ok(entries)
    }
}

/// Attributes `error` to the file `path` of the backup, unless the temporary home `root` cannot be written.
fn to_backup_error(error: Error, path: &Path, root: &Path) -> Error {
    if error.code == ErrorCode::Io && error.to_string().contains(&*root.to_string_lossy()) {
        return error;
    }
    let code = match error.code {
        ErrorCode::Io | ErrorCode::UnknownSchema | ErrorCode::Exists => ErrorCode::Unreadable,
        code => code,
    };
    Error::at(code, path, error.cause).hint(CORRUPT_HINT)
}

fn copy_verified(input: impl Read, output: &mut impl Write, name: &str, expected: &Checksum) -> Result<()> {
    let mut input = HashingReader::new(input.take(expected.size.saturating_add(1)));
    let size = io::copy(&mut input, output)?;
    if (Checksum { size, sha256: input.finalize_hex() }) != *expected {
        let cause = format!("{name:?} differs from the size and the SHA-256 in its manifest");
        return Err(Error::new(ErrorCode::Verification, cause));
    }
    Ok(())
}

fn read_document(input: impl Read, name: &str, expected: &Checksum) -> Result<Vec<u8>> {
    let mut document = Vec::new();
    copy_verified(input.take(files::MAX_DOCUMENT_SIZE), &mut document, name, expected)?;
    Ok(document)
}

fn unpack_file(input: impl Read, stored: &StoredFile, root: &Path) -> Result<()> {
    let path = root.join(&stored.location);
    fs_err::create_dir_all(files::get_parent(&path))?;
    let mut output = BufWriter::with_capacity(1 << 17, fs_err::File::create(&path)?);
    copy_verified(input, &mut output, &stored.location, &stored.checksum)?;
    output.flush()?;
    let file: &File = output.get_ref().file();
    if let Some(mtime) = stored.modified.and_then(|time| time.try_into().ok()) {
        file.set_modified(mtime).with_path(&path)?;
    }
    if stored.is_executable {
        files::set_executable(file);
    }
    Ok(())
}
