//! The interactive prompts, which restore the terminal when they are interrupted.

use std::io::{self, Write};

use agent_session_bridge::resume::Candidate;
use dialoguer::console::Term;
use dialoguer::theme::ColorfulTheme;
use dialoguer::{Confirm, FuzzySelect};

use super::console::Console;
use super::format::{abbreviate_ids, format_age};
use super::list::UNTITLED;
use super::table::{pad_to_width, truncate_to_width};

const MAX_VISIBLE_ROWS: usize = 15;
const DEFAULT_ROW_WIDTH: usize = 80;
const MAX_ROW_WIDTH: usize = 120;
/// The width of the cursor, the age, a short ID and the separators.
const FIXED_COLUMNS_WIDTH: usize = 32;
/// The minimum width of the title and the directory together.
const MIN_FLEXIBLE_WIDTH: usize = 24;
const MAX_ID_WIDTH: usize = 60;
const SIGINT_EXIT_CODE: i32 = 130;

/// Runs `prompt`. Ctrl-C ends the process.
fn run_prompt<T>(console: &mut Console, prompt: impl FnOnce(&ColorfulTheme) -> dialoguer::Result<T>) -> io::Result<T> {
    console.flush()?;
    dialoguer::console::set_colors_enabled_stderr(console.has_color);
    dialoguer::console::set_colors_enabled(console.has_color);
    let handle_interrupt = create_interrupt_handler();
    // Without a handler, Ctrl-C would leave the cursor hidden. Only the first registration succeeds, and without one
    // Ctrl-C still ends the process.
    let _ = ctrlc::set_handler(handle_interrupt.clone());
    let result = prompt(&ColorfulTheme::default()).map_err(io::Error::from);
    if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {
        handle_interrupt();
    }
    result
}

/// Returns a function that restores the current terminal state and exits.
fn create_interrupt_handler() -> impl Fn() + Clone + Send + 'static {
    #[cfg(unix)]
    let attributes = rustix::termios::tcgetattr(io::stdin()).ok();
    move || {
        #[cfg(unix)]
        if let Some(attributes) = &attributes {
            let _ = rustix::termios::tcsetattr(io::stdin(), rustix::termios::OptionalActions::Now, attributes);
        }
        let _ = Term::stderr().show_cursor().and_then(|()| Term::stderr().write_line(""));
        std::process::exit(SIGINT_EXIT_CODE)
    }
}

/// False if the user declines or presses Escape.
pub fn confirm_action(console: &mut Console, question: &str) -> io::Result<bool> {
    let answer =
        run_prompt(console, |theme| Confirm::with_theme(theme).with_prompt(question).default(true).interact_opt())?;
    Ok(answer == Some(true))
}

/// `None` if the user presses Escape. The selected row is not echoed, because it would wrap.
pub fn prompt_for_index(console: &mut Console, prompt: &str, items: Vec<String>) -> io::Result<Option<usize>> {
    run_prompt(console, |theme| {
        let select = FuzzySelect::with_theme(theme).with_prompt(prompt).items(items);
        select.default(0).max_length(MAX_VISIBLE_ROWS).report(false).interact_opt()
    })
}

/// `None` if the user presses Escape.
pub fn prompt_for_session<'a>(console: &mut Console, candidates: &'a [Candidate]) -> io::Result<Option<&'a Candidate>> {
    let rows = format_session_rows(candidates, console);
    Ok(prompt_for_index(console, "Session", rows)?.map(|index| &candidates[index]))
}

/// `FuzzySelect` identifies a row by its text, so each row ends with the session ID.
fn format_session_rows(candidates: &[Candidate], console: &Console) -> Vec<String> {
    let agent_width = candidates.iter().map(|candidate| candidate.session.agent.name.len()).max().unwrap_or(0);
    let row_width = console.get_terminal_width().unwrap_or(DEFAULT_ROW_WIDTH).min(MAX_ROW_WIDTH);
    let flexible_width = row_width.saturating_sub(agent_width + FIXED_COLUMNS_WIDTH).max(MIN_FLEXIBLE_WIDTH);
    let directory_width = flexible_width / 4;
    let short_ids = abbreviate_ids(candidates.iter().map(|candidate| candidate.session.id.as_str()));
    let mut rows = Vec::new();
    for (Candidate { session, successor, .. }, short_id) in candidates.iter().zip(short_ids) {
        let age = format_age(session.updated);
        let marker = if successor.is_some() { "(superseded) " } else { "" };
        let title = format!("{marker}{}", session.title.as_deref().unwrap_or(UNTITLED));
        let title = pad_to_width(&title, flexible_width - directory_width);
        let cwd = session.cwd.as_deref().unwrap_or_default();
        let directory_name = cwd.rsplit(['/', '\\']).find(|name| !name.is_empty()).unwrap_or_default();
        let directory = pad_to_width(directory_name, directory_width);
        let id = truncate_to_width(&short_id, MAX_ID_WIDTH);
        rows.push(format!("{:agent_width$}  {age:>8}  {title}  {directory}  {id}", session.agent.name));
    }
    rows
}
