//! `asb` without a command: a full-screen browser of every session.
//!
//! The main thread only reads keys and draws. Listing, searching and reading run in [`worker`]'s threads.

mod actions;
mod preview;
mod screen;
mod state;
mod update;
mod view;
mod worker;

use std::process::ExitCode;
use std::time::Duration;

use agent_session_bridge::Env;

use self::screen::Screen;
use self::state::{BrowserState, Exit};
use self::worker::Workers;
use super::console::{CliError, CliResult, Console, DIM};

/// The time to wait for a key before results and signals are checked, while a worker is busy and while none is.
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(8);
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// With a timeout of zero, crossterm does not check for input.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub fn run_browser(env: &Env, console: &mut Console) -> CliResult {
    let mut workers = Workers::start(env)?;
    let mut state = BrowserState::new(env, console.has_color);
    // The screen is restored before anything is printed.
    let exit =
        Screen::open().map_err(CliError::from).and_then(|screen| run_event_loop(screen, &mut state, &mut workers));
    for message in workers.finish_actions() {
        state.apply_message(message);
    }
    for notice in &state.notices {
        console.print_diagnostic(DIM, "note", notice);
    }
    match exit? {
        Exit::Quit(code) => Ok(ExitCode::from(code)),
        Exit::Fail(error) => Err(error.into()),
        Exit::Continue(candidates, agent) => actions::continue_sessions(env, &candidates, agent, console),
    }
}

fn run_event_loop(mut screen: Screen, state: &mut BrowserState, workers: &mut Workers) -> Result<Exit, CliError> {
    let mut needs_redraw = true;
    loop {
        for message in workers.receive_messages() {
            state.apply_message(message);
            needs_redraw = true;
        }
        if let Some(exit) = state.exit.take().or(screen.get_signal_exit_code().map(Exit::Quit)) {
            return Ok(exit);
        }
        if std::mem::take(&mut needs_redraw) {
            screen.terminal.draw(|frame| view::draw_browser(frame, state))?;
        }
        for request in state.take_requests() {
            workers.send_request(request);
        }
        let mut timeout = if state.is_busy() { BUSY_POLL_INTERVAL } else { IDLE_POLL_INTERVAL };
        // All keys that are waiting are handled before the next frame. Those after an exit are for the next program.
        while state.exit.is_none()
            && let Some(event) = screen.read_event(timeout)?
        {
            state.handle_event(event);
            needs_redraw = true;
            timeout = MIN_POLL_INTERVAL;
        }
    }
}
