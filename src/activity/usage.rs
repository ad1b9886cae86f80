//! Token usage and quota, as clients record them.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::Serialize;

/// Token counts. `None` means that the client did not record the count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize)]
pub struct TokenCounts {
    /// Input that was neither read from the provider's cache nor written to it.
    #[serde(rename = "input_tokens")]
    pub input: Option<u64>,
    /// Input that was read from the cache.
    #[serde(rename = "cache_read_tokens")]
    pub cache_read: Option<u64>,
    /// Input that was written to the cache.
    #[serde(rename = "cache_write_tokens")]
    pub cache_write: Option<u64>,
    /// Output, including reasoning.
    #[serde(rename = "output_tokens")]
    pub output: Option<u64>,
    /// The part of `output` that is reasoning.
    #[serde(rename = "reasoning_tokens")]
    pub reasoning: Option<u64>,
}

/// The sum of the recorded `counts`; `None` if none is recorded.
pub(crate) fn sum_counts<const N: usize>(counts: [Option<u64>; N]) -> Option<u64> {
    counts.into_iter().flatten().reduce(u64::saturating_add)
}

impl TokenCounts {
    /// All input, cached or not.
    pub fn sum_input(&self) -> Option<u64> {
        sum_counts([self.input, self.cache_read, self.cache_write])
    }

    /// All input and output.
    pub fn sum_all(&self) -> Option<u64> {
        sum_counts([self.sum_input(), self.output])
    }

    fn zip_with(self, other: Self, combine: impl Fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        Self {
            input: combine(self.input, other.input),
            cache_read: combine(self.cache_read, other.cache_read),
            cache_write: combine(self.cache_write, other.cache_write),
            output: combine(self.output, other.output),
            reasoning: combine(self.reasoning, other.reasoning),
        }
    }

    pub(crate) fn saturating_add(self, other: Self) -> Self {
        self.zip_with(other, |left, right| sum_counts([left, right]))
    }

    pub(crate) fn saturating_sub(self, other: Self) -> Self {
        self.zip_with(other, |left, right| Some(left?.saturating_sub(right.unwrap_or(0))))
    }

    /// For a format whose input includes the cached tokens. An input that is smaller than those cannot include them.
    pub(crate) fn exclude_cache_from_input(self) -> Self {
        let cached_count = sum_counts([self.cache_read, self.cache_write]).unwrap_or(0);
        Self { input: self.input.map(|input| input.checked_sub(cached_count).unwrap_or(input)), ..self }
    }

    /// For a format whose convention depends on the provider or the release. The recorded `total` shows whether the
    /// input includes the cache, and whether the output includes the reasoning. By default neither does.
    pub(crate) fn reconcile_with_total(self, total: Option<u64>) -> Self {
        if total == self.sum_all() {
            self
        } else if total == sum_counts([self.input, self.output]) {
            self.exclude_cache_from_input()
        } else {
            Self { output: sum_counts([self.output, self.reasoning]), ..self }
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Model {
    pub name: String,
    /// Selects among the prices of a model that several providers offer.
    pub provider: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum UsageKind {
    #[default]
    Response,
    /// Tokens that do not show the size of the session's context: the sum of several responses, or a side request.
    Aggregate,
    /// The cost of responses whose tokens are in other records, or are not recorded.
    Cost,
}

/// Whether a record describes a request of its own session.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    #[default]
    Own,
    /// The session is a fork whose copies are not marked.
    Unknown,
    /// A fork copied it from another session.
    Copied,
}

impl Origin {
    pub fn copied_if(is_copied: bool) -> Self {
        if is_copied { Self::Copied } else { Self::Own }
    }

    /// For a fork that keeps the times of the records that it copies. `fork_time` is `None` for another session.
    pub fn from_times(time: Option<Timestamp>, fork_time: Option<Timestamp>) -> Self {
        Self::copied_if(time.is_some() && time < fork_time)
    }
}

/// A hash of the fields that identify a response, which are the same in each of its copies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ResponseKey(u64);

impl ResponseKey {
    pub fn new(fields: impl Hash) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one(fields))
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct UsageRecord {
    pub kind: UsageKind,
    /// `None` if the record is never repeated.
    pub key: Option<ResponseKey>,
    pub origin: Origin,
    pub time: Option<Timestamp>,
    pub model: Option<Arc<Model>>,
    pub tokens: TokenCounts,
    /// The part of `tokens.cache_write` that is cached for one hour, which has its own price.
    pub hour_cache_write_tokens: u64,
    pub cost_usd: Option<f64>,
}

/// The usage in the files or rows of one session, on all its branches.
#[derive(Debug, Default)]
pub(crate) struct UsageLog {
    pub records: Vec<UsageRecord>,
    /// The time of each compaction; `None` if the format does not record compactions.
    pub compaction_times: Option<Vec<Option<Timestamp>>>,
    record_indices: HashMap<ResponseKey, usize>,
    last_model: Option<Arc<Model>>,
}

impl UsageLog {
    /// Consecutive records of one model share its allocation.
    pub fn intern_model(&mut self, name: Option<&str>, provider: Option<&str>) -> Option<Arc<Model>> {
        let name = name.filter(|name| !name.is_empty())?;
        if self.last_model.as_ref().is_none_or(|model| model.name != name || model.provider.as_deref() != provider) {
            self.last_model = Some(Arc::new(Model { name: name.into(), provider: provider.map(Into::into) }));
        }
        self.last_model.clone()
    }

    /// Adds `record`, unless it is empty, as those of asb's imports and of failed requests are. Of the records with one
    /// key the largest is kept, because the counts grow while a response is streamed.
    pub fn push(&mut self, record: UsageRecord) {
        let token_count = record.tokens.sum_all();
        if token_count.unwrap_or(0) == 0 && record.cost_usd.is_none_or(|cost| cost <= 0.0) {
            return;
        }
        let next_index = self.records.len();
        let index = record.key.map_or(next_index, |key| *self.record_indices.entry(key).or_insert(next_index));
        match self.records.get_mut(index) {
            None => self.records.push(record),
            Some(existing) if existing.tokens.sum_all() < token_count => *existing = record,
            Some(_) => {}
        }
    }

    /// Makes the compaction count 0 instead of unknown.
    pub fn enable_compactions(&mut self) {
        self.compaction_times.get_or_insert_default();
    }

    /// A summary before the first response was imported, so it is not a compaction by this client.
    pub fn push_compaction(&mut self, time: Option<Timestamp>, origin: Origin) {
        if origin != Origin::Copied && !self.records.is_empty() {
            self.compaction_times.get_or_insert_default().push(time);
        }
    }
}

/// The state of one window of an account's limit, at the time at which a client recorded it.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct QuotaObservation {
    /// The client's name for the limit. A limit can have several windows.
    pub limit: String,
    /// The part of the limit that was used, from 0 to 100.
    pub used_percent: Option<f64>,
    /// The length of the window.
    pub window_minutes: Option<u64>,
    /// The end of the window.
    pub resets_at: Option<Timestamp>,
    /// The time of the record.
    pub observed_at: Timestamp,
    /// Whether the limit was reached.
    pub is_exhausted: bool,
}

impl QuotaObservation {
    /// Whether the window has ended by `now`, so that the observation no longer applies.
    pub fn has_reset(&self, now: Timestamp) -> bool {
        self.resets_at.is_some_and(|time| time <= now)
    }
}
