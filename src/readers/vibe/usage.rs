//! Token usage, of which the client records only the totals of a session.

use std::path::Path;

use super::generation::{self, Generation};
use super::metadata::{Metadata, Stats};
use super::{journal, legacy};
use crate::activity::usage::{TokenCounts, UsageKind, UsageLog, UsageRecord};
use crate::error::Result;
use crate::readers::{DialogueBuilder, ReadOptions};
use crate::support::{files, jsonl, text};

/// The name of a session's directory ends with this many characters of its ID.
const SHORT_ID_LENGTH: usize = 8;

pub fn read_usage(path: &Path, log: &mut UsageLog) -> Result<()> {
    let metadata = Metadata::read(files::get_parent(path))?;
    let (tokens, cost_usd) = if generation::is_pointer_file(path) {
        (read_totals(path)?, None)
    } else {
        read_legacy_totals(path, &metadata)?
    };
    let model_name = metadata.config.and_then(|config| config.model_name.or(config.active_model));
    let model = log.intern_model(model_name.as_deref(), None);
    let tokens = tokens.exclude_cache_from_input();
    log.push(UsageRecord { kind: UsageKind::Aggregate, model, tokens, cost_usd, ..UsageRecord::default() });
    Ok(())
}

fn read_totals(path: &Path) -> Result<TokenCounts> {
    let generation = Generation::read(path)?;
    let mut state = generation.read_state()?;
    let mut builder = DialogueBuilder::new(ReadOptions::default());
    journal::replay(&generation.get_journal_path(), &mut Vec::new(), &mut state, &mut builder)?;
    let [input, cache_read, output] =
        ["inputTokens", "cachedInputTokens", "outputTokens"].map(|key| state.session.token_usage[key].as_u64());
    Ok(TokenCounts { input, cache_read, output, ..TokenCounts::default() })
}

fn get_token_counts(stats: &Stats) -> TokenCounts {
    TokenCounts {
        input: stats.session_prompt_tokens,
        cache_read: stats.session_cached_tokens,
        output: stats.session_completion_tokens,
        ..TokenCounts::default()
    }
}

/// The tokens and the cost, without those that the session inherited.
fn read_legacy_totals(path: &Path, metadata: &Metadata) -> Result<(TokenCounts, Option<f64>)> {
    let Some(stats) = &metadata.stats else { return Ok(Default::default()) };
    let tokens = get_token_counts(stats);
    // The client resets the totals when it resumes a session, so smaller ones cannot include the parent's.
    let inherited =
        read_inherited_stats(path, metadata)?.filter(|parent| get_token_counts(parent).sum_all() <= tokens.sum_all());
    let inherited = inherited.unwrap_or_default();
    let cost_usd = stats.session_cost.map(|cost| (cost - inherited.session_cost.unwrap_or(0.0)).max(0.0));
    Ok((tokens.saturating_sub(get_token_counts(&inherited)), cost_usd))
}

/// A session that a compaction started continues the totals of its parent.
fn read_inherited_stats(path: &Path, metadata: &Metadata) -> Result<Option<Stats>> {
    let Some(parent_id) = &metadata.parent_session_id else { return Ok(None) };
    if jsonl::find_first(path, 1, |line| legacy::is_summary(line).map(Some))? != Some(true) {
        return Ok(None);
    }
    let mut directories = files::list_directory(files::get_parent(files::get_parent(path)))?;
    directories
        .retain(|directory| files::get_name(directory).ends_with(text::truncate_chars(parent_id, SHORT_ID_LENGTH)));
    let mut candidates = directories.iter().filter_map(|directory| Metadata::read(directory).ok());
    Ok(candidates.find(|parent| parent.session_id.as_ref() == Some(parent_id)).and_then(|parent| parent.stats))
}
