//! The size of messages in a request, and the limits on that size.

use std::ops::Add;

use crate::dialogue::{Image, Message};

/// The weight of one token. An ASCII character has weight 1, and any other character is a token.
pub(crate) const TOKEN_WEIGHT: usize = 4;
const PIXELS_PER_TOKEN: usize = 750;
/// Providers scale a larger image down to about this many tokens.
const MAX_IMAGE_TOKENS: usize = 1600;

/// Providers accept 32 MB. The remainder is for the client's system prompt, its tools and the next prompt.
const MAX_REQUEST_BYTES: usize = 30_000_000;
const MAX_REQUEST_IMAGES: usize = 100;
/// OpenAI accepts 16,384 items, and very short messages reach that before any token limit.
const MAX_REQUEST_MESSAGES: usize = 15_000;
/// In a request with more images than this, no image may exceed [`MAX_SMALL_IMAGE_SIDE`].
const MAX_IMAGES_OF_ANY_SIZE: usize = 20;
pub(super) const MAX_SMALL_IMAGE_SIDE: usize = 2000;
/// The JSON around the text of one message.
const MESSAGE_ENVELOPE_BYTES: usize = 64;
/// The length of `\u001b`, the longest JSON encoding of one byte.
const MAX_ESCAPE_BYTES: usize = 6;

/// The weight of the character that `byte` starts; 0 for a continuation byte.
pub(super) fn get_byte_weight(byte: u8) -> usize {
    usize::from(byte < 0x80) + usize::from(byte >= 0xc0) * TOKEN_WEIGHT
}

pub(crate) fn measure_weight(text: &str) -> usize {
    sum_byte_costs(text, get_byte_weight)
}

fn measure_json_bytes(text: &str) -> usize {
    sum_byte_costs(text, |byte| {
        let has_short_escape = (byte == b'"') | (byte == b'\\') | (byte == b'\n') | (byte == b'\r') | (byte == b'\t');
        let has_long_escape = (byte < b' ') & !has_short_escape;
        1 + usize::from(has_short_escape) + usize::from(has_long_escape) * (MAX_ESCAPE_BYTES - 1)
    })
}

/// `get_cost` is at most 7, so the sum of a chunk fits into one byte, and the compiler vectorises the loop.
fn sum_byte_costs(text: &str, get_cost: impl Fn(u8) -> usize) -> usize {
    let (chunks, rest) = text.as_bytes().as_chunks::<32>();
    let chunk_sums = chunks.iter().map(|chunk| chunk.iter().map(|&byte| get_cost(byte) as u8).sum::<u8>());
    chunk_sums.map(usize::from).sum::<usize>() + rest.iter().map(|&byte| get_cost(byte)).sum::<usize>()
}

/// What messages contribute to a request.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Usage {
    pub weight: usize,
    byte_count: usize,
    message_count: usize,
    image_count: usize,
    has_large_image: bool,
}

impl Usage {
    pub fn from_text(text: &str) -> Self {
        let byte_count = measure_json_bytes(text) + MESSAGE_ENVELOPE_BYTES;
        Self { weight: measure_weight(text), byte_count, message_count: 1, ..Self::default() }
    }

    /// An upper bound for any text of at most `weight`.
    pub fn from_max_weight(weight: usize) -> Self {
        Self { weight, byte_count: weight * MAX_ESCAPE_BYTES, ..Self::default() }
    }

    pub fn from_message(message: &Message) -> Self {
        message.images.iter().map(Self::from_image).fold(Self::from_text(&message.text), Add::add)
    }

    /// An upper bound for [`Self::from_message`] that does not scan the text.
    fn estimate_upper_bound(message: &Message) -> Self {
        let text_usage = Self {
            weight: message.text.len() * 2,
            byte_count: message.text.len() * MAX_ESCAPE_BYTES + MESSAGE_ENVELOPE_BYTES,
            message_count: 1,
            ..Self::default()
        };
        message.images.iter().map(Self::from_image).fold(text_usage, Add::add)
    }

    fn from_image(image: &Image) -> Self {
        let metadata = image.read_metadata();
        let pixel_count = metadata.map_or(usize::MAX, |metadata| metadata.width.saturating_mul(metadata.height));
        Self {
            weight: pixel_count.div_ceil(PIXELS_PER_TOKEN).min(MAX_IMAGE_TOKENS) * TOKEN_WEIGHT,
            byte_count: image.data.len() + MESSAGE_ENVELOPE_BYTES,
            message_count: 0,
            image_count: 1,
            has_large_image: metadata.is_some_and(|metadata| metadata.get_longest_side() > MAX_SMALL_IMAGE_SIDE),
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            weight: self.weight + other.weight,
            byte_count: self.byte_count + other.byte_count,
            message_count: self.message_count + other.message_count,
            image_count: self.image_count + other.image_count,
            has_large_image: self.has_large_image || other.has_large_image,
        }
    }
}

/// The limits on a live context.
#[derive(Debug, Clone, Copy)]
pub(super) struct Budget {
    /// `--max-context`; 0 for no limit.
    pub max_tokens: usize,
    /// Whether a client sends the live context to a provider.
    pub has_request_limits: bool,
}

impl Budget {
    pub fn get_max_weight(self) -> usize {
        if self.max_tokens == 0 { usize::MAX } else { self.max_tokens.saturating_mul(TOKEN_WEIGHT) }
    }

    /// The same limits on a request, with the token count of `usage`.
    pub fn expand_to(self, usage: Usage) -> Self {
        Self { max_tokens: usage.weight.div_ceil(TOKEN_WEIGHT), ..self }
    }

    /// Whether `usage` is allowed only after its images are downscaled to [`MAX_SMALL_IMAGE_SIDE`].
    pub fn requires_downscaling(self, usage: Usage) -> bool {
        self.has_request_limits && usage.has_large_image && usage.image_count > MAX_IMAGES_OF_ANY_SIZE
    }

    pub fn allows_after_downscaling(self, usage: Usage) -> bool {
        let is_valid_request = usage.byte_count <= MAX_REQUEST_BYTES
            && usage.image_count <= MAX_REQUEST_IMAGES
            && (usage.message_count <= MAX_REQUEST_MESSAGES || self.max_tokens == 0);
        usage.weight <= self.get_max_weight() && (is_valid_request || !self.has_request_limits)
    }

    pub fn allows(self, usage: Usage) -> bool {
        self.allows_after_downscaling(usage) && !self.requires_downscaling(usage)
    }

    pub fn allows_messages(self, messages: &[Message]) -> bool {
        let allows_all = |measure: fn(&Message) -> Usage| {
            measure_suffix(messages, Usage::default(), measure, |usage| self.allows(usage)).start == 0
        };
        allows_all(Usage::estimate_upper_bound) || allows_all(Usage::from_message)
    }

    /// The longest suffix of `messages` that is allowed in addition to `reserved`.
    pub fn select_suffix(self, messages: &[Message], reserved: Usage) -> Suffix {
        measure_suffix(messages, reserved, Usage::from_message, |usage| self.allows(usage))
    }

    /// The longest suffix of `messages` that is allowed once its images are downscaled.
    pub fn select_suffix_for_downscaling(self, messages: &[Message]) -> Suffix {
        measure_suffix(messages, Usage::default(), Usage::from_message, |usage| self.allows_after_downscaling(usage))
    }
}

/// The newest messages of a slice.
pub(super) struct Suffix {
    pub start: usize,
    /// Includes the reserved usage.
    pub usage: Usage,
}

fn measure_suffix(
    messages: &[Message],
    reserved: Usage,
    measure: fn(&Message) -> Usage,
    is_allowed: impl Fn(Usage) -> bool,
) -> Suffix {
    let mut suffix = Suffix { start: messages.len(), usage: reserved };
    for message in messages.iter().rev() {
        let usage = suffix.usage + measure(message);
        if !is_allowed(usage) {
            break;
        }
        suffix = Suffix { start: suffix.start - 1, usage };
    }
    suffix
}
