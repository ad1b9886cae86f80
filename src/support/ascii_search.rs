//! Vectorised ASCII case-insensitive search. `memchr` has no such search, and that of `regex` is half as fast.

/// The number of start offsets that one iteration tests.
const STRIDE: usize = 128;
const CASE_BIT: u8 = 0x20;
/// From the rarest to the most common letter in English text and source code.
const LETTERS_BY_FREQUENCY: &[u8] = b"zqjxkvbywgpfmucdlhrsnioate";
/// The two-byte test is slower than none if it passes in more than one of this many iterations.
const MIN_REJECTION_RATIO: usize = 6;

/// Whether `haystack` contains `needle`, ignoring ASCII case.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub fn contains_ignore_ascii_case(haystack: &[u8], needle: &[u8]) -> bool {
    let Some(last_index) = needle.len().checked_sub(1) else { return true };
    let mut indices: Vec<usize> = (0..needle.len()).collect();
    indices.sort_by_key(|&index| rank_frequency(needle[index]));
    let probes = [0, 1, 2, 3].map(|rank| indices[rank.min(last_index)]);
    let mut rest = haystack;
    // The two rarest bytes are tested first, which halves the loads, for as long as that rejects enough chunks.
    let mut pair_credit = 8 * MIN_REJECTION_RATIO;
    while let Some(chunk) = rest.get(..STRIDE + last_index) {
        rest = &rest[STRIDE..];
        if pair_credit > 0 {
            if !has_candidate(chunk, needle, [probes[0], probes[1]]) {
                pair_credit += 1;
                continue;
            }
            pair_credit = pair_credit.saturating_sub(MIN_REJECTION_RATIO);
        }
        if has_candidate(chunk, needle, probes) && contains_scalar(chunk, needle) {
            return true;
        }
    }
    contains_scalar(rest, needle)
}

/// A digit ranks in the middle.
fn rank_frequency(byte: u8) -> usize {
    let rank = LETTERS_BY_FREQUENCY.iter().position(|&letter| letter == byte | CASE_BIT);
    rank.unwrap_or(LETTERS_BY_FREQUENCY.len() / 2)
}

/// Whether the bytes of `needle` at `probes` match at one of the first [`STRIDE`] offsets of `chunk`.
/// It has no branch, and is inlined into each target's version, so that the compiler vectorises it.
#[inline(always)]
fn has_candidate<const N: usize>(chunk: &[u8], needle: &[u8], probes: [usize; N]) -> bool {
    let mut differences = [0; STRIDE];
    for index in probes {
        for (difference, byte) in differences.iter_mut().zip(&chunk[index..index + STRIDE]) {
            *difference |= byte ^ needle[index];
        }
    }
    differences.iter().fold(false, |is_found, difference| is_found | (difference & !CASE_BIT == 0))
}

#[inline]
fn contains_scalar(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window.eq_ignore_ascii_case(needle))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_found_after_many_partial_matches() {
        let haystack = "quokxa ".repeat(100 * STRIDE);
        assert!(!contains_ignore_ascii_case(haystack.as_bytes(), b"quokka"));
        assert!(contains_ignore_ascii_case(format!("{haystack}Quokka{haystack}").as_bytes(), b"quokka"));
    }

    #[test]
    fn a_match_is_found_at_every_offset_and_a_near_match_at_none() {
        let cases = [("a", "A", "b"), ("x1", "X1", "x\x11"), ("Rounding", "rOUNDINg", "rxunding")];
        for (needle, matching, different) in cases {
            for offset in 0..3 * STRIDE {
                for suffix_length in [0, 1, 2 * STRIDE] {
                    for (text, expected) in [(matching, true), (different, false)] {
                        let haystack = format!("{}{text}{}", "-".repeat(offset), "é".repeat(suffix_length));
                        let actual = contains_ignore_ascii_case(haystack.as_bytes(), needle.as_bytes());
                        assert_eq!(actual, expected, "{text} at {offset}");
                    }
                }
            }
        }
    }
}
