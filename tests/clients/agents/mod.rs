//! A driver for each client.

pub mod antigravity;
pub mod claude;
pub mod cline_cli;
pub mod codebuddy;
pub mod codex;
pub mod copilot;
pub mod droid;
pub mod dsh;
pub mod gemini;
pub mod goose;
pub mod grok;
pub mod hermes;
pub mod kilo;
pub mod kimi;
pub mod omp;
pub mod opencode;
pub mod opencode_v2;
pub mod pi;
pub mod qwen;
pub mod workbuddy;
