//! For each format: native records to a [`Dialogue`](crate::dialogue::Dialogue) and counted losses.
//! A reader changes nothing on disk.
//!
//! Readers take a client's wrappers off a text. Where a person's own text only looks wrapped, the writer puts
//! `"asbVerbatim": true` on the record, and the reader leaves that text alone.

mod anthropic;
mod anthropic_usage;
mod builder;
mod camel_case_usage;
pub mod dialects;
mod document;
mod elements;
mod event;
mod key_paths;
mod labelled_answers;
mod questions;
mod rows;
mod shell_markup;
pub mod summaries;
mod timeline;
mod tool_detail;
mod tree;
mod unknown;
mod usage_columns;

pub mod aider;
pub mod antigravity;
pub mod chatgpt;
pub mod cline_cli;
pub mod codex;
pub mod continue_dev;
pub mod copilot;
pub mod crush;
pub mod cursor;
pub mod cursor_cli;
pub mod dialogue;
pub mod droid;
pub mod dsh;
pub mod goose;
pub mod grok;
pub mod grok_bot;
pub mod hermes;
pub mod kimi;
pub mod omp;
pub mod qwen;
pub mod vibe;
pub mod warp;
pub mod zcode;
pub mod zed;

pub use builder::{AppendCursor, DialogueBuilder, ParsedSession, ReadOptions};
pub use event::Event;
pub use timeline::{Position, Timeline};
pub use tool_detail::ToolDetail;
use unknown::classify_unknown;
