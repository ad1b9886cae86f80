//! Syncing a large file while it is written, so that its final sync has little left to wait for.

use std::fs::File;
use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use super::threads::resume_panic;

const SYNC_INTERVAL: usize = 4 << 20;

pub struct Writeback {
    file: File,
    unsynced_size: usize,
    /// Started by the first request.
    worker: Option<(SyncSender<()>, JoinHandle<io::Result<()>>)>,
}

impl Writeback {
    pub fn new(file: File) -> Self {
        Self { file, unsynced_size: 0, worker: None }
    }

    /// Records that `byte_count` more bytes were written. It does not wait for the disk.
    pub fn add_bytes(&mut self, byte_count: usize) -> io::Result<()> {
        self.unsynced_size += byte_count;
        if self.unsynced_size < SYNC_INTERVAL {
            return Ok(());
        }
        let (requests, _) = match &mut self.worker {
            Some(worker) => worker,
            empty => {
                let file = self.file.try_clone()?;
                let (requests, queue) = mpsc::sync_channel(1);
                empty.insert((requests, thread::spawn(move || queue.iter().try_for_each(|()| file.sync_data()))))
            }
        };
        if requests.try_send(()).is_ok() {
            self.unsynced_size = 0;
        }
        Ok(())
    }

    /// Requests a sync of the remaining bytes of a large file, and does not wait for it.
    pub fn close(self) -> BackgroundSync {
        let Some((requests, thread)) = self.worker else { return BackgroundSync::default() };
        if self.unsynced_size > 0 {
            // A full queue has a request already, and a closed one means that the thread has an error to report.
            let _ = requests.try_send(());
        }
        BackgroundSync(Mutex::new(Some(thread)))
    }
}

/// The syncs of a [`Writeback`] that may still be running.
#[derive(Default)]
#[must_use = "the kernel reports a failed write to only one sync"]
pub struct BackgroundSync(Mutex<Option<JoinHandle<io::Result<()>>>>);

impl BackgroundSync {
    /// Only the first call returns the error.
    pub fn wait(&self) -> io::Result<()> {
        let thread = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        thread.map_or(Ok(()), |thread| resume_panic(thread.join()))
    }
}
