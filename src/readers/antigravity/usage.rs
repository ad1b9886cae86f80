//! Token usage, which is in the metadata of each step that a model generated.

use rusqlite::Connection;

use super::database::{CHECKPOINT, PLANNER_RESPONSE};
use crate::activity::usage::{ResponseKey, TokenCounts, UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::support::protobuf::Message as Proto;
use crate::support::sqlite;

const CREATED_AT_FIELD: u64 = 1;
const USAGE_FIELD: u64 = 9;
const EXECUTION_ID_FIELD: u64 = 12;
const MODEL_INFO_FIELD: u64 = 24;
const MODEL_NAME_FIELD: u64 = 8;

pub fn read_usage(connection: &Connection, log: &mut UsageLog) -> Result<()> {
    // The step of a tool call repeats the usage of the response that made the call.
    let sql = "SELECT metadata, step_type = ?1 FROM steps WHERE step_type IN (?1, ?2) ORDER BY idx";
    sqlite::for_each_row(connection, sql, [PLANNER_RESPONSE, CHECKPOINT], |row| {
        let metadata = Proto::parse(sqlite::get_bytes(row, 0)).unwrap_or_default();
        let usage = metadata.get_message(USAGE_FIELD).unwrap_or_default();
        // Protobuf omits a count of 0.
        let [input, output, cache_write, cache_read, reasoning] =
            [2, 3, 4, 5, 9].map(|field| Some(usage.get_number(field)));
        let tokens = TokenCounts { input, cache_read, cache_write, output, reasoning };
        let kind = if row.get(1)? { UsageKind::Response } else { UsageKind::Aggregate };
        let key = Some(ResponseKey::new((
            [CREATED_AT_FIELD, EXECUTION_ID_FIELD].map(|field| metadata.get_bytes(field)),
            tokens,
        )));
        let model_info = metadata.get_message(MODEL_INFO_FIELD).unwrap_or_default();
        let model = log.intern_model(Some(&model_info.get_text(MODEL_NAME_FIELD)), None);
        log.push(UsageRecord {
            kind,
            key,
            time: metadata.get_time(CREATED_AT_FIELD),
            model,
            tokens,
            ..UsageRecord::default()
        });
        Ok(())
    })
}
