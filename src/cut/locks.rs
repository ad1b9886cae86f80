//! File locks: the lock of the transaction, and those of the clients.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use super::disk::owner_only_options;
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::support::sqlite;

/// The default limit of macOS, 256 file descriptors, is too low for the locks of a batch.
pub fn raise_open_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        const MAX_OPEN_FILES: u64 = 8192;
        let limit = getrlimit(Resource::Nofile);
        let requested_limit = limit.maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES);
        // If this fails, opening a lock file reports the limit later.
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit { current: limit.current.map(|current| current.max(requested_limit)), ..limit },
        );
    }
}

pub fn open_lock(path: &Path) -> Result<File> {
    owner_only_options().create(true).truncate(false).open(path).with_path(path)
}

/// Whether `lock` succeeded within `timeout`.
pub fn try_lock(path: &Path, timeout: Duration, lock: impl Fn() -> Result<(), TryLockError>) -> Result<bool> {
    let deadline = Instant::now() + timeout;
    loop {
        match lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(error)) => return Err(error).with_path(path),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(false),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// Acquires a client's lock with `lock_function`, within [`sqlite::LOCK_TIMEOUT`].
pub fn acquire_lock(path: &Path, lock_function: fn(&File) -> Result<(), TryLockError>) -> Result<File> {
    let file = open_lock(path)?;
    if !try_lock(path, sqlite::LOCK_TIMEOUT, || lock_function(&file))? {
        let cause = format!("another process still holds this lock after {:?}", sqlite::LOCK_TIMEOUT);
        return Err(Error::at(ErrorCode::Locked, path, cause));
    }
    Ok(file)
}

/// Acquires an exclusive lock without a timeout. Calls `on_wait` before it blocks.
pub fn acquire_lock_blocking(path: &Path, on_wait: impl FnOnce()) -> Result<File> {
    let file = open_lock(path)?;
    if !try_lock(path, Duration::ZERO, || file.try_lock())? {
        on_wait();
        file.lock().with_path(path)?;
    }
    Ok(file)
}
