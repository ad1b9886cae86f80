//! For each agent: where its home is, which sessions it has, what belongs to one, and whether it is open.

mod agent;
mod anthology;
mod listing;
mod registry;
mod sample;
mod session;

mod aider;
mod antigravity;
mod chatgpt;
mod claude;
mod cline;
mod cline_cli;
mod codex;
mod continue_dev;
mod copilot;
mod crush;
mod cursor;
mod cursor_cli;
mod dialogue;
mod droid;
mod goose;
mod grok;
mod grok_bot;
mod kilo;
mod kimi;
mod opencode;
mod pi;
mod workbuddy;
mod qoder;
mod iflow;
mod hermes;
mod codebuddy;
mod roo;
mod warp;
mod zcode;
mod zed;

pub use agent::{Agent, Evidence};
pub(crate) use agent::{Destination, Store, Target, Writer};
pub use listing::Problem;
pub(crate) use listing::{Entry, Listing, Query};
pub use registry::{AGENTS, agent};
pub(crate) use sample::{Likeness, Sample};
pub use session::{Home, Session};
