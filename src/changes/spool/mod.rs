//! The destination of what a writer renders: memory while that is small, and temporary files after that.

mod stages;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;
use tempfile::NamedTempFile;

use self::stages::{StageOptions, Stages};
use super::FileContent;
use super::content::Storage;
use crate::error::{PathContext, Result};
use crate::support::temp_directory::TempDirectory;
use crate::support::{files, hash, json};

/// The prefix of a temporary file's name, by which recovery finds those of a killed process.
pub const SPOOL_FILE_PREFIX: &str = ".asb-spool-";
/// Content is passed on in chunks of about this size. Smaller content needs no thread and no file.
const CHUNK_SIZE: usize = 1 << 20;
/// The limit for the small files of one session together, such as its images.
const MAX_MEMORY_SIZE: usize = 4 << 20;

/// Transforms a chunk of complete lines, as a compressor does.
pub type ChunkEncoder = fn(&[u8]) -> io::Result<Vec<u8>>;

/// What happens to the content after it is rendered.
#[derive(Debug, Clone, PartialEq)]
pub enum SpoolMode {
    /// Only its hash is used.
    Preview,
    /// It is read once.
    Print,
    /// It becomes files and rows. Temporary files are created in this directory.
    Apply(PathBuf),
}

/// Receives the files and rows of one session.
pub struct Spool {
    mode: SpoolMode,
    memory_size: AtomicUsize,
}

impl Spool {
    pub fn new(mode: SpoolMode) -> Self {
        Self { mode, memory_size: AtomicUsize::new(0) }
    }

    pub fn create_writer(&self) -> ContentWriter<'_> {
        ContentWriter { spool: self, chunk: Vec::new(), encoder: None, is_file: true, stages: None }
    }

    /// A writer of bytes that are only read back, and so need no hash and no sync.
    pub(super) fn create_row_writer(&self) -> ContentWriter<'_> {
        ContentWriter { is_file: false, ..self.create_writer() }
    }

    /// Content that is complete already.
    pub fn store_bytes(&self, bytes: Vec<u8>) -> Result<FileContent> {
        let (sha256, length) = (hash::hash_bytes(&bytes), bytes.len() as u64);
        Ok(FileContent { sha256, length, storage: self.create_storage(bytes)?.into() })
    }

    /// Content that `build` writes to the empty file at its argument.
    pub fn build_file(&self, build: impl FnOnce(&Path) -> Result<()>) -> Result<FileContent> {
        let temp_directory;
        let file = create_named_file(if let SpoolMode::Apply(directory) = &self.mode {
            directory
        } else {
            temp_directory = TempDirectory::create()?;
            temp_directory.path()
        })?;
        let path = file.path();
        build(path).with_path(path)?;
        let (sha256, length) = (hash::hash_file(path)?, fs_err::metadata(path)?.len());
        let storage = match self.mode {
            SpoolMode::Preview => Storage::Discarded,
            SpoolMode::Print => Storage::Unnamed(file.into_file()),
            SpoolMode::Apply(_) => Storage::from(file.into_temp_path()),
        };
        Ok(FileContent { sha256, length, storage: storage.into() })
    }

    fn create_storage(&self, bytes: Vec<u8>) -> Result<Storage> {
        if self.memory_size.fetch_add(bytes.len(), Ordering::Relaxed) < MAX_MEMORY_SIZE {
            return Ok(Storage::Memory(bytes));
        }
        let Some(SpoolFile { file, error_path, storage }) = self.create_file()? else { return Ok(Storage::Discarded) };
        files::write_and_compare(&file, 0, &bytes).with_path(&error_path)?;
        Ok(storage)
    }

    /// `None` for a preview.
    fn create_file(&self) -> Result<Option<SpoolFile>> {
        Ok(match &self.mode {
            SpoolMode::Preview => None,
            SpoolMode::Print => {
                let error_path = std::env::temp_dir();
                let file = tempfile::tempfile().with_path(&error_path)?;
                Some(SpoolFile { storage: Storage::Unnamed(file.try_clone()?), file, error_path })
            }
            SpoolMode::Apply(directory) => {
                let (file, path) = create_named_file(directory)?.into_parts();
                Some(SpoolFile { file, error_path: path.to_path_buf(), storage: Storage::from(path) })
            }
        })
    }
}

/// An empty temporary file, and the storage that it becomes once it is written.
struct SpoolFile {
    file: File,
    error_path: PathBuf,
    storage: Storage,
}

fn create_named_file(directory: &Path) -> Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(SPOOL_FILE_PREFIX, directory).with_path(directory)
}

/// The content of one file, while it is rendered. Other threads hash and write each full chunk.
pub struct ContentWriter<'a> {
    spool: &'a Spool,
    chunk: Vec<u8>,
    encoder: Option<ChunkEncoder>,
    is_file: bool,
    stages: Option<Stages>,
}

impl ContentWriter<'_> {
    /// With an encoder, only [`Self::push`] may be used, so that each chunk ends with a line.
    pub fn with_encoder(self, encoder: Option<ChunkEncoder>) -> Self {
        Self { encoder, ..self }
    }

    /// Appends one JSONL record.
    pub fn push(&mut self, record: &impl Serialize) -> Result<()> {
        let chunk = self.get_chunk()?;
        json::render_record(chunk, record)?;
        chunk.push(b'\n');
        Ok(())
    }

    /// Appends a JSON document, in chunks.
    pub fn push_document(&mut self, document: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut *self, document).map_err(io::Error::from)?;
        Ok(self.write_all(b"\n")?)
    }

    /// The buffer to append to.
    pub(super) fn get_chunk(&mut self) -> Result<&mut Vec<u8>> {
        if self.chunk.len() >= CHUNK_SIZE {
            self.send_chunk()?;
        }
        Ok(&mut self.chunk)
    }

    #[cold]
    fn send_chunk(&mut self) -> Result<()> {
        let stages = match self.stages.take() {
            Some(stages) => stages,
            None => Stages::start(StageOptions {
                encoder: self.encoder,
                is_hashed: self.is_file,
                is_synced: self.is_file && matches!(self.spool.mode, SpoolMode::Apply(_)),
                file: self.spool.create_file()?,
            }),
        };
        self.stages = Some(stages.send(&mut self.chunk)?);
        Ok(())
    }

    pub fn finish(mut self) -> Result<FileContent> {
        if let Some(stages) = self.stages {
            return stages.send(&mut self.chunk)?.finish();
        }
        let mut bytes = match self.encoder {
            Some(encode) => encode(&self.chunk)?,
            None => self.chunk,
        };
        bytes.shrink_to_fit();
        if self.is_file {
            return self.spool.store_bytes(bytes);
        }
        let length = bytes.len() as u64;
        Ok(FileContent { sha256: String::new(), length, storage: self.spool.create_storage(bytes)?.into() })
    }
}

impl Write for ContentWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.get_chunk().map_err(io::Error::other)?.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn render_lines(spool: &Spool, line_count: usize) -> (FileContent, Vec<u8>) {
        let mut writer = spool.create_writer();
        let mut expected = Vec::new();
        for index in 0..line_count {
            let text = index.to_string().repeat(CHUNK_SIZE / 3);
            writer.push(&text).unwrap();
            expected.extend(format!("\"{text}\"\n").bytes());
        }
        (writer.finish().unwrap(), expected)
    }

    #[test]
    fn content_of_any_size_keeps_its_order_and_leaves_no_file() {
        let directory = tempfile::tempdir().unwrap();
        for line_count in [0, 1, 3, 4, 20] {
            let (content, expected) = render_lines(&Spool::new(SpoolMode::Apply(directory.path().into())), line_count);
            let mut actual = Vec::new();
            content.open().unwrap().read_to_end(&mut actual).unwrap();
            assert!(actual == expected);
            assert_eq!((content.length, &content.sha256), (expected.len() as u64, &hash::hash_bytes(&expected)));
            assert_eq!(content.get_exclusive_path().is_some(), line_count > 3);
        }
        assert_eq!(files::list_directory(directory.path()).unwrap(), [] as [PathBuf; 0]);
    }

    #[test]
    fn printed_content_is_in_a_file_without_a_name() {
        let spool = Spool::new(SpoolMode::Print);
        let built_content = spool.build_file(|path| Ok(std::fs::write(path, "built")?)).unwrap();
        for (content, expected) in [render_lines(&spool, 10), (built_content, b"built".into())] {
            assert!(matches!(*content.storage, Storage::Unnamed(_)));
            assert!(io::read_to_string(content.open().unwrap()).unwrap().as_bytes() == expected);
        }
    }

    #[test]
    fn a_preview_keeps_only_the_hash_of_large_content() {
        let (content, expected) = render_lines(&Spool::new(SpoolMode::Preview), 10);
        assert_eq!(content.sha256, hash::hash_bytes(expected));
        assert!(content.open().is_err());
    }

    #[test]
    fn an_error_of_a_stage_reaches_the_writer() {
        let spool = Spool::new(SpoolMode::Print);
        let mut writer = spool.create_writer().with_encoder(Some(|_| Err(io::Error::other("no space"))));
        let result = (0..20).try_for_each(|_| writer.push(&"x".repeat(CHUNK_SIZE)));
        assert_eq!(result.unwrap_err().cause, "no space");
    }
}
