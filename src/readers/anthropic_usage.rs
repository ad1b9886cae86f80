//! The `usage` object of Anthropic's Messages API, which several clients store unchanged.

use serde::Deserialize;

use crate::activity::usage::TokenCounts;

#[derive(Deserialize)]
pub struct AnthropicUsage {
    input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    output_tokens_details: Option<OutputDetails>,
    cache_creation: Option<CacheCreation>,
}

#[derive(Deserialize)]
struct OutputDetails {
    thinking_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct CacheCreation {
    ephemeral_1h_input_tokens: Option<u64>,
}

impl AnthropicUsage {
    pub fn get_hour_cache_write_tokens(&self) -> u64 {
        self.cache_creation.as_ref().and_then(|creation| creation.ephemeral_1h_input_tokens).unwrap_or(0)
    }
}

impl From<&AnthropicUsage> for TokenCounts {
    fn from(usage: &AnthropicUsage) -> Self {
        Self {
            input: usage.input_tokens,
            cache_read: usage.cache_read_input_tokens,
            cache_write: usage.cache_creation_input_tokens,
            output: usage.output_tokens,
            reasoning: usage.output_tokens_details.as_ref().and_then(|details| details.thinking_tokens),
        }
    }
}
