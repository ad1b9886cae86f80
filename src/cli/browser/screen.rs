//! The alternate screen in raw mode, which is restored on every exit: a return, an error, a panic or a signal.

use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event};
use ratatui::crossterm::execute;

/// A shell reports a process that a signal ended with this code plus the signal's number.
const SIGNAL_EXIT_CODE_BASE: u8 = 128;
pub const INTERRUPT_EXIT_CODE: u8 = SIGNAL_EXIT_CODE_BASE + 2;

pub struct Screen {
    /// Its own `drop` panics if the terminal is gone.
    pub terminal: ManuallyDrop<DefaultTerminal>,
    /// The number of the last signal that was received, or 0.
    signal: Arc<AtomicUsize>,
    /// Once it is set, the signals have their default action again.
    is_closed: Arc<AtomicBool>,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let signal = Arc::default();
        let is_closed = Arc::default();
        #[cfg(unix)]
        for number in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
            signal_hook::flag::register_conditional_default(number, Arc::clone(&is_closed))?;
            signal_hook::flag::register_usize(number, Arc::clone(&signal), number.unsigned_abs() as usize)?;
        }
        // This also installs a panic hook that restores the terminal.
        let screen = Self { terminal: ManuallyDrop::new(ratatui::try_init()?), signal, is_closed };
        // Otherwise a pasted line break would resume a session. An old Windows console does not support it.
        let _ = execute!(io::stdout(), EnableBracketedPaste);
        Ok(screen)
    }

    /// The next key or resize, unless `timeout` passes first.
    pub fn read_event(&self, timeout: Duration) -> io::Result<Option<Event>> {
        // Only a controlling terminal sends SIGHUP when it is closed.
        if !io::stdin().is_terminal() {
            return Err(io::Error::new(io::ErrorKind::BrokenPipe, "the terminal was closed"));
        }
        event::poll(timeout)?.then(event::read).transpose()
    }

    pub fn get_signal_exit_code(&self) -> Option<u8> {
        let number = u8::try_from(self.signal.load(Ordering::Relaxed)).ok().filter(|&number| number > 0)?;
        SIGNAL_EXIT_CODE_BASE.checked_add(number)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // These fail only if the terminal is gone.
        let _ = execute!(io::stdout(), DisableBracketedPaste);
        let _ = self.terminal.show_cursor();
        let _ = ratatui::try_restore();
        self.is_closed.store(true, Ordering::Relaxed);
    }
}
