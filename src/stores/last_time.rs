//! The time of the last record in a JSON document, from the end of its file alone.

use std::path::Path;

use jiff::Timestamp;
use memchr::{memchr, memmem, memrchr};

use crate::support::jsonl::LogFile;
use crate::support::time;

const TAIL_SIZES: [u64; 2] = [16 << 10, 256 << 10];

/// The last timestamp under `key`. `is_message` gets the bytes between the braces nearest to each occurrence.
pub fn find_last_time(path: &Path, key: &str, is_message: fn(&[u8]) -> bool) -> Option<Timestamp> {
    let log = LogFile::open(path).ok()?;
    // Quotes inside a string are escaped, so dialogue never matches.
    let token = format!("\"{key}\"");
    for size in TAIL_SIZES {
        let tail = log.read_tail(size).ok()?;
        let mut end = tail.len();
        while let Some(offset) = memmem::rfind(&tail[..end], token.as_bytes()) {
            let start = memrchr(b'{', &tail[..offset]).unwrap_or(0);
            let fields_end = memchr(b'}', &tail[offset..end]).map_or(end, |length| offset + length);
            if let Some(time) = parse_value(&tail[offset + token.len()..])
                && is_message(&tail[start..fields_end])
            {
                return Some(time);
            }
            end = start;
        }
        if (tail.len() as u64) < size {
            break;
        }
    }
    None
}

/// A value that the end of the file truncates is ignored.
fn parse_value(after_key: &[u8]) -> Option<Timestamp> {
    let value = after_key.trim_ascii_start().strip_prefix(b":")?;
    let length = memchr::memchr2(b',', b'}', value)?;
    time::parse_timestamp(str::from_utf8(&value[..length]).ok()?.trim())
}
