//! Token usage in the columns of a database row.

use jiff::Timestamp;
use rusqlite::Row;

use crate::activity::usage::TokenCounts;
use crate::support::time;

/// `None` for NULL and for a value that is not a count.
pub fn get_count(row: &Row, column: usize) -> Option<u64> {
    row.get::<_, i64>(column).ok()?.try_into().ok()
}

/// The first five columns: input, cache read, cache write, output and reasoning.
pub fn get_token_counts(row: &Row) -> TokenCounts {
    let [input, cache_read, cache_write, output, reasoning] = std::array::from_fn(|column| get_count(row, column));
    TokenCounts { input, cache_read, cache_write, output, reasoning }
}

/// A time in Unix seconds or milliseconds.
pub fn get_time(row: &Row, column: usize) -> Option<Timestamp> {
    time::from_number(row.get(column).ok()?)
}
