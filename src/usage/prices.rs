//! A price list in the format of models.dev (`api.json`) or of LiteLLM (`model_prices_and_context_window.json`).

use std::path::Path;

use foldhash::HashMap;
use serde_json::Value;

use crate::activity::usage::{Model, UsageKind, UsageRecord};
use crate::error::{Error, ErrorCode, Result};
use crate::support::json;

const FORMAT_HINT: &str =
    "pass api.json of models.dev, or model_prices_and_context_window.json of LiteLLM, to --prices";

/// Dollars per token.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Rates {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    hour_cache_write: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Price {
    rates: Rates,
    /// The input size above which a request has other rates, and those rates.
    long_context: Option<(u64, Rates)>,
}

/// The prices of models.
#[derive(Debug, Default)]
pub struct PriceList {
    /// For each model name, its providers and their prices.
    offers: HashMap<String, Vec<(Option<String>, Price)>>,
}

impl Rates {
    /// `cost` is in dollars per million tokens.
    fn from_models_dev(cost: &Value) -> Option<Self> {
        let get_rate = |key: &str| cost[key].as_f64().map(|rate| rate / 1e6);
        Some(Self {
            input: get_rate("input")?,
            output: get_rate("output")?,
            cache_read: get_rate("cache_read"),
            cache_write: get_rate("cache_write"),
            hour_cache_write: None,
        })
    }

    /// `suffix` selects a tier.
    fn from_litellm(entry: &Value, suffix: &str) -> Option<Self> {
        let get_rate = |key: &str| entry[format!("{key}{suffix}")].as_f64().or_else(|| entry[key].as_f64());
        Some(Self {
            input: get_rate("input_cost_per_token")?,
            output: get_rate("output_cost_per_token")?,
            cache_read: get_rate("cache_read_input_token_cost"),
            cache_write: get_rate("cache_creation_input_token_cost"),
            hour_cache_write: get_rate("cache_creation_input_token_cost_above_1hr"),
        })
    }
}

impl Price {
    fn from_models_dev(cost: &Value) -> Option<Self> {
        let long_context = Rates::from_models_dev(&cost["context_over_200k"]).map(|rates| (200_000, rates));
        Some(Self { rates: Rates::from_models_dev(cost)?, long_context })
    }

    fn from_litellm(entry: &Value) -> Option<Self> {
        let long_context = entry.as_object()?.keys().find_map(|key| {
            let suffix = key.strip_prefix("input_cost_per_token")?;
            let thousands: u64 = suffix.strip_circumfix("_above_", "k_tokens")?.parse().ok()?;
            Some((thousands.checked_mul(1000)?, Rates::from_litellm(entry, suffix)?))
        });
        Some(Self { rates: Rates::from_litellm(entry, "")?, long_context })
    }

    /// `None` if `record` has a kind of tokens for which there is no rate.
    pub fn compute_cost(&self, record: &UsageRecord) -> Option<f64> {
        let tokens = record.tokens;
        let rates = match self.long_context {
            Some((threshold, rates)) if record.kind == UsageKind::Response && tokens.sum_input() > Some(threshold) => {
                rates
            }
            _ => self.rates,
        };
        let cache_write_count = tokens.cache_write.unwrap_or(0);
        let hour_count = record.hour_cache_write_tokens.min(cache_write_count);
        let items = [
            (tokens.input.unwrap_or(0), Some(rates.input)),
            (tokens.output.unwrap_or(0), Some(rates.output)),
            (tokens.cache_read.unwrap_or(0), rates.cache_read),
            (cache_write_count - hour_count, rates.cache_write),
            (hour_count, rates.hour_cache_write.or(rates.cache_write)),
        ];
        items.into_iter().filter(|(count, _)| *count > 0).map(|(count, rate)| Some(count as f64 * rate?)).sum()
    }
}

impl PriceList {
    /// Fails unless the file has at least one price.
    pub fn read(path: &Path) -> Result<Self> {
        let document: Value = json::read_file(path).map_err(|error| error.hint(FORMAT_HINT))?;
        let mut list = Self::default();
        for (key, entry) in document.as_object().into_iter().flatten() {
            for (name, model) in entry["models"].as_object().into_iter().flatten() {
                list.insert(name, Some(key), Price::from_models_dev(&model["cost"]));
            }
            if let Some(price) = Price::from_litellm(entry) {
                if let Some((provider, name)) = key.split_once('/') {
                    list.insert(name, Some(provider), Some(price.clone()));
                }
                list.insert(key, None, Some(price));
            }
        }
        if list.offers.is_empty() {
            let cause =
                "no model has `cost.input` and `cost.output`, or `input_cost_per_token` and `output_cost_per_token`";
            return Err(Error::at(ErrorCode::Unreadable, path, cause).hint(FORMAT_HINT));
        }
        Ok(list)
    }

    fn insert(&mut self, name: &str, provider: Option<&str>, price: Option<Price>) {
        if let Some(price) = price {
            self.offers.entry(name.into()).or_default().push((provider.map(Into::into), price));
        }
    }

    /// The price from the model's provider, else the one without a provider, else the one on which all providers agree.
    pub(super) fn find_price(&self, model: &Model) -> Option<&Price> {
        let offers = self.offers.get(&model.name)?;
        for expected_provider in [&model.provider, &None] {
            if let Some((_, price)) = offers.iter().find(|(provider, _)| provider == expected_provider) {
                return Some(price);
            }
        }
        let (_, first_price) = offers.first()?;
        offers.iter().all(|(_, price)| price == first_price).then_some(first_price)
    }
}
