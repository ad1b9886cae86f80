//! End-to-end tests against the real clients: the sessions that they list, and the requests that they send to the model.
//!
//! `tests/clients/install` installs them and `tests/clients/run` runs these tests. A missing client is a failure.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../common/mod.rs"]
mod common;

mod agents;
mod checks;
mod cross_client;
mod handoff;
mod harness;
mod model;
mod update;
mod usage;
