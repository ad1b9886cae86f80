//! Scans a JSONL log for the lines that contain a marker. No other line is split or parsed.

use std::path::Path;

use memchr::memmem::Finder;

use super::jsonl::{self, LogFile};
use crate::error::Result;

/// The lines of `block` that contain any of `finders`, in order.
pub fn find_marked_lines<'a>(block: &'a [u8], finders: &[Finder]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let mut ranges = Vec::new();
    for finder in finders {
        let mut end = 0;
        while let Some(offset) = finder.find(&block[end..]).map(|offset| end + offset) {
            let start = memchr::memrchr(b'\n', &block[..offset]).map_or(0, |newline| newline + 1);
            end = memchr::memchr(b'\n', &block[offset..]).map_or(block.len(), |length| offset + length);
            ranges.push((start, end));
        }
    }
    ranges.sort_unstable();
    ranges.dedup();
    ranges.into_iter().map(|(start, end)| &block[start..end])
}

/// Calls `on_record` for each record on the lines that contain any of `markers`. The complete records of a corrupt line
/// are recovered. `on_record` must have no effect if it fails, since it is then called again with repaired bytes.
pub fn for_each_record(
    path: &Path,
    markers: &[&str],
    mut on_record: impl FnMut(&[u8]) -> serde_json::Result<()>,
) -> Result<()> {
    let finders: Vec<Finder> = markers.iter().map(Finder::new).collect();
    LogFile::open(path)?.scan_blocks_until(|block| {
        for line in find_marked_lines(block, &finders) {
            jsonl::parse_line_records(line, &mut on_record);
        }
        false
    })?;
    Ok(())
}
