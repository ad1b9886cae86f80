//! A three-stage pipeline that fetches, parses and applies batches of records concurrently.

use crate::error::Result;

/// A smaller task costs more to schedule than to run.
const MIN_TASK_SIZE: usize = 16 << 10;

/// The minimum number of records in a parallel task, for a batch of `record_count` records and `byte_count` bytes.
pub fn choose_task_length(record_count: usize, byte_count: usize) -> usize {
    record_count / (byte_count / MIN_TASK_SIZE).max(1)
}

/// While one batch is parsed, the previous one is applied, and the calling thread fetches the next.
/// `fetch` refills a batch, and returns false at the end of the input. The two batch buffers alternate.
pub fn run_pipeline<B: Send, P: Send>(
    [mut current, mut next]: [B; 2],
    mut fetch: impl FnMut(&mut B) -> Result<bool>,
    mut parse: impl FnMut(&mut B) -> P + Send,
    mut apply: impl FnMut(P) -> Result<()> + Send,
) -> Result<()> {
    let mut parsed = None;
    let mut has_more = fetch(&mut current)?;
    while has_more {
        let previous = parsed.take();
        let mut apply_result = Ok(());
        let fetch_result = rayon::in_place_scope(|scope| {
            scope.spawn(|_| parsed = Some(parse(&mut current)));
            if let Some(previous) = previous {
                scope.spawn(|_| apply_result = apply(previous));
            }
            fetch(&mut next)
        });
        apply_result?;
        has_more = fetch_result?;
        std::mem::swap(&mut current, &mut next);
    }
    parsed.map_or(Ok(()), apply)
}
