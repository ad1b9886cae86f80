//! Counts each response once, prices it, and adds it to its row.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashSet;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::selection::Selection;
use super::{Group, Grouping, Options, UsageReport, UsageRow, UsageTotals};
use crate::activity::usage::{Origin, ResponseKey, UsageKind, UsageLog, UsageRecord};
use crate::stores::{ListError, Session};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum RowKey<'a> {
    /// A day, or the first day of a month.
    Date(Option<Date>),
    Name(Option<&'a str>),
    Model(Option<String>),
    SessionIndex(usize),
}

#[derive(Clone, Copy, Default)]
struct SessionState {
    peak_context_tokens: Option<u64>,
    compaction_count: Option<u64>,
    /// Whether its cost is recorded apart from its responses, and includes that of its sub-agents.
    has_cost_records: bool,
}

pub struct Aggregator<'a> {
    selection: &'a Selection,
    options: &'a Options,
    period: Range<Timestamp>,
    has_subagent_rows: bool,
    time_zone: TimeZone,
    counted_keys: HashSet<ResponseKey>,
    /// The records that count only if no other session has them, each with the index of its session.
    possible_copies: Vec<(usize, UsageRecord)>,
    rows: BTreeMap<RowKey<'a>, UsageTotals>,
    session_states: Vec<SessionState>,
    unpriced_models: BTreeSet<String>,
}

impl UsageTotals {
    fn add(&mut self, other: &Self) {
        self.tokens = self.tokens.saturating_add(other.tokens);
        self.cost_usd = [self.cost_usd, other.cost_usd].into_iter().flatten().reduce(|left, right| left + right);
        self.has_unpriced_tokens |= other.has_unpriced_tokens;
    }

    /// Removes the floating-point error of the additions.
    fn round_cost(self) -> Self {
        Self { cost_usd: self.cost_usd.map(|cost| (cost * 1e9).round() / 1e9), ..self }
    }
}

impl<'a> Aggregator<'a> {
    pub fn new(
        selection: &'a Selection,
        options: &'a Options,
        period: Range<Timestamp>,
        has_subagent_rows: bool,
    ) -> Self {
        Self {
            selection,
            options,
            period,
            has_subagent_rows,
            time_zone: TimeZone::system(),
            counted_keys: HashSet::default(),
            possible_copies: Vec::new(),
            rows: BTreeMap::new(),
            session_states: vec![SessionState::default(); selection.sessions.len()],
            unpriced_models: BTreeSet::new(),
        }
    }

    fn get_session(&self, index: usize) -> &'a Session {
        &self.selection.sessions[index].session
    }

    fn is_period_unbounded(&self) -> bool {
        self.period == (Timestamp::MIN..Timestamp::MAX)
    }

    fn is_in_period(&self, time: Option<Timestamp>) -> bool {
        time.map_or_else(|| self.is_period_unbounded(), |time| self.period.contains(&time))
    }

    pub fn add_log(&mut self, index: usize, log: UsageLog) {
        let updated = self.get_session(index).updated;
        let count_in_period = |times: Vec<Option<Timestamp>>| {
            times.into_iter().filter(|time| self.is_in_period(time.or(updated))).count() as u64
        };
        self.session_states[index] = SessionState {
            peak_context_tokens: None,
            compaction_count: log.compaction_times.map(count_in_period),
            has_cost_records: log.records.iter().any(|record| record.kind == UsageKind::Cost),
        };
        // A session without usage has a row of nulls, where the row does not depend on a record.
        if self.is_period_unbounded()
            && matches!(self.options.grouping, Grouping::Agent | Grouping::Project | Grouping::Session)
        {
            self.rows.entry(self.get_row_key(index, &UsageRecord::default())).or_default();
        }
        for mut record in log.records {
            record.time = record.time.or(updated);
            match record.origin {
                Origin::Own => self.add_record(index, &record),
                // The original belongs to a session that the selection may have excluded.
                Origin::Copied if !self.selection.is_complete => {}
                Origin::Copied | Origin::Unknown => self.possible_copies.push((index, record)),
            }
        }
    }

    fn get_row_key(&self, index: usize, record: &UsageRecord) -> RowKey<'a> {
        let root_index = self.selection.sessions[index].root_index;
        let get_date = || record.time.map(|time| self.time_zone.to_datetime(time).date());
        match self.options.grouping {
            Grouping::Day => RowKey::Date(get_date()),
            Grouping::Month => RowKey::Date(get_date().map(Date::first_of_month)),
            Grouping::Agent => RowKey::Name(Some(self.get_session(index).agent.name)),
            Grouping::Project => RowKey::Name(self.get_session(root_index).cwd.as_deref()),
            Grouping::Model => RowKey::Model(record.model.as_ref().map(|model| model.name.clone())),
            Grouping::Session => RowKey::SessionIndex(if self.has_subagent_rows { index } else { root_index }),
        }
    }

    fn add_record(&mut self, index: usize, record: &UsageRecord) {
        // The key is registered before the time is tested, because a copy can have a later time than its original.
        if let Some(key) = record.key
            && !self.counted_keys.insert(ResponseKey::new((self.get_session(index).agent.name, key)))
        {
            return;
        }
        if !self.is_in_period(record.time) {
            return;
        }
        if record.kind == UsageKind::Response {
            let peak = &mut self.session_states[index].peak_context_tokens;
            *peak = record.tokens.sum_input().max(*peak);
        }
        let cost_usd = self.compute_cost(record);
        if record.kind == UsageKind::Cost && cost_usd.is_none() {
            return;
        }
        let has_cost_records = self.session_states[self.selection.sessions[index].root_index].has_cost_records;
        let totals = UsageTotals {
            tokens: record.tokens,
            cost_usd,
            has_unpriced_tokens: cost_usd.is_none() && !has_cost_records,
        };
        self.rows.entry(self.get_row_key(index, record)).or_default().add(&totals);
    }

    fn compute_cost(&mut self, record: &UsageRecord) -> Option<f64> {
        let (Some(prices), Some(model)) = (&self.options.prices, &record.model) else { return record.cost_usd };
        let price = prices.find_price(model);
        if record.kind == UsageKind::Cost {
            // The responses that it covers have been priced.
            return record.cost_usd.filter(|_| price.is_none());
        }
        let cost_usd = price.and_then(|price| price.compute_cost(record));
        if cost_usd.is_none() && !self.unpriced_models.contains(&model.name) {
            self.unpriced_models.insert(model.name.clone());
        }
        cost_usd.or(record.cost_usd)
    }

    fn create_group(&self, key: RowKey) -> Group {
        let date_format = if self.options.grouping == Grouping::Month { "%Y-%m" } else { "%Y-%m-%d" };
        match key {
            RowKey::Date(date) => Group::Named(date.map(|date| date.strftime(date_format).to_string())),
            RowKey::Name(name) => Group::Named(name.map(Into::into)),
            RowKey::Model(name) => Group::Named(name),
            RowKey::SessionIndex(index) => {
                let SessionState { peak_context_tokens, compaction_count, .. } = self.session_states[index];
                Group::Session {
                    session: Box::new(self.get_session(index).clone()),
                    peak_context_tokens,
                    compaction_count,
                }
            }
        }
    }

    pub fn finish(mut self, errors: Vec<ListError>) -> UsageReport {
        let mut possible_copies = std::mem::take(&mut self.possible_copies);
        possible_copies.sort_by_key(|(_, record)| record.origin);
        for (index, record) in possible_copies {
            self.add_record(index, &record);
        }
        let mut report_totals = UsageTotals::default();
        let mut rows = Vec::new();
        for (key, totals) in std::mem::take(&mut self.rows) {
            report_totals.add(&totals);
            rows.push(UsageRow { group: self.create_group(key), totals: totals.round_cost() });
        }
        if !matches!(self.options.grouping, Grouping::Day | Grouping::Month) {
            rows.sort_by_key(|row| Reverse(row.totals.tokens.sum_all()));
        }
        UsageReport {
            rows,
            totals: report_totals.round_cost(),
            session_count: self.selection.sessions.len(),
            unpriced_models: self.unpriced_models.into_iter().collect(),
            errors,
        }
    }
}
