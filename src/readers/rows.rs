//! Sessions that are many rows of a database, each with one JSON record.

use std::ops::Range;

use rayon::prelude::*;
use rusqlite::{Row, Rows};
use sha2::{Digest, Sha256};

use super::DialogueBuilder;
use crate::error::Result;
use crate::support::{json, pipeline, sqlite};

const BATCH_SIZE: usize = 1 << 20;

/// The concatenated IDs and records of some rows, and for each row the byte range of its record and its metadata.
struct RowBatch<M> {
    bytes: Vec<u8>,
    rows: Vec<(Range<usize>, M)>,
}

impl<M: Send> RowBatch<M> {
    fn new() -> Self {
        Self { bytes: Vec::new(), rows: Vec::new() }
    }

    /// Fetches rows until the batch has [`BATCH_SIZE`] bytes. Returns false if there were none.
    fn fill(&mut self, rows: &mut Rows, mut read_metadata: impl FnMut(&Row) -> Result<M>) -> Result<bool> {
        self.bytes.clear();
        while self.bytes.len() < BATCH_SIZE
            && let Some(row) = rows.next()?
        {
            self.bytes.extend_from_slice(sqlite::get_bytes(row, 0));
            let start = self.bytes.len();
            self.bytes.extend_from_slice(sqlite::get_bytes(row, 1));
            self.rows.push((start..self.bytes.len(), read_metadata(row)?));
        }
        Ok(!self.rows.is_empty())
    }

    /// Drains the rows. Their bytes are hashed in parallel with the parsing.
    fn hash_and_parse<T: Send>(
        &mut self,
        hasher: Option<&mut Sha256>,
        parse: &(impl Fn(&[u8]) -> serde_json::Result<T> + Sync),
    ) -> Vec<(M, serde_json::Result<T>)> {
        let Self { bytes, rows } = self;
        let ((), parsed) = rayon::join(
            || {
                if let Some(hasher) = hasher {
                    hasher.update(&*bytes);
                }
            },
            || {
                let task_length = pipeline::choose_task_length(rows.len(), bytes.len());
                let rows = rows.par_drain(..).with_min_len(task_length);
                rows.map(|(range, metadata)| (metadata, json::parse_with(&bytes[range], parse))).collect()
            },
        );
        parsed
    }
}

impl DialogueBuilder {
    /// [`Self::parse_record`] for each of `rows`, whose first two columns are an ID and a record. Records are parsed in
    /// parallel while further rows are fetched. `on_record` receives them in order, each with the result of
    /// `read_metadata` for its row.
    pub fn read_rows<M: Send, T: Send>(
        &mut self,
        mut rows: Rows,
        mut read_metadata: impl FnMut(&Row) -> Result<M>,
        parse: impl Fn(&[u8]) -> serde_json::Result<T> + Sync,
        mut on_record: impl FnMut(&mut Self, M, Option<T>) + Send,
    ) -> Result<()> {
        if self.is_hash_only {
            while let Some(row) = rows.next()? {
                self.update_hash(sqlite::get_bytes(row, 0));
                self.update_hash(sqlite::get_bytes(row, 1));
                on_record(self, read_metadata(row)?, None);
            }
            return Ok(());
        }
        self.with_hasher(|builder, mut hasher| {
            let batches = [RowBatch::new(), RowBatch::new()];
            let fetch = |batch: &mut RowBatch<M>| batch.fill(&mut rows, &mut read_metadata);
            let decode = |batch: &mut RowBatch<M>| batch.hash_and_parse(hasher.as_deref_mut(), &parse);
            pipeline::run_pipeline(batches, fetch, decode, |parsed| {
                for (metadata, record) in parsed {
                    let record = builder.count_record(record);
                    on_record(builder, metadata, record);
                }
                Ok(())
            })
        })
    }
}
