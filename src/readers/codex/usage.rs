//! Token usage in a rollout: one `token_usage_record` for each response, or in older releases only running totals.

use std::path::Path;

use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::Deserialize;

use crate::activity::usage::{Origin, ResponseKey, TokenCounts, UsageLog, UsageRecord};
use crate::error::Result;
use crate::support::json::{self, BorrowedStr};
use crate::support::jsonl::{self, LogFile};
use crate::support::marked_lines;
use crate::support::time::Time;

const PROVIDER: Option<&str> = Some("openai");
/// A scan uses a prefix of this list: see [`RolloutScan::get_marker_count`].
const MARKERS: [&str; 5] =
    ["\"token_usage_record\"", "\"compacted\"", "\"total_token_usage\"", "\"turn_context\"", "\"session_meta\""];

#[derive(Default, Deserialize)]
#[serde(default)]
struct UsageLine<'a> {
    timestamp: Time,
    ordinal: Option<u64>,
    #[serde(borrow, rename = "type")]
    kind: BorrowedStr<'a>,
    #[serde(borrow)]
    payload: Payload<'a>,
}

#[derive(Default, Deserialize)]
struct Payload<'a> {
    #[serde(borrow)]
    thread_id: Option<BorrowedStr<'a>>,
    #[serde(borrow)]
    turn_id: Option<BorrowedStr<'a>>,
    #[serde(borrow)]
    response_id: Option<BorrowedStr<'a>>,
    #[serde(borrow)]
    model: Option<BorrowedStr<'a>>,
    usage: Option<Usage>,
    info: Option<Totals>,
    id: Option<String>,
    forked_from_id: Option<String>,
    subagent_history_start_ordinal: Option<u64>,
}

#[derive(Deserialize)]
struct Totals {
    total_token_usage: Option<Usage>,
    last_token_usage: Option<Usage>,
}

#[derive(Clone, Copy, Deserialize)]
struct Usage {
    input_tokens: Option<u64>,
    cached_input_tokens: Option<u64>,
    cache_write_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    reasoning_output_tokens: Option<u64>,
}

impl From<Usage> for TokenCounts {
    fn from(usage: Usage) -> Self {
        let counts = Self {
            input: usage.input_tokens,
            cache_read: usage.cached_input_tokens,
            cache_write: usage.cache_write_input_tokens,
            output: usage.output_tokens,
            reasoning: usage.reasoning_output_tokens,
        };
        counts.exclude_cache_from_input()
    }
}

/// What the records of an older release lack, and the headers and turn contexts supply.
#[derive(Default)]
struct LegacyContext {
    model: Option<String>,
    turn_id: Option<String>,
    /// The first thread of a chain of forks. A fork copies the headers of its ancestors.
    root_thread_id: Option<String>,
    is_fork: bool,
    first_own_ordinal: Option<u64>,
    previous_total: Option<TokenCounts>,
}

#[derive(Default)]
struct RolloutScan<'a> {
    thread_id: &'a str,
    /// `None` in the first scan, which skips the large lines that only an older rollout needs.
    context: Option<LegacyContext>,
    needs_context: bool,
    has_usage_records: bool,
    /// The origin of the last response, which a compaction shares.
    last_origin: Origin,
    compactions: Vec<(Option<Timestamp>, Origin)>,
}

/// Reads one rollout of the thread `thread_id`.
pub fn read_usage(path: &Path, thread_id: &str, log: &mut UsageLog) -> Result<()> {
    log.enable_compactions();
    let file = LogFile::open(path)?;
    let mut scan = RolloutScan { thread_id, ..RolloutScan::default() };
    scan.scan_file(&file, log)?;
    if scan.needs_context {
        scan = RolloutScan { thread_id, context: Some(LegacyContext::default()), ..RolloutScan::default() };
        scan.scan_file(&file, log)?;
    }
    for (time, origin) in scan.compactions {
        log.push_compaction(time, origin);
    }
    Ok(())
}

impl RolloutScan<'_> {
    fn get_marker_count(&self) -> usize {
        match self.context {
            Some(_) => MARKERS.len(),
            None if self.has_usage_records => 2,
            None => 3,
        }
    }

    fn scan_file(&mut self, file: &LogFile, log: &mut UsageLog) -> Result<()> {
        let finders = MARKERS.map(Finder::new);
        file.scan_blocks_until(|block| {
            let marker_count = self.get_marker_count();
            for line in marked_lines::find_marked_lines(block, &finders[..marker_count]) {
                // After the first usage record, the totals in the rest of its block need no parsing.
                let current_finders = &finders[..self.get_marker_count()];
                if current_finders.len() < marker_count
                    && current_finders.iter().all(|finder| finder.find(line).is_none())
                {
                    continue;
                }
                jsonl::parse_line_records(line, |bytes| {
                    json::parse_record(bytes).map(|line| self.apply_line(line, log))
                });
                if self.needs_context {
                    return true;
                }
            }
            false
        })?;
        Ok(())
    }

    fn apply_line(&mut self, line: UsageLine, log: &mut UsageLog) {
        match (&*line.kind, &mut self.context) {
            ("token_usage_record", None) if line.payload.model.is_none() => self.needs_context = true,
            ("token_usage_record", _) => self.push_response(&line, log),
            ("compacted", _) if !log.records.is_empty() => self.compactions.push((line.timestamp.0, self.last_origin)),
            ("event_msg", _) if self.has_usage_records || line.payload.info.is_none() => {}
            ("event_msg", None) => self.needs_context = true,
            ("event_msg", Some(context)) => self.last_origin = context.push_difference(&line, log),
            ("turn_context", Some(context)) => {
                context.model = line.payload.model.map(Into::into);
                context.turn_id = line.payload.turn_id.map(Into::into);
            }
            ("session_meta", Some(context)) => {
                let Payload { id, forked_from_id, subagent_history_start_ordinal, .. } = line.payload;
                context.is_fork |= forked_from_id.is_some() || id.as_deref() != Some(self.thread_id);
                context.root_thread_id = forked_from_id.or(id);
                context.first_own_ordinal = context.first_own_ordinal.or(subagent_history_start_ordinal);
            }
            _ => {}
        }
    }

    fn push_response(&mut self, line: &UsageLine, log: &mut UsageLog) {
        let Payload { thread_id, turn_id, response_id, model, usage: Some(usage), .. } = &line.payload else { return };
        self.has_usage_records = true;
        self.last_origin = Origin::copied_if(thread_id.as_deref().is_some_and(|id| id != self.thread_id));
        let tokens = TokenCounts::from(*usage);
        let key = match response_id.as_deref().filter(|id| !id.is_empty()) {
            Some(id) => ResponseKey::new(id),
            None => ResponseKey::new((turn_id.as_deref(), line.ordinal, tokens)),
        };
        let model = log.intern_model(model.as_deref().or_else(|| self.context.as_ref()?.model.as_deref()), PROVIDER);
        let (origin, time) = (self.last_origin, line.timestamp.0);
        log.push(UsageRecord { key: Some(key), origin, time, model, tokens, ..UsageRecord::default() });
    }
}

impl LegacyContext {
    /// Adds the growth of the running total, and returns its origin. A rate-limit update repeats the previous total.
    fn push_difference(&mut self, line: &UsageLine, log: &mut UsageLog) -> Origin {
        let origin = match line.ordinal.zip(self.first_own_ordinal) {
            Some((ordinal, first_own_ordinal)) => Origin::copied_if(ordinal < first_own_ordinal),
            None if self.is_fork => Origin::Unknown,
            None => Origin::Own,
        };
        let Some(Totals { total_token_usage: Some(total), last_token_usage }) = line.payload.info else {
            return origin;
        };
        let total = TokenCounts::from(total);
        let tokens = match self.previous_total.replace(total) {
            Some(previous) if previous.sum_all() <= total.sum_all() => total.saturating_sub(previous),
            // A fork starts from its parent's total, and a rewind lowers the total.
            _ => last_token_usage.map_or(total, TokenCounts::from),
        };
        let key = Some(ResponseKey::new((&self.root_thread_id, &self.turn_id, total)));
        let model = log.intern_model(self.model.as_deref(), PROVIDER);
        log.push(UsageRecord { key, origin, time: line.timestamp.0, model, tokens, ..UsageRecord::default() });
        origin
    }
}
