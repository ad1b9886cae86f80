//! The progress bar of a command that processes sessions.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::console::Console;

const PROGRESS_TICK_INTERVAL: Duration = Duration::from_millis(100);

/// The bar is hidden if the output is JSON.
pub fn start_progress_bar(console: &Console, session_count: usize) -> ProgressBar {
    if console.is_json {
        return ProgressBar::hidden();
    }
    let template = if session_count > 1 { "{spinner} {bar:30} {pos}/{len} sessions" } else { "{spinner} working" };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let progress_bar = ProgressBar::new(session_count as u64).with_style(style);
    progress_bar.enable_steady_tick(PROGRESS_TICK_INTERVAL);
    progress_bar
}
