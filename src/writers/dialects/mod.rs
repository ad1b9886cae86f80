//! The formats that several agents share. Nothing here imports an agent's module.

pub mod anthropic;
pub mod codebuddy;
pub mod google_parts;
pub mod opencode;
pub mod pi;
