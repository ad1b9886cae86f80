//! The formats that several agents share. Nothing here imports an agent's module.

pub mod claude;
pub mod cline;
pub mod codebuddy;
pub mod cursor;
pub mod gemini_chat;
pub mod opencode;
pub mod pi;
