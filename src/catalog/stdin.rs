//! A session on standard input. Readers need a file, so it is copied to a private temporary one.

use std::io::{self, Read};
use std::path::PathBuf;

use crate::error::Result;
use crate::support::json_prefix::JsonPrefix;
use crate::support::temp_directory::TempDirectory;
use crate::support::{files, sqlite};

/// The INPUT argument that selects standard input.
pub const STDIN: &str = "-";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// The extension is chosen from this many bytes.
const PREFIX_SIZE: u64 = 1 << 20;

/// Returns the temporary directory and the file in it. The file gets an extension, by which some formats are detected.
pub fn spool_stdin() -> Result<(TempDirectory, PathBuf)> {
    let directory = TempDirectory::create()?;
    let temp_path = directory.path().join("stdin");
    io::copy(&mut io::stdin().lock(), &mut fs_err::File::create(&temp_path)?)?;
    let mut prefix = Vec::new();
    files::open_text(&temp_path)?.file.take(PREFIX_SIZE).read_to_end(&mut prefix)?;
    let path = temp_path.with_extension(choose_extension(&prefix));
    fs_err::rename(&temp_path, &path)?;
    Ok((directory, path))
}

fn choose_extension(prefix: &[u8]) -> &'static str {
    let text = files::strip_bom(prefix).trim_ascii();
    match text.first() {
        _ if prefix.starts_with(sqlite::MAGIC) => "db",
        _ if prefix.starts_with(ZSTD_MAGIC) => "jsonl.zst",
        Some(b'{') if JsonPrefix::new(text).get_complete_bytes().is_some_and(|first| first.len() < text.len()) => {
            "jsonl"
        }
        Some(b'{' | b'[') => "json",
        Some(b'<') => "html",
        _ => "md",
    }
}
