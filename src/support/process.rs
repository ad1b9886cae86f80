//! Queries about other processes: liveness, file locks and open files.

use std::path::Path;

/// Whether process `pid` may be running. True if that cannot be determined.
pub fn is_alive(pid: u32) -> bool {
    is_alive_since(pid, None)
}

/// [`is_alive`] for a process that started at `start_ticks`, which on Linux rules out a reused ID.
pub fn is_alive_since(pid: u32, start_ticks: Option<&str>) -> bool {
    if cfg!(target_os = "linux")
        && let Some(status) = ProcessStatus::read(pid)
    {
        return !status.is_zombie && start_ticks.is_none_or(|expected| expected == status.start_ticks);
    }
    has_process(pid)
}

/// Two fields of `/proc/<pid>/stat`.
struct ProcessStatus {
    is_zombie: bool,
    start_ticks: String,
}

impl ProcessStatus {
    fn read(pid: u32) -> Option<Self> {
        const START_TIME_INDEX: usize = 19;
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The command name precedes the fields, and can contain spaces and parentheses.
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        Some(Self { is_zombie: *fields.first()? == "Z", start_ticks: fields.get(START_TIME_INDEX)?.to_string() })
    }
}

/// Whether `namespace`, the number of a Linux PID namespace, differs from ours, so that its PIDs cannot be checked.
pub fn is_other_namespace(namespace: &str) -> bool {
    std::fs::read_link("/proc/self/ns/pid").is_ok_and(|current| current != Path::new(&format!("pid:[{namespace}]")))
}

#[cfg(unix)]
fn has_process(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().and_then(rustix::process::Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

#[cfg(windows)]
#[allow(unsafe_code)]
fn has_process(pid: u32) -> bool {
    use windows_sys::Win32::Foundation::{CloseHandle, ERROR_INVALID_PARAMETER, GetLastError, WAIT_OBJECT_0};
    use windows_sys::Win32::System::Threading::{OpenProcess, PROCESS_SYNCHRONIZE, WaitForSingleObject};
    // SAFETY: the handle is checked before use and closed once.
    unsafe {
        let process = OpenProcess(PROCESS_SYNCHRONIZE, 0, pid);
        if process.is_null() {
            return GetLastError() != ERROR_INVALID_PARAMETER;
        }
        let has_exited = WaitForSingleObject(process, 0) == WAIT_OBJECT_0;
        CloseHandle(process);
        !has_exited
    }
}

/// Whether another process holds a POSIX lock on the byte at `offset`. It takes no lock. Always false on Windows.
///
/// Closing a file releases this process's locks on it, so call this with no connection to the database open.
pub fn is_byte_locked(path: &Path, offset: u64) -> bool {
    cfg_select! {
        unix => {
            use rustix::process::{Flock, FlockType, fcntl_getlk};
            let Ok((file, _)) = super::files::open_regular(path) else { return false };
            let requested_lock = Flock { start: offset, length: 1, ..Flock::from(FlockType::WriteLock) };
            matches!(fcntl_getlk(&file, &requested_lock), Ok(Some(_)))
        }
        _ => {
            let _ = (path, offset);
            false
        }
    }
}

/// Whether any process has `file` open for writing; `file` itself is open for reading. Always false except on Linux.
#[allow(unsafe_code)]
pub fn has_writer(file: &std::fs::File) -> bool {
    #[cfg(target_os = "linux")]
    {
        use std::os::fd::AsRawFd;
        const F_SETSIG: libc::c_int = 10;
        // A read lease is granted only if there is no writer. A lease break raises a signal, and SIGURG is ignored.
        // SAFETY: these commands take integers, on a descriptor that stays open.
        unsafe {
            libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
            if libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0 {
                libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK);
                return false;
            }
        }
        std::io::Error::last_os_error().kind() == std::io::ErrorKind::WouldBlock
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = file;
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_current_process_is_alive_and_an_exited_child_is_not() {
        assert!(is_alive(std::process::id()));
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        let mut child = command.arg("--list").stdout(std::process::Stdio::null()).spawn().unwrap();
        child.wait().unwrap();
        assert!(!is_alive(child.id()));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_reused_pid_is_detected_by_its_start_time() {
        assert!(!is_alive_since(std::process::id(), Some("0")));
    }
}
