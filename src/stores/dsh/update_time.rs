//! The time of a DSH session's last message, from the end of its log.

use std::io::Read;

use jiff::Timestamp;
use memchr::memmem;

use crate::error::Result;
use crate::readers::dsh::parse_message_time;
use crate::support::compression;
use crate::support::jsonl::{self, LogFile};

const EVENT_MARKER: &str = "\"time\"";
const FRAME_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const TAIL_SIZES: [u64; 3] = [16 << 10, 512 << 10, 16 << 20];
const MAX_FRAME_COUNT: usize = 256;
const MAX_DECOMPRESSED_SIZE: u64 = 32 << 20;

/// The time of the last message in `log`, or its mtime if no message is near the end.
pub fn find_update_time(log: &LogFile) -> Result<Option<Timestamp>> {
    let time = if compression::has_zstd_extension(log.path) {
        search_frames_backward(log)?
    } else {
        log.search_backward(EVENT_MARKER, parse_message_time)?
    };
    Ok(time.or(log.modified()))
}

fn search_frames_backward(log: &LogFile) -> Result<Option<Timestamp>> {
    for size in TAIL_SIZES {
        let tail = log.read_tail(size)?;
        let time = search_tail(&tail);
        if time.is_some() || (tail.len() as u64) < size {
            return Ok(time);
        }
    }
    Ok(None)
}

/// Each append is an independent frame of complete lines, so decompression can start at any magic number.
fn search_tail(tail: &[u8]) -> Option<Timestamp> {
    let mut remaining_size = MAX_DECOMPRESSED_SIZE;
    for start in memmem::rfind_iter(tail, &FRAME_MAGIC).take(MAX_FRAME_COUNT) {
        // A truncated frame, or the magic number inside compressed data, is skipped.
        let Ok(frame_size) = zstd::zstd_safe::find_frame_compressed_size(&tail[start..]) else { continue };
        let mut lines = Vec::new();
        let decoder = compression::decompress_zstd(tail.get(start..start + frame_size)?).ok()?;
        if decoder.take(remaining_size).read_to_end(&mut lines).is_ok()
            && let Some(time) = jsonl::find_last_in(&lines, EVENT_MARKER, parse_message_time)
        {
            return Some(time);
        }
        remaining_size -= lines.len() as u64;
    }
    None
}
