//! The `asb` command.

mod cli;

/// Messages are allocated on one thread and freed on another, which is slow with the system allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // With this thread in the pool, a small job wakes no other thread. On failure, rayon uses its default pool.
    let _ = rayon::ThreadPoolBuilder::new().use_current_thread().build_global();
    disable_sqlite_memory_statistics();
    cli::main()
}

/// SQLite updates these statistics under a global mutex, on which threads with separate connections would contend.
#[allow(unsafe_code)]
fn disable_sqlite_memory_statistics() {
    // SAFETY: this option takes one integer, and no thread has used SQLite yet.
    unsafe { rusqlite::ffi::sqlite3_config(rusqlite::ffi::SQLITE_CONFIG_MEMSTATUS, 0) };
}
