//! Transfers a conversation from one coding agent's store to another's.
//!
//! [`catalog`] finds sessions, [`Session::read`] parses one into a [`Dialogue`], and [`convert`] writes it for another
//! agent inside a [`Transaction`]. The library never prints.
//!
//! ```no_run
//! use agent_session_bridge::{Env, Transaction, agent, catalog, convert};
//!
//! # fn main() -> agent_session_bridge::Result<()> {
//! let env = Env::of_process()?;
//! let (mut transaction, _recovered) = Transaction::begin(&env, || {})?;
//! let selector = catalog::Selector { from: Some(agent("codex")?), last: true, ..Default::default() };
//! let sessions = catalog::find(&env, &selector)?.sessions;
//! let options = convert::Options::new(agent("pi")?);
//! for outcome in convert::run(&env, sessions, &options, Some(&mut transaction), &|| {})? {
//!     println!("{}", outcome.result?.resume.join(" "));
//! }
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

pub mod activity;
pub mod backup;
pub mod catalog;
mod changes;
pub mod convert;
pub mod cut;
pub mod dialogue;
pub mod doctor;
mod env;
mod error;
pub mod export;
pub mod manifest;
pub mod native;
pub mod quota;
mod readers;
pub mod resume;
pub mod search;
pub mod skill;
mod stores;
mod support;
pub mod tree;
pub mod usage;
mod writers;

pub use cut::Transaction;
pub use dialogue::Dialogue;
pub use env::{Env, Project};
pub use error::{Error, ErrorCode, Result};
pub use readers::{ParsedSession, ReadOptions};
pub use stores::{AGENTS, Agent, Evidence, Home, ListError, Session, agent};
