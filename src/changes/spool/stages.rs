//! The threads that hash, write and sync the chunks of large content while later ones are rendered.

use std::fs::File;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread::{self, JoinHandle};

use sha2::{Digest, Sha256};

use super::{ChunkEncoder, SpoolFile};
use crate::changes::FileContent;
use crate::changes::content::Storage;
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::support::threads::resume_panic;
use crate::support::writeback::{BackgroundSync, Writeback};
use crate::support::{files, hash};

/// The number of chunks that can wait for a stage.
const QUEUE_LENGTH: usize = 2;

pub(super) struct StageOptions {
    pub encoder: Option<ChunkEncoder>,
    pub is_hashed: bool,
    pub is_synced: bool,
    /// `None` discards the content.
    pub file: Option<SpoolFile>,
}

pub struct Stages {
    full_chunks: SyncSender<Vec<u8>>,
    used_chunks: Receiver<Vec<u8>>,
    thread: JoinHandle<Result<FileContent>>,
}

impl Stages {
    pub(super) fn start(options: StageOptions) -> Self {
        let (full_chunks, input) = mpsc::sync_channel(QUEUE_LENGTH);
        let (output, used_chunks) = mpsc::channel();
        Self { full_chunks, used_chunks, thread: thread::spawn(move || run_stages(options, input, output)) }
    }

    /// Replaces `chunk` with an empty buffer.
    pub fn send(self, chunk: &mut Vec<u8>) -> Result<Self> {
        let mut next_chunk = self.used_chunks.try_recv().unwrap_or_else(|_| Vec::with_capacity(chunk.capacity()));
        next_chunk.clear();
        if self.full_chunks.send(std::mem::replace(chunk, next_chunk)).is_ok() {
            return Ok(self);
        }
        self.finish()?;
        Err(Error::new(ErrorCode::Io, "the thread that writes the target ended early"))
    }

    pub fn finish(self) -> Result<FileContent> {
        drop(self.full_chunks);
        resume_panic(self.thread.join())
    }
}

/// Encodes and hashes on this thread, and writes on another.
fn run_stages(options: StageOptions, input: Receiver<Vec<u8>>, output: Sender<Vec<u8>>) -> Result<FileContent> {
    let StageOptions { encoder, is_hashed, is_synced, file } = options;
    let (hashed_chunks, write_queue) = mpsc::sync_channel(QUEUE_LENGTH);
    let write_thread = thread::spawn(move || {
        let Some(SpoolFile { file, error_path, mut storage }) = file else {
            write_queue.iter().for_each(|chunk| drop(output.send(chunk)));
            return Ok(Storage::Discarded);
        };
        let last_sync = write_chunks(&file, is_synced, write_queue, output).with_path(&error_path)?;
        if let Storage::File { background_sync, .. } = &mut storage {
            *background_sync = last_sync;
        }
        Ok::<_, Error>(storage)
    });
    let mut hasher = Sha256::new();
    let mut length = 0;
    for mut chunk in input {
        if let Some(encode) = encoder {
            let encoded = encode(&chunk)?;
            chunk.clear();
            chunk.extend_from_slice(&encoded);
        }
        if is_hashed {
            hasher.update(&chunk);
        }
        length += chunk.len() as u64;
        if hashed_chunks.send(chunk).is_err() {
            break;
        }
    }
    drop(hashed_chunks);
    let storage = resume_panic(write_thread.join())?.into();
    Ok(FileContent { storage, length, sha256: hash::finalize_hex(hasher) })
}

fn write_chunks(
    file: &File,
    is_synced: bool,
    chunks: Receiver<Vec<u8>>,
    output: Sender<Vec<u8>>,
) -> io::Result<BackgroundSync> {
    let mut writeback = Writeback::new(file.try_clone()?);
    let mut offset = 0;
    for chunk in chunks {
        files::write_and_compare(file, offset, &chunk)?;
        offset += chunk.len() as u64;
        if is_synced {
            writeback.add_bytes(chunk.len())?;
        }
        drop(output.send(chunk));
    }
    Ok(writeback.close())
}
