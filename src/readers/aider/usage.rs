//! Token usage and cost, from notices such as `> Tokens: 12k sent, 1.5k cache hit, 80 received. Cost: $0.01 message`.

use super::{parse_start_time, resolve_local_time};
use crate::activity::usage::{TokenCounts, UsageLog, UsageRecord};
use crate::support::text;

pub fn read_usage(run: &[u8], log: &mut UsageLog) {
    let time = parse_start_time(run).and_then(resolve_local_time);
    let mut model = None;
    for line in String::from_utf8_lossy(run).lines() {
        if let Some(rest) = line.strip_prefix("> Model: ").or_else(|| line.strip_prefix("> Main model: ")) {
            model = log.intern_model(rest.split_whitespace().next(), None);
        } else if let Some(report) = line.strip_prefix("> Tokens: ") {
            let [input, cache_read, cache_write, output] =
                [" sent", " cache hit", " cache write", " received"].map(|label| parse_count(report, label));
            let tokens =
                TokenCounts { input, cache_read, cache_write, output, reasoning: None }.exclude_cache_from_input();
            log.push(UsageRecord {
                time,
                model: model.clone(),
                tokens,
                cost_usd: parse_cost(report),
                ..UsageRecord::default()
            });
        } else if line.starts_with("Cost: $")
            && let Some(record) = log.records.last_mut()
        {
            // With cache reads and writes, the cost is on a line of its own.
            record.cost_usd = record.cost_usd.or(parse_cost(line));
        }
    }
}

fn parse_cost(report: &str) -> Option<f64> {
    text::find_between(report, "Cost: $", " message")?.parse().ok().filter(|cost: &f64| cost.is_finite())
}

/// The number before `label`. Aider rounds counts from 1,000.
fn parse_count(report: &str, label: &str) -> Option<u64> {
    let number = report.split_once(label)?.0.rsplit(' ').next()?;
    match number.strip_suffix('k') {
        Some(thousands) => Some((thousands.parse::<f64>().ok()? * 1000.0).round() as u64),
        None => number.replace(',', "").parse().ok(),
    }
}
