//! Runs a command in a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use rustix::pty;
use rustix::termios::{self, LocalModes, Winsize};

use super::Sandbox;

const ROW_COUNT: u16 = 60;
const COLUMN_COUNT: u16 = 160;
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Terminal {
    child: Child,
    master: File,
    output: Receiver<Vec<u8>>,
    pub parser: vt100::Parser,
    pub raw_output: Vec<u8>,
}

fn set_window_size(terminal: &File, column_count: u16, row_count: u16) {
    termios::tcsetwinsize(terminal, Winsize { ws_row: row_count, ws_col: column_count, ws_xpixel: 0, ws_ypixel: 0 })
        .unwrap();
}

/// Returns the child and the master side of its terminal.
pub fn spawn_in_terminal(mut command: Command, column_count: u16, row_count: u16) -> (Child, File) {
    let master = File::from(pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY).unwrap());
    rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
    pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
    let slave_path = pty::ptsname(&master, Vec::new()).unwrap();
    let slave = File::options().read(true).write(true).open(slave_path.to_str().unwrap()).unwrap();
    set_window_size(&slave, column_count, row_count);
    // Otherwise `/dev/tty` is the terminal of the test run. SAFETY: `setsid` is async-signal-safe.
    #[expect(unsafe_code)]
    unsafe {
        command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
    }
    command.env("TERM", "xterm").stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
    (command.spawn().unwrap(), master)
}

/// A failed test must not leave its child running.
impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}

impl Terminal {
    pub fn start(sandbox: &Sandbox, args: &[&str]) -> Self {
        Self::start_command(sandbox.build_command(args))
    }

    pub fn start_command(command: Command) -> Self {
        Self::start_with_size(command, COLUMN_COUNT, ROW_COUNT)
    }

    pub fn start_with_size(command: Command, column_count: u16, row_count: u16) -> Self {
        let (child, master) = spawn_in_terminal(command, column_count, row_count);
        let (sender, output) = mpsc::channel();
        let mut reader = master.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                let _ = sender.send(buffer[..count].to_vec());
            }
        });
        Self {
            child,
            master,
            output,
            parser: vt100::Parser::new(row_count.try_into().unwrap(), column_count.try_into().unwrap(), 0),
            raw_output: Vec::new(),
        }
    }

    /// The child has no controlling terminal, so it is sent the signal explicitly.
    pub fn resize(&mut self, column_count: u16, row_count: u16) {
        self.parser.screen_mut().set_size(row_count.try_into().unwrap(), column_count.try_into().unwrap());
        set_window_size(&self.master, column_count, row_count);
        self.send_signal(Signal::WINCH);
    }

    pub fn send_signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Processes the next chunk of output. Returns false once the child has closed the terminal.
    fn receive_output(&mut self) -> bool {
        match self.output.recv_timeout(OUTPUT_TIMEOUT) {
            Ok(bytes) => {
                self.parser.process(&bytes);
                self.raw_output.extend(bytes);
                true
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => false,
            Err(_) => panic!("no output within {OUTPUT_TIMEOUT:?}; the screen is:\n{}", self.get_screen_text()),
        }
    }

    pub fn get_screen_text(&self) -> String {
        self.parser.screen().contents()
    }

    pub fn is_canonical_mode(&self) -> bool {
        termios::tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ICANON | LocalModes::ECHO)
    }

    /// Waits until the text of the screen satisfies `predicate`, and returns that text.
    pub fn wait_until(&mut self, predicate: impl Fn(&str) -> bool) -> String {
        while !predicate(&self.get_screen_text()) {
            assert!(self.receive_output(), "the child exited before the expected output:\n{}", self.get_screen_text());
        }
        self.get_screen_text()
    }

    /// Waits until the screen shows `text` and the terminal is in raw mode, then sends `keys`.
    pub fn wait_and_send(&mut self, text: &str, keys: &str) {
        self.wait_until(|screen| screen.contains(text));
        while self.is_canonical_mode() && self.child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Sends `keys` repeatedly, until the screen satisfies `predicate` or the child exits.
    /// For a program that discards keys while it is busy.
    pub fn send_until(&mut self, keys: &str, predicate: impl Fn(&str) -> bool) {
        const RETRY_INTERVAL: Duration = Duration::from_secs(2);
        let deadline = Instant::now() + OUTPUT_TIMEOUT;
        let mut next_send_time = Instant::now();
        while !predicate(&self.get_screen_text()) {
            assert!(Instant::now() < deadline, "{keys:?} had no effect; the screen is:\n{}", self.get_screen_text());
            if Instant::now() >= next_send_time {
                // The write fails if the child has exited.
                let _ = self.master.write_all(keys.as_bytes());
                next_send_time = Instant::now() + RETRY_INTERVAL;
            }
            match self.output.recv_timeout(RETRY_INTERVAL) {
                Ok(bytes) => {
                    self.parser.process(&bytes);
                    self.raw_output.extend(bytes);
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                Err(mpsc::RecvTimeoutError::Timeout) => {}
            }
        }
    }

    /// Returns the exit code.
    pub fn wait_for_exit(&mut self) -> i32 {
        while self.receive_output() {}
        self.child.wait().unwrap().code().unwrap()
    }
}
