//! Sums the token usage and the cost that clients have recorded.

mod prices;
mod selection;
mod totals;

use std::ops::Range;

use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;

pub use self::prices::PriceList;
use self::selection::SelectedSession;
use self::totals::Aggregator;
pub use crate::activity::usage::TokenCounts;
use crate::activity::usage::UsageLog;
use crate::catalog::Selector;
use crate::env::Env;
use crate::error::Result;
use crate::stores::{ListError, Session};

/// The number of sessions whose records are in memory at once.
const SESSIONS_PER_BATCH: usize = 256;

/// What one row of a report sums.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Grouping {
    /// A day in the local time zone.
    #[default]
    Day,
    /// A month in the local time zone.
    Month,
    /// An agent.
    Agent,
    /// A working directory.
    Project,
    /// A model.
    Model,
    /// A session.
    Session,
}

/// The options of [`run`].
#[derive(Debug, Default)]
pub struct Options {
    /// What one row sums.
    pub grouping: Grouping,
    /// Only this many of the newest sessions, with their sub-agents.
    pub session_limit: Option<usize>,
    /// For the models that it has, it replaces the cost that the client recorded.
    pub prices: Option<PriceList>,
}

/// The sums of a row or of a report.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct UsageTotals {
    /// The token counts.
    #[serde(flatten)]
    pub tokens: TokenCounts,
    /// The sum of the costs that are known.
    pub cost_usd: Option<f64>,
    /// Whether there are tokens whose cost is unknown.
    pub has_unpriced_tokens: bool,
}

/// What the records of a row have in common.
#[derive(Debug, Clone)]
pub enum Group {
    /// A day, a month, an agent, a directory or a model; `None` if it is not recorded.
    Named(Option<String>),
    /// A session. The figures besides the totals exclude its sub-agents.
    Session {
        /// The session.
        session: Box<Session>,
        /// The largest input of one request.
        peak_context_tokens: Option<u64>,
        /// The number of times that the client replaced the history with a summary.
        compaction_count: Option<u64>,
    },
}

/// One row of a report.
#[derive(Debug, Clone)]
pub struct UsageRow {
    /// What it sums.
    pub group: Group,
    /// The sums.
    pub totals: UsageTotals,
}

/// The result of [`run`].
#[derive(Debug)]
pub struct UsageReport {
    /// Days and months in ascending order; other groups by their tokens, largest first.
    pub rows: Vec<UsageRow>,
    /// The sum of the rows.
    pub totals: UsageTotals,
    /// The number of sessions that were selected.
    pub session_count: usize,
    /// The models for which [`Options::prices`] lacks a unique price.
    pub unpriced_models: Vec<String>,
    /// The sessions and stores that could not be read.
    pub errors: Vec<ListError>,
}

/// Sums the usage of the sessions that `selector` matches and of their sub-agents. Its `since` and `until` apply to
/// each response. Its `subagents` gives each sub-agent a row of its own.
pub fn run(env: &Env, selector: &Selector, options: &Options) -> Result<UsageReport> {
    let period: Range<Timestamp> = selector.since.unwrap_or(Timestamp::MIN)..selector.until.unwrap_or(Timestamp::MAX);
    let mut selection = selection::select_sessions(env, selector, options)?;
    let mut errors = std::mem::take(&mut selection.errors);
    let mut aggregator = Aggregator::new(&selection, options, period, selector.subagents);
    for batch in selection.get_read_order(selector.since).chunks(SESSIONS_PER_BATCH) {
        let results: Vec<_> =
            batch.par_iter().with_max_len(4).map(|&index| read_log(&selection.sessions[index])).collect();
        for (&index, result) in batch.iter().zip(results) {
            match result {
                Ok(log) => aggregator.add_log(index, log),
                Err(error) => {
                    errors.push(ListError { path: selection.sessions[index].session.display_path().into(), error })
                }
            }
        }
    }
    Ok(aggregator.finish(errors))
}

fn read_log(selected: &SelectedSession) -> Result<UsageLog> {
    let mut log = UsageLog::default();
    selected.session.with_unpacked(|session| session.agent.store.read_usage(session, &mut log))?;
    Ok(log)
}
