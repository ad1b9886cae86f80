//! Standard base64, with SIMD on the architectures that the crate supports.

use base64::Engine;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn create_engine() -> impl Engine {
    base64::engine::simd::Simd::standard(base64::engine::general_purpose::PAD)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn create_engine() -> impl Engine {
    base64::engine::general_purpose::STANDARD
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    create_engine().encode(bytes)
}

pub fn decode(text: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    create_engine().decode(text).ok()
}

/// Whether [`decode`] accepts `text`. Only the last group, which can have padding, is decoded.
pub fn is_valid(text: &str) -> bool {
    let (body, last_group) = text.as_bytes().split_at(text.len().saturating_sub(4));
    let is_symbol =
        |byte: u8| ((byte | 0x20).wrapping_sub(b'a') < 26) | (byte.wrapping_sub(b'/') < 11) | (byte == b'+');
    // Without an early exit the loop is vectorised.
    let has_only_symbols = body.iter().fold(true, |is_valid, &byte| is_valid & is_symbol(byte));
    text.len().is_multiple_of(4) && has_only_symbols && decode(last_group).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validation_agrees_with_decoding() {
        for character in (0..=255).map(char::from) {
            for text in ["?AAAAAAA", "AAA?AA==", "AAAAA?==", "AAAAAAA?", "AAAA?", "?"] {
                let text = text.replace('?', &character.to_string());
                assert_eq!(is_valid(&text), decode(&text).is_some(), "{text:?}");
            }
        }
    }
}
