//! Sessions that are one JSON document. An invalid item is counted and does not affect the others.

use rayon::prelude::*;
use serde_json::value::RawValue;

use super::DialogueBuilder;
use crate::error::Result;
use crate::support::json;

/// Parses the items of an array in parallel. An item that fails to parse is `None`.
pub fn parse_items<T: Send>(
    items: &[&RawValue],
    parse: impl Fn(&[u8]) -> serde_json::Result<T> + Sync,
) -> Vec<Option<T>> {
    items.par_iter().with_min_len(32).map(|item| json::parse_with(item.get().as_bytes(), &parse).ok()).collect()
}

impl DialogueBuilder {
    /// [`Self::read_json_file`] for bytes that are already in memory, and records that borrow from them.
    pub fn parse_document<T: Send>(
        &mut self,
        bytes: &[u8],
        parse: impl Fn(&[u8]) -> serde_json::Result<T> + Sync,
    ) -> Result<T> {
        Ok(rayon::join(|| self.update_hash(bytes), || json::parse_with(bytes, &parse)).1?)
    }

    /// Counts the results of [`parse_items`], and returns the items that were parsed.
    pub fn count_items<T>(&mut self, items: Vec<Option<T>>) -> impl Iterator<Item = T> + use<T> {
        self.stats.record_count += items.len() as u64;
        for item in &items {
            if item.is_none() {
                self.stats.count_unknown_text("shape");
            }
        }
        items.into_iter().flatten()
    }
}
