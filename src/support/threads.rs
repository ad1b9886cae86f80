//! Running work on other threads.

use std::io;

/// The value of a joined thread. If it panicked, the panic continues on this thread.
pub fn resume_panic<T>(result: std::thread::Result<T>) -> T {
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Runs the sequential `work` on this thread, and `background`, with all its parallel iterators, on the other cores.
pub fn run_with_reserved_core<T>(background: impl FnOnce() + Send, work: impl FnOnce() -> T) -> io::Result<T> {
    let thread_count = rayon::current_num_threads().saturating_sub(1).max(1);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().map_err(io::Error::other)?;
    Ok(pool.in_place_scope(|scope| {
        scope.spawn(|_| background());
        work()
    }))
}
