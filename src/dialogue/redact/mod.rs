//! Masking secrets in text. Each detector reports byte ranges, in time that is linear in the text.

mod assignments;
mod names;
mod patterns;
#[cfg(test)]
mod tests;
mod truncation;
mod values;

use std::ops::Range;

use rayon::prelude::*;

pub use self::truncation::redact_and_truncate;
pub(crate) use self::truncation::truncate_outside_secrets;
pub(super) use self::truncation::{find_safe_end, find_safe_start};
use super::Dialogue;

pub(super) const MASK: &str = "[REDACTED]";
/// A mask changes the context of the adjacent text, which can reveal another secret. Real text needs one pass.
const MAX_PASSES: usize = 8;

/// The sorted, disjoint ranges of the secrets in `text` that are not masked yet.
fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let mut ranges = patterns::find_matches(text);
    ranges.extend(assignments::find_assigned_values(text));
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, previous| {
        let is_overlapping = next.start <= previous.end;
        if is_overlapping {
            previous.end = previous.end.max(next.end);
        }
        is_overlapping
    });
    ranges.retain(|range| &text[range.clone()] != MASK);
    ranges
}

/// Replaces each key, token and password in `text` with `[REDACTED]`, and returns their number. It is idempotent.
///
/// Call it before any truncation: a part of a secret is not recognised.
pub fn redact_text(text: &mut String) -> usize {
    let mut secret_count = 0;
    for _ in 0..MAX_PASSES {
        let secrets = find_secrets(text);
        if secrets.is_empty() {
            break;
        }
        secret_count += secrets.len();
        let mut masked = String::with_capacity(text.len());
        let mut copied_end = 0;
        for secret in secrets {
            masked.extend([&text[copied_end..secret.start], MASK]);
            copied_end = secret.end;
        }
        masked.push_str(&text[copied_end..]);
        *text = masked;
    }
    secret_count
}

impl Dialogue {
    /// Applies [`redact_text`] to the title and the messages, and returns the number of secrets.
    pub fn redact(&mut self) -> usize {
        let title_count = self.title.as_mut().map_or(0, |title| truncation::redact_title(title, &self.messages));
        title_count + self.messages.par_iter_mut().map(|message| redact_text(&mut message.text)).sum::<usize>()
    }
}
