//! The prefix of a standalone file, from which its format is detected.

use std::cell::OnceCell;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use crate::error::{PathContext, Result};
use crate::support::sqlite::{self, Schema};
use crate::support::{files, jsonl};

const MAX_PREFIX_SIZE: u64 = 256 << 10;
const MAX_RECORD_COUNT: usize = 40;

/// How well a file matches a format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FormatMatch {
    None,
    /// It has the format's structure, which a dialect may share.
    Partial,
    /// It has something that only this format has.
    Exact,
}

impl FormatMatch {
    pub fn partial_if(is_match: bool) -> Self {
        if is_match { Self::Partial } else { Self::None }
    }

    pub fn exact_if(is_match: bool) -> Self {
        if is_match { Self::Exact } else { Self::None }
    }
}

pub(crate) struct FilePrefix<'a> {
    pub path: &'a Path,
    /// The first bytes, decompressed and without a BOM.
    pub bytes: Vec<u8>,
    records: OnceCell<Vec<Value>>,
}

impl<'a> FilePrefix<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let mut bytes = Vec::new();
        match files::open_stream(path)?.take(MAX_PREFIX_SIZE).read_to_end(&mut bytes) {
            Err(error) if error.kind() != std::io::ErrorKind::UnexpectedEof => Err(error).with_path(path),
            _ => Ok(Self { path, bytes: files::strip_bom(&bytes).to_vec(), records: OnceCell::new() }),
        }
    }

    /// The first records, if the file is JSONL. A file that is named as one JSON document must have several.
    pub fn records(&self) -> &[Value] {
        self.records.get_or_init(|| {
            let mut records = Vec::new();
            if self.bytes.iter().find(|byte| **byte > b' ') == Some(&b'{')
                && (!files::get_name(self.path).ends_with(".json") || self.has_second_record())
            {
                // After a read error, detection uses the records that precede it.
                let _ = jsonl::find_first(self.path, MAX_RECORD_COUNT, |line| {
                    records.push(serde_json::from_slice(line)?);
                    Ok(None::<()>)
                });
            }
            records
        })
    }

    fn has_second_record(&self) -> bool {
        let mut lines = self.bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        lines.next().is_some_and(|line| line.ends_with(b"}")) && lines.next().is_some_and(|line| line.starts_with(b"{"))
    }

    pub fn is_database(&self) -> bool {
        self.bytes.starts_with(sqlite::MAGIC)
    }

    /// Whether the file is an SQLite database in which `table` has `column`.
    pub fn has_column(&self, table: &str, column: &str) -> bool {
        self.is_database()
            && sqlite::read_snapshot(self.path, |connection| Schema::read(connection, &[table]))
                .is_ok_and(|schema| schema.has_column(table, column))
    }

    /// Whether the prefix has `text` as a JSON key or string. Quotes inside a string are escaped, so dialogue never
    /// matches.
    pub fn has_token(&self, text: &str) -> bool {
        memchr::memmem::find(&self.bytes, format!("\"{text}\"").as_bytes()).is_some()
    }
}
