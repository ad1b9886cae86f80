//! Fault injection for the tests. It is compiled out of release builds.
//!
//! `ASB_FAULT` is `fail:N` (step N fails), `fail-from:N` (it and all later ones do) or `kill:N`.

use std::io;

/// Called before each change to the disk.
#[cfg(debug_assertions)]
pub fn inject_fault() -> io::Result<()> {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    static STEP_COUNT: AtomicU64 = AtomicU64::new(0);
    static FAULT: LazyLock<Option<(String, u64)>> = LazyLock::new(|| {
        let fault = std::env::var("ASB_FAULT").ok()?;
        let (kind, fault_step) = fault.split_once(':')?;
        Some((kind.to_owned(), fault_step.parse().ok()?))
    });
    let Some((kind, fault_step)) = &*FAULT else { return Ok(()) };
    let step = STEP_COUNT.fetch_add(1, Ordering::SeqCst) + 1;
    match kind.as_str() {
        "kill" if step >= *fault_step => std::process::exit(137),
        "fail" if step == *fault_step => Err(io::Error::other("injected fault")),
        "fail-from" if step >= *fault_step => Err(io::Error::other("injected fault")),
        _ => Ok(()),
    }
}

#[cfg(not(debug_assertions))]
pub fn inject_fault() -> io::Result<()> {
    Ok(())
}
