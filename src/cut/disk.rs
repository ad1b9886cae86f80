//! The primitive file system changes. Each adds the paths that must be synced for durability to a [`PendingSyncs`].

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::fault;
use crate::changes::FileContent;
use crate::error::{Error, ErrorCode, PathContext, Result, ignore_not_found};
use crate::support::threads::resume_panic;
use crate::support::{files, sqlite};

/// Above this number of paths, one `syncfs` is faster than an `fsync` for each.
const SYNCFS_THRESHOLD: usize = 48;

/// The files and directories whose changes are not durable yet.
#[derive(Debug, Default)]
pub struct PendingSyncs {
    files: BTreeSet<PathBuf>,
    directories: BTreeSet<PathBuf>,
}

impl PendingSyncs {
    pub fn add_file(&mut self, path: &Path) {
        self.files.insert(path.to_owned());
    }

    /// Records that the directory entry `path` was created or removed.
    pub fn add_directory_entry(&mut self, path: &Path) {
        self.directories.insert(files::get_parent(path).to_owned());
    }

    pub fn merge(&mut self, other: Self) {
        self.files.extend(other.files);
        self.directories.extend(other.directories);
    }

    /// Syncs the content of the files. The directories remain pending.
    pub fn flush_files(&mut self) -> Result<()> {
        Self { files: std::mem::take(&mut self.files), directories: BTreeSet::new() }.flush()
    }

    pub fn flush(&mut self) -> Result<()> {
        let Self { files, directories } = std::mem::take(self);
        if files.len() + directories.len() > SYNCFS_THRESHOLD {
            let paths =
                files.iter().map(|path| files::get_parent(path)).chain(directories.iter().map(PathBuf::as_path));
            if sync_file_systems(paths.collect())? {
                return Ok(());
            }
        }
        for path in &files {
            sync_path(path)?;
        }
        // Windows cannot open a directory, and its file system journals directory entries.
        if cfg!(unix) {
            for path in &directories {
                sync_path(path)?;
            }
        }
        Ok(())
    }
}

/// Runs `work` while `sync`, which only waits for the disk, runs on a separate thread. Returns both results.
pub fn run_during_sync<T>(sync: impl FnOnce() -> Result<()> + Send, work: impl FnOnce() -> T) -> (Result<()>, T) {
    std::thread::scope(|scope| {
        let sync_thread = scope.spawn(sync);
        let output = work();
        (resume_panic(sync_thread.join()), output)
    })
}

/// A path that has been removed since its change needs no sync.
fn sync_path(path: &Path) -> Result<()> {
    let result =
        apply_change("sync", path, || OpenOptions::new().read(true).write(cfg!(windows)).open(path)?.sync_all());
    ignore_not_found(result)?;
    Ok(())
}

/// Syncs each file system that contains one of `directories`. Returns whether the operating system supports that.
#[cfg(target_os = "linux")]
fn sync_file_systems(directories: BTreeSet<&Path>) -> Result<bool> {
    use std::os::unix::fs::MetadataExt;
    let mut devices = BTreeSet::new();
    for directory in directories {
        let Some(metadata) = ignore_not_found(directory.metadata()).with_path(directory)? else { continue };
        if devices.insert(metadata.dev()) {
            apply_change("sync the file system", directory, || Ok(rustix::fs::syncfs(File::open(directory)?)?))?;
        }
    }
    Ok(true)
}

#[cfg(not(target_os = "linux"))]
fn sync_file_systems(_: BTreeSet<&Path>) -> Result<bool> {
    Ok(false)
}

/// Runs one change. On Windows it is retried while a virus scanner or an indexer has the file open. That needs the raw
/// OS error, which `fs_err` discards, so this module uses `std::fs`.
fn retry_change<T>(mut change: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;
    fault::inject_fault()?;
    let deadline = Instant::now() + sqlite::LOCK_TIMEOUT;
    loop {
        let result = change();
        let code = result.as_ref().err().and_then(io::Error::raw_os_error);
        let is_retryable = cfg!(windows) && matches!(code, Some(ACCESS_DENIED | SHARING_VIOLATION));
        if !is_retryable || Instant::now() >= deadline {
            return result;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Runs `change` on `path`. An error names the `action`.
fn apply_change<T>(action: impl Display, path: &Path, change: impl FnMut() -> io::Result<T>) -> Result<T> {
    retry_change(change).map_err(|error| new_io_error(action, path, error))
}

fn new_io_error(action: impl Display, path: &Path, error: io::Error) -> Error {
    let error = Error::from(error).with_default_path(path);
    Error { cause: format!("cannot {action}: {}", error.cause), ..error }
}

/// Options that open a file for reading and writing, and create it with mode 0600.
pub fn owner_only_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true);
    options
}

/// A sibling of `path` that no client lists. It is deterministic, so that recovery can recompute it.
pub fn get_temp_path(path: &Path, tag: &str) -> PathBuf {
    path.with_file_name(format!(".asb-{tag}.tmp"))
}

pub fn create_directories(directory: &Path, syncs: &mut PendingSyncs) -> Result<()> {
    #[allow(unused_mut)]
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    for directory in files::find_missing_directories(directory) {
        syncs.add_directory_entry(&directory);
        let result = apply_change("create the directory", &directory, || builder.create(&directory));
        // Another thread or process may have created it.
        if result.is_err() && !directory.is_dir() {
            return result;
        }
    }
    Ok(())
}

pub fn create_new(path: &Path, syncs: &mut PendingSyncs) -> Result<File> {
    syncs.add_file(path);
    syncs.add_directory_entry(path);
    apply_change("create the file", path, || owner_only_options().create_new(true).open(path))
}

pub fn write_new(path: &Path, bytes: &[u8], syncs: &mut PendingSyncs) -> Result<File> {
    let mut file = create_new(path, syncs)?;
    write_all(&mut file, path, bytes)?;
    Ok(file)
}

fn write_all(file: &mut File, path: &Path, mut input: impl BufRead) -> Result<()> {
    loop {
        let bytes = input.fill_buf()?;
        let length = bytes.len();
        if length == 0 {
            return Ok(());
        }
        apply_change("write the file", path, || file.write_all(bytes))?;
        input.consume(length);
    }
}

/// Creates a file with `content`. Returns whether it was written anew: a temporary file with that content is renamed
/// if possible.
pub fn write_content(path: &Path, content: &FileContent, syncs: &mut PendingSyncs) -> Result<bool> {
    content.wait_for_sync().map_err(|error| new_io_error("sync", path, error))?;
    // The old directory needs no sync, because recovery deletes a temporary file that reappears there.
    if let Some(temp_path) = content.get_exclusive_path()
        && try_rename(temp_path, path, &mut PendingSyncs::default())?
    {
        syncs.add_file(path);
        syncs.add_directory_entry(path);
        return Ok(false);
    }
    write_all(&mut create_new(path, syncs)?, path, content.open()?)?;
    Ok(true)
}

/// Creates a file with the content of `input`.
pub fn write_from(path: &Path, input: &mut impl Read, syncs: &mut PendingSyncs) -> Result<File> {
    let mut file = create_new(path, syncs)?;
    apply_change("write the file", path, || io::copy(input, &mut file))?;
    Ok(file)
}

/// Appends complete lines. An unterminated last line gets a newline first, so that it does not corrupt the next one.
pub fn append_lines(path: &Path, lines: &[u8], syncs: &mut PendingSyncs) -> Result<()> {
    syncs.add_file(path);
    if !path.exists() {
        syncs.add_directory_entry(path);
    }
    apply_change("append to the file", path, || {
        let mut file = owner_only_options().append(true).create(true).open(path)?;
        let mut last_byte = *b"\n";
        if file.metadata()?.len() > 0 {
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last_byte)?;
        }
        let separator: &[u8] = if last_byte == *b"\n" { b"" } else { b"\n" };
        file.write_all(&[separator, lines].concat())
    })
}

pub fn append_content(path: &Path, content: &FileContent, syncs: &mut PendingSyncs) -> Result<()> {
    syncs.add_file(path);
    let mut file = apply_change("open the file", path, || owner_only_options().append(true).open(path))?;
    write_all(&mut file, path, content.open()?)
}

pub fn truncate_file(path: &Path, size: u64, syncs: &mut PendingSyncs) -> Result<()> {
    syncs.add_file(path);
    apply_change(format_args!("truncate the file to {size} bytes"), path, || {
        owner_only_options().open(path)?.set_len(size)
    })
}

pub fn overwrite_at(path: &Path, offset: usize, bytes: &[u8], syncs: &mut PendingSyncs) -> Result<()> {
    syncs.add_file(path);
    apply_change(format_args!("write at offset {offset}"), path, || {
        let mut file = owner_only_options().open(path)?;
        file.seek(SeekFrom::Start(offset as u64))?;
        file.write_all(bytes)
    })
}

/// Sets a file's mtime to the current time.
pub fn reset_mtime(path: &Path, syncs: &mut PendingSyncs) -> Result<()> {
    syncs.add_file(path);
    apply_change("set the mtime", path, || owner_only_options().open(path)?.set_modified(std::time::SystemTime::now()))
}

/// Renames without overwriting. Returns false, with no change, if `from` and `to` are on different file systems.
pub fn try_rename(from: &Path, to: &Path, syncs: &mut PendingSyncs) -> Result<bool> {
    syncs.add_directory_entry(from);
    syncs.add_directory_entry(to);
    match retry_change(|| rename_without_replacing(from, to)) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => Ok(false),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(new_io_error(format_args!("rename {} to this path", from.display()), to, error))
        }
        Err(error) => Err(new_io_error(format_args!("rename it to {}", to.display()), from, error)),
    }
}

/// [`try_rename`] within one directory.
pub fn rename_file(from: &Path, to: &Path, syncs: &mut PendingSyncs) -> Result<()> {
    if !try_rename(from, to, syncs)? {
        return Err(Error::at(ErrorCode::Io, from, "cannot rename the file: it is a mount point"));
    }
    Ok(())
}

/// Does not use hard links, which FAT and many network file systems lack.
fn rename_without_replacing(from: &Path, to: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        use rustix::io::Errno;
        match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {}
            result => return Ok(result?),
        }
    }
    if to.symlink_metadata().is_ok() { Err(io::ErrorKind::AlreadyExists.into()) } else { fs::rename(from, to) }
}

pub fn rename_over(from: &Path, to: &Path, syncs: &mut PendingSyncs) -> Result<()> {
    syncs.add_directory_entry(to);
    apply_change(format_args!("replace it with {}", from.display()), to, || fs::rename(from, to))
}

/// Copies a file with its mode and mtime, or a symbolic link as a link. A socket or a FIFO becomes an empty file.
pub fn copy_file(from: &Path, to: &Path, syncs: &mut PendingSyncs) -> Result<()> {
    let metadata = from.symlink_metadata().with_path(from)?;
    if metadata.is_symlink() {
        #[cfg(unix)]
        use std::os::unix::fs::symlink;
        #[cfg(windows)]
        use std::os::windows::fs::symlink_file as symlink;
        syncs.add_directory_entry(to);
        return apply_change(format_args!("copy the link {}", from.display()), to, || {
            symlink(fs::read_link(from)?, to)
        });
    }
    let mut copy = create_new(to, syncs)?;
    apply_change(format_args!("copy from {}", from.display()), to, || {
        if metadata.is_file() {
            io::copy(&mut File::open(from)?, &mut copy)?;
        }
        copy.set_modified(metadata.modified()?)
    })?;
    if cfg!(unix) {
        // This fails on a file system without modes. The copy was created with mode 0600, so it remains private.
        let _ = copy.set_permissions(metadata.permissions());
    }
    Ok(())
}

/// Removes a file. A missing file is not an error.
pub fn remove_file(path: &Path, syncs: &mut PendingSyncs) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        syncs.add_directory_entry(path);
        ignore_not_found(apply_change("remove the file", path, || fs::remove_file(path)))?;
    }
    Ok(())
}

/// Removes `directory` only if it is empty, so that a file that a client has created in it is not lost.
pub fn remove_if_empty(directory: &Path, syncs: &mut PendingSyncs) -> Result<()> {
    if fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_none()) {
        syncs.add_directory_entry(directory);
        if let Err(error) = retry_change(|| fs::remove_dir(directory))
            && error.kind() != io::ErrorKind::DirectoryNotEmpty
        {
            return Err(new_io_error("remove the directory", directory, error));
        }
    }
    Ok(())
}

/// Removes `directory` recursively. Only for directories in `$ASB_HOME`.
pub fn remove_tree(directory: &Path) -> Result<()> {
    if directory.exists() {
        apply_change("remove the directory tree", directory, || fs::remove_dir_all(directory))?;
    }
    Ok(())
}
