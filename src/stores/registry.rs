//! The registry of agents.

use super::Agent;
use crate::error::{Error, ErrorCode, Result};

/// Every agent. If a file matches two formats equally well, the earlier agent reads it.
pub static AGENTS: &[&Agent] = &[
    &super::codex::AGENT,
    &super::pi::AGENT,
    &super::dsh::AGENT,
    &super::opencode::AGENT,
    &super::qwen::AGENT,
    &super::claude::AGENT,
    &super::workbuddy::AGENT,
    &super::antigravity::CLI,
    &super::antigravity::DESKTOP,
    &super::zcode::AGENT,
    &super::codebuddy::AGENT,
    &super::gemini::AGENT,
    &super::copilot::AGENT,
    &super::kimi::AGENT,
    &super::grok::AGENT,
    &super::hermes::AGENT,
    &super::omp::AGENT,
    &super::cursor::AGENT,
    &super::cursor_cli::AGENT,
    &super::cline::AGENT,
    &super::cline_cli::AGENT,
    &super::roo::AGENT,
    &super::kilo::AGENT,
    &super::goose::AGENT,
    &super::continue_dev::AGENT,
    &super::zed::AGENT,
    &super::warp::AGENT,
    &super::qoder::AGENT,
    &super::iflow::AGENT,
    &super::grok_bot::AGENT,
    &super::droid::AGENT,
    &super::crush::AGENT,
    &super::vibe::AGENT,
    &super::aider::AGENT,
    &super::chatgpt::AGENT,
    &super::dialogue::AGENT,
];

/// Words that people add to an agent's name, as in `claude-code` or `github-copilot-cli`.
const NAME_AFFIXES: [&str; 11] =
    ["code", "cli", "agent", "coding", "build", "ai", "openai", "anthropic", "google", "github", "dev"];

/// The agent with this name or label, in any case, with any punctuation, and with or without [`NAME_AFFIXES`].
pub fn agent(name: &str) -> Result<&'static Agent> {
    if let Some(agent) = AGENTS.iter().find(|agent| agent.name == name) {
        return Ok(agent);
    }
    // `cursor-cli` is not `cursor`, so the affixes are ignored only if nothing matches with them.
    for ignored_words in [&[][..], &NAME_AFFIXES] {
        let requested = get_name_variants(name, ignored_words);
        for agent in AGENTS {
            let mut variants =
                [agent.name, agent.label].into_iter().flat_map(|name| get_name_variants(name, ignored_words));
            if variants.any(|variant| requested.contains(&variant)) {
                return Ok(agent);
            }
        }
    }
    Err(Error::new(ErrorCode::Unsupported, format!("unknown agent `{name}`")))
}

/// The normalized `name`, with and without `ignored_words`.
fn get_name_variants(name: &str, ignored_words: &[&str]) -> [String; 2] {
    [normalize_name(name, &[]), normalize_name(name, ignored_words)]
}

fn normalize_name(name: &str, ignored_words: &[&str]) -> String {
    let lowercase = name.to_lowercase();
    lowercase.split([' ', '-', '_', '.']).filter(|word| !ignored_words.contains(word)).collect()
}

#[cfg(test)]
mod tests {
    use super::agent;

    #[test]
    fn name_variants_resolve_to_the_agent() {
        for (name, expected) in [
            ("Claude", "claude"),
            ("claude-code", "claude"),
            ("ClaudeCode", "claude"),
            ("open_code", "opencode"),
            ("codex-cli", "codex"),
            ("github-copilot", "copilot"),
            ("kimi-cli", "kimi"),
            ("Cursor CLI", "cursor-cli"),
        ] {
            assert_eq!(agent(name).unwrap().name, expected);
        }
        assert!(agent("code").is_err() && agent("").is_err());
    }
}
