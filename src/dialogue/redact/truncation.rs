//! Truncation that leaves no unrecognisable part of a secret, such as a URL's password without its `@`.

use std::ops::Range;

use super::{MASK, find_secrets, redact_text};
use crate::dialogue::Message;
use crate::support::text;

/// The number of bytes beyond a truncation point that can decide whether the text before it is a secret, or the reverse.
const CONTEXT_LENGTH: usize = 8192;
/// A title of this many characters can be a truncated prompt.
const MIN_TRUNCATED_TITLE_LENGTH: usize = 79;
/// Completes a truncated token, assigned value or URL password, so that the detectors recognise it.
const SECRET_COMPLETION: &str = "A1B2C3D4E5F6G7H8I9J0K1L2M3N4O5P6@host";

/// Applies [`redact_text`], then keeps at most `max_chars` characters, without splitting a mask. Returns the number of
/// secrets in the untruncated text.
pub fn redact_and_truncate(text: &mut String, max_chars: usize) -> usize {
    let secret_count = redact_text(text);
    let end = text::truncate_chars(text, max_chars).len();
    text.truncate(find_enclosing_mask(text, end).map_or(end, |mask| mask.start));
    secret_count
}

/// The first `max_chars` characters, or fewer if a later [`redact_text`] would miss a secret among them.
pub(crate) fn truncate_outside_secrets(text: &str, max_chars: usize) -> &str {
    &text[..find_safe_end(text, text::truncate_chars(text, max_chars).len())]
}

/// An offset of at most `end`, such that the secrets before it are still recognised without the text after it.
pub(in crate::dialogue) fn find_safe_end(text: &str, end: usize) -> usize {
    if end == text.len() {
        return end;
    }
    let end = find_enclosing_mask(text, end).map_or(end, |mask| mask.start);
    let context = 0..text.floor_char_boundary(end + CONTEXT_LENGTH);
    find_exposed_secrets(text, 0..end, context).first().map_or(end, |secret| secret.start)
}

/// An offset of at least `start`, such that the secrets after it are still recognised without the text before it.
pub(in crate::dialogue) fn find_safe_start(text: &str, start: usize) -> usize {
    let start = find_enclosing_mask(text, start).map_or(start, |mask| mask.end);
    let context = text.floor_char_boundary(start.saturating_sub(CONTEXT_LENGTH))..text.len();
    find_exposed_secrets(text, start..text.len(), context).last().map_or(start, |secret| secret.end)
}

/// The secrets in `context` that overlap `kept`, and that are not found in `kept` alone.
fn find_exposed_secrets(text: &str, kept: Range<usize>, context: Range<usize>) -> Vec<Range<usize>> {
    let recognised = find_secrets_within(text, kept.clone());
    let mut secrets = find_secrets_within(text, context);
    secrets.retain(|secret| {
        let index = recognised.binary_search_by_key(&secret.start, |range| range.start);
        secret.start < kept.end && secret.end > kept.start && !index.is_ok_and(|index| recognised[index] == *secret)
    });
    secrets
}

fn find_secrets_within(text: &str, range: Range<usize>) -> Vec<Range<usize>> {
    let offset = range.start;
    find_secrets(&text[range]).into_iter().map(|secret| offset + secret.start..offset + secret.end).collect()
}

fn find_enclosing_mask(text: &str, offset: usize) -> Option<Range<usize>> {
    let mut starts = offset.saturating_sub(MASK.len() - 1)..offset;
    let start = starts.find(|&start| text.as_bytes()[start..].starts_with(MASK.as_bytes()))?;
    Some(start..start + MASK.len())
}

/// Redacts a title, which a client or a listing may have made by truncating a prompt. `messages` are not redacted yet.
pub(super) fn redact_title(title: &mut String, messages: &[Message]) -> usize {
    let without_ellipsis = title.strip_suffix("...").or(title.strip_suffix('…'));
    let prefix = text::to_single_line(without_ellipsis.unwrap_or(title), usize::MAX);
    let prefix_length = prefix.chars().count();
    let mut requests = messages.iter().filter(|message| message.is_request());
    if let Some(request) = requests.find(|request| text::to_single_line(&request.text, prefix_length) == prefix) {
        let mut redacted = request.text.clone();
        redact_text(&mut redacted);
        let mut line = text::to_single_line(&redacted, prefix_length + MASK.len());
        if !line.starts_with(&prefix) {
            let end = text::truncate_chars(&line, prefix_length).len();
            line.truncate(find_enclosing_mask(&line, end).map_or(end, |mask| mask.end));
            *title = line;
            return title.matches(MASK).count() + redact_text(title);
        }
    } else if without_ellipsis.is_some() || prefix_length >= MIN_TRUNCATED_TITLE_LENGTH {
        // The prompt is not on the live branch.
        let completed = format!("{prefix}{SECRET_COMPLETION}");
        if let Some(secret) = find_secrets(&completed).into_iter().find(|secret| secret.end > prefix.len())
            && secret.start < prefix.len()
        {
            *title = format!("{}{MASK}", &prefix[..secret.start]);
            return 1 + redact_text(title);
        }
    }
    redact_text(title)
}
