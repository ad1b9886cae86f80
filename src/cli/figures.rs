//! Numbers and bars in tables.

use unicode_width::UnicodeWidthStr;

/// The cell of a value that is not recorded.
pub const UNKNOWN: &str = "-";
const PARTIAL_BLOCKS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

/// A bar of up to `width` columns for a `fraction` from 0 to 1. A positive fraction is always visible.
pub fn format_bar(fraction: f64, width: usize) -> String {
    let eighth_count = (fraction.clamp(0.0, 1.0) * (width * 8) as f64).ceil() as usize;
    "█".repeat(eighth_count / 8) + PARTIAL_BLOCKS[eighth_count % 8]
}

/// Exact below 10,000; otherwise with one decimal and a suffix, such as `12.3k`.
pub fn format_tokens(count: Option<u64>) -> String {
    match count {
        None => UNKNOWN.into(),
        Some(count @ ..10_000) => count.to_string(),
        Some(count @ ..999_950) => format!("{:.1}k", count as f64 / 1e3),
        Some(count @ ..999_950_000) => format!("{:.1}M", count as f64 / 1e6),
        Some(count) => format!("{:.1}B", count as f64 / 1e9),
    }
}

/// Pads the cells of `column` on the left, to the width of the widest cell or of `heading`.
pub fn align_right<const N: usize>(rows: &mut [[String; N]], column: usize, heading: &str) {
    let width = rows.iter().map(|row| row[column].width()).fold(heading.width(), usize::max);
    for row in rows {
        row[column] = format!("{:>width$}", row[column]);
    }
}
