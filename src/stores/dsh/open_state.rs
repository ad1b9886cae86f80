//! On Windows, DSH marks an open session with a named semaphore instead of a lock file.

use std::path::Path;

use crate::support::{files, hash, project_paths};

fn get_semaphore_name(lock_path: &Path) -> String {
    let normalized_path = project_paths::to_non_verbatim(&lock_path.to_string_lossy()).to_lowercase();
    format!(r"Local\dsh-session-lock-{}", hash::hash_bytes(normalized_path))
}

/// Whether the session with `lock_path` is open. The client can use the given or the canonical form of the path.
pub fn is_semaphore_held(lock_path: &Path) -> bool {
    if is_named_semaphore_held(&get_semaphore_name(lock_path)) {
        return true;
    }
    let Ok(directory) = files::canonicalize_simplified(files::get_parent(lock_path)) else { return false };
    is_named_semaphore_held(&get_semaphore_name(&directory.join(files::get_name(lock_path))))
}

#[cfg(windows)]
#[allow(unsafe_code)]
fn is_named_semaphore_held(name: &str) -> bool {
    use windows_sys::Win32::Foundation::{CloseHandle, ERROR_FILE_NOT_FOUND, GetLastError, WAIT_OBJECT_0};
    use windows_sys::Win32::System::Threading::{
        OpenSemaphoreW, ReleaseSemaphore, SEMAPHORE_MODIFY_STATE, SYNCHRONIZATION_SYNCHRONIZE, WaitForSingleObject,
    };
    let wide_name: Vec<u16> = name.encode_utf16().chain([0]).collect();
    // SAFETY: the name ends in NUL and outlives the call; the handle is checked before use and closed once.
    unsafe {
        let semaphore = OpenSemaphoreW(SYNCHRONIZATION_SYNCHRONIZE | SEMAPHORE_MODIFY_STATE, 0, wide_name.as_ptr());
        if semaphore.is_null() {
            return GetLastError() != ERROR_FILE_NOT_FOUND;
        }
        let is_free = WaitForSingleObject(semaphore, 0) == WAIT_OBJECT_0;
        if is_free {
            ReleaseSemaphore(semaphore, 1, std::ptr::null_mut());
        }
        CloseHandle(semaphore);
        !is_free
    }
}

#[cfg(not(windows))]
fn is_named_semaphore_held(_: &str) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_hashes_the_lowercase_non_verbatim_path() {
        let expected = format!(r"Local\dsh-session-lock-{}", hash::hash_bytes(r"c:\dsh\session.lock"));
        assert_eq!(get_semaphore_name(Path::new(r"\\?\C:\DSH\session.lock")), expected);
    }

    #[test]
    #[cfg(windows)]
    #[allow(unsafe_code)]
    fn an_acquired_semaphore_is_detected_and_the_check_does_not_acquire_it() {
        use windows_sys::Win32::System::Threading::{CreateSemaphoreW, ReleaseSemaphore};
        let directory = tempfile::tempdir().unwrap();
        let lock_path = directory.path().join("session.lock");
        assert!(!is_semaphore_held(&lock_path));
        let wide_name: Vec<u16> = get_semaphore_name(&lock_path).encode_utf16().chain([0]).collect();
        // SAFETY: the name ends in NUL, and the handle stays open until the process ends.
        let semaphore = unsafe { CreateSemaphoreW(std::ptr::null(), 0, 1, wide_name.as_ptr()) };
        assert!(is_semaphore_held(&lock_path));
        // SAFETY: as above.
        unsafe { ReleaseSemaphore(semaphore, 1, std::ptr::null_mut()) };
        assert!(!is_semaphore_held(&lock_path) && !is_semaphore_held(&lock_path));
    }
}
