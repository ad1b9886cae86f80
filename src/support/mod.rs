//! Format-independent utilities. None of them modifies an existing file.

pub mod ascii_search;
pub mod base64;
mod blocks;
pub mod compression;
pub mod files;
pub mod hash;
pub mod json;
pub mod json_edit;
pub mod json_prefix;
pub mod json_repair;
pub mod jsonl;
pub mod marked_lines;
pub mod pipeline;
pub mod prefilter;
pub mod process;
pub mod project_paths;
pub mod protobuf;
pub mod running_programs;
pub mod sqlite;
pub mod temp_directory;
pub mod text;
pub mod threads;
pub mod time;
pub mod tree;
pub mod writeback;
