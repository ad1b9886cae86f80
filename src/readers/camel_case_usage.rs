//! The usage object with camel-case keys that many clients store. They differ only in the names of some keys.

use serde::Deserialize;

use crate::activity::usage::TokenCounts;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CamelCaseUsage {
    input_tokens: Option<u64>,
    #[serde(alias = "cachedReadTokens")]
    cache_read_tokens: Option<u64>,
    #[serde(alias = "cacheCreationTokens")]
    cache_write_tokens: Option<u64>,
    output_tokens: Option<u64>,
    #[serde(alias = "thinkingTokens")]
    reasoning_tokens: Option<u64>,
}

impl CamelCaseUsage {
    /// The counts as they are stored. Whether the input includes the cache depends on the client.
    pub fn get_counts(&self) -> TokenCounts {
        TokenCounts {
            input: self.input_tokens,
            cache_read: self.cache_read_tokens,
            cache_write: self.cache_write_tokens,
            output: self.output_tokens,
            reasoning: self.reasoning_tokens,
        }
    }
}
