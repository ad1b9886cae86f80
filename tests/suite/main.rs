//! Tests of the binary, in temporary home directories. They need no installed client.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../common/mod.rs"]
mod common;

mod agents;
mod browser;
mod concurrency;
mod deletion;
mod detection;
mod docs;
mod export;
mod fault_injection;
mod faults;
mod fixtures;
mod handoff;
mod input;
mod interactive;
mod large_sessions;
mod layers;
mod leaks;
mod links;
mod live_context;
mod malformed_input;
mod native;
mod operation_sequences;
mod operations;
mod round_trip;
mod routes;
mod search;
mod selection;
mod snapshots;
mod stored_keys;
mod tree;
mod update;
mod usage;
mod windows;
