//! The bytes that a writer has rendered.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use tempfile::TempPath;

use crate::support::files::PositionalReader;
use crate::support::hash;
use crate::support::writeback::BackgroundSync;

const READ_BUFFER_SIZE: usize = 256 << 10;

/// Where rendered bytes are until the transaction uses them.
pub(super) enum Storage {
    Memory(Vec<u8>),
    /// A temporary file, which was compared with the bytes as they were written.
    File {
        path: TempPath,
        background_sync: BackgroundSync,
    },
    /// Such a file without a name, so that it cannot outlive a killed process.
    Unnamed(File),
    /// A preview keeps no large content.
    Discarded,
}

impl From<TempPath> for Storage {
    fn from(path: TempPath) -> Self {
        Self::File { path, background_sync: BackgroundSync::default() }
    }
}

impl Storage {
    pub fn open(&self) -> io::Result<Box<dyn BufRead + '_>> {
        match self {
            Self::Memory(bytes) => Ok(Box::new(&bytes[..])),
            Self::File { path, .. } => {
                Ok(Box::new(BufReader::with_capacity(READ_BUFFER_SIZE, fs_err::File::open(path)?)))
            }
            Self::Unnamed(file) => {
                Ok(Box::new(BufReader::with_capacity(READ_BUFFER_SIZE, PositionalReader { file, offset: 0 })))
            }
            Self::Discarded => Err(io::Error::other("a preview does not keep the content that it renders")),
        }
    }
}

/// The content of a new file, with its hash. Cheap to clone.
#[derive(Clone)]
pub struct FileContent {
    pub(super) storage: Arc<Storage>,
    pub length: u64,
    pub sha256: String,
}

impl From<Vec<u8>> for FileContent {
    fn from(bytes: Vec<u8>) -> Self {
        Self { sha256: hash::hash_bytes(&bytes), length: bytes.len() as u64, storage: Storage::Memory(bytes).into() }
    }
}

impl FileContent {
    pub fn open(&self) -> io::Result<Box<dyn BufRead + '_>> {
        self.wait_for_sync()?;
        self.storage.open()
    }

    /// Reports a failed write of the temporary file. It must be called before that file is used as the target.
    pub fn wait_for_sync(&self) -> io::Result<()> {
        match &*self.storage {
            Storage::File { background_sync, .. } => background_sync.wait(),
            _ => Ok(()),
        }
    }

    /// The temporary file with the content, if no clone needs it, so that it can be renamed instead of copied.
    pub fn get_exclusive_path(&self) -> Option<&Path> {
        match &*self.storage {
            Storage::File { path, .. } if Arc::strong_count(&self.storage) == 1 => Some(path),
            _ => None,
        }
    }
}
