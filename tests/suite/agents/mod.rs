//! What is particular to each agent's store.

mod aider;
mod antigravity;
mod chatgpt;
mod claude;
mod cline;
mod cline_cli;
mod codebuddy;
mod codex;
mod copilot;
mod crush;
mod cursor_cli;
mod droid;
mod dsh;
mod gemini;
mod goose;
mod grok;
mod grok_bot;
mod hermes;
mod kimi;
mod opencode;
mod pi;
mod qwen;
mod read_only;
mod workbuddy;
mod zcode;
mod zed;
