//! Private temporary directories for copies of sessions. Those of a killed process are deleted by a later one.
//!
//! The directories of a process share a root, which has a file that the process keeps locked.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, Once, PoisonError, Weak};

use tempfile::TempDir;

use super::files;
use crate::error::{Error, ErrorCode, Result};

const ROOT_PREFIX: &str = "asb-temp-";
const LOCK_FILE: &str = "asb.lock";

/// It is deleted on drop.
#[derive(Debug)]
pub struct TempDirectory {
    directory: TempDir,
    _root: Arc<Root>,
}

#[derive(Debug)]
struct Root {
    /// It is closed first, because Windows cannot delete the directory of an open file.
    _lock: File,
    directory: TempDir,
}

impl TempDirectory {
    pub fn create() -> Result<Self> {
        static CLEAN_UP: Once = Once::new();
        CLEAN_UP.call_once(remove_stale_directories);
        let result = get_root().and_then(|root| Ok(Self { directory: TempDir::new_in(&root.directory)?, _root: root }));
        result.map_err(|error| {
            let variable = if cfg!(windows) { "TMP" } else { "TMPDIR" };
            let cause = format!("cannot create a temporary directory: {}", error.kind());
            Error::at(ErrorCode::Io, std::env::temp_dir(), cause)
                .hint(format!("set {variable} to a writable directory"))
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

fn get_root() -> io::Result<Arc<Root>> {
    static CURRENT_ROOT: Mutex<Weak<Root>> = Mutex::new(Weak::new());
    let mut current_root = CURRENT_ROOT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(root) = current_root.upgrade() {
        return Ok(root);
    }
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let directory = builder.prefix(ROOT_PREFIX).tempdir()?;
    // The file gets its name only once it is locked. Without file locks it gets none, so the root is never stale.
    let initial_path = directory.path().join("new");
    let lock = File::create_new(&initial_path)?;
    if lock.try_lock().is_ok() {
        fs::rename(initial_path, directory.path().join(LOCK_FILE))?;
    }
    let root = Arc::new(Root { _lock: lock, directory });
    *current_root = Arc::downgrade(&root);
    Ok(root)
}

/// Deletes the directories of processes that no longer run. After a failure, the next call tries again.
pub fn remove_stale_directories() {
    for path in files::list_directory(&std::env::temp_dir()).unwrap_or_default() {
        let is_stale = files::get_name(&path).starts_with(ROOT_PREFIX)
            && !path.is_symlink()
            && files::open_regular(&path.join(LOCK_FILE)).is_ok_and(|(lock, _)| lock.try_lock_shared().is_ok());
        if is_stale {
            let _ = fs::remove_dir_all(path);
        }
    }
}
