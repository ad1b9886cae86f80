//! A file that contains many sessions. It is indexed once, so that reading a session reads only that session's bytes.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexMap;
use jiff::Timestamp;

use super::SessionEntry;
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::support::files;

/// The size and mtime of a file.
type Version = (u64, Option<Timestamp>);
type IndexesByPath<T> = BTreeMap<PathBuf, (Version, Arc<T>)>;

/// The indexes that this process has built. One is valid while the size and mtime of its file are unchanged.
pub struct IndexCache<T>(Mutex<IndexesByPath<T>>);

impl<T> IndexCache<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn lock(&self) -> MutexGuard<'_, IndexesByPath<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens the file and returns it with its index, which `build_index` computes if it is not cached.
    pub fn open(&self, path: &Path, build_index: impl FnOnce(&File) -> Result<T>) -> Result<(File, Arc<T>)> {
        let files::TextFile { file, length, modified } = files::open_text(path)?;
        let version = (length, modified);
        if let Some((cached_version, index)) = self.lock().get(path)
            && *cached_version == version
        {
            return Ok((file, index.clone()));
        }
        let index = Arc::new(build_index(&file).with_path(path)?);
        self.lock().insert(path.to_owned(), (version, index.clone()));
        Ok((file, index))
    }
}

/// The sessions of one file, and the byte range of each.
#[derive(Default)]
pub struct SessionOffsets {
    sessions: IndexMap<String, (SessionEntry, Range<u64>)>,
    duplicate_counts: HashMap<String, usize>,
}

impl SessionOffsets {
    /// A duplicate ID gets a numeric suffix, so that every session can be selected.
    pub fn add(&mut self, mut entry: SessionEntry, span: Range<u64>) {
        let id = entry.id.clone();
        while self.sessions.contains_key(&entry.id) {
            let number = self.duplicate_counts.entry(id.clone()).or_insert(1);
            *number += 1;
            entry.id = format!("{id}-{number}");
        }
        self.sessions.insert(entry.id.clone(), (entry, span));
    }

    pub fn is_empty(&self) -> bool {
        self.sessions.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = SessionEntry> {
        self.sessions.values().map(|(entry, _)| entry.clone())
    }

    pub fn read_session_bytes(&self, id: &str, file: &File) -> Result<Vec<u8>> {
        let Some((_, span)) = self.sessions.get(id) else {
            let cause = format!("session {id} is no longer in the file");
            return Err(Error::new(ErrorCode::NotFound, cause).hint("run `asb list` to see the current sessions"));
        };
        read_span(file, span.clone())
    }
}

pub fn read_span(mut file: &File, span: Range<u64>) -> Result<Vec<u8>> {
    let length = span.end.saturating_sub(span.start);
    if length > files::MAX_DOCUMENT_SIZE {
        let cause = format!("the document of {length} bytes is larger than {} MiB", files::MAX_DOCUMENT_SIZE >> 20);
        return Err(Error::new(ErrorCode::TooLarge, cause));
    }
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(span.start))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}
