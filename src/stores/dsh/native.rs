//! Backing up and relocating a DSH session.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use super::workspaces::WorkspaceIndex;
use super::{Dsh, paths, target};
use crate::changes::bundle::{BundleFile, SessionBundle};
use crate::changes::{IndexLayout, SessionArtifacts};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::dsh::get_image_path;
use crate::stores::native::{self, CwdChange, NativeFormat, Placement};
use crate::stores::{Home, Session};
use crate::support::json_prefix::JsonPrefix;
use crate::support::{compression, files, json_edit};
use crate::writers::dsh::compress_log;

const CACHE_FIELDS: [&str; 2] = ["record.identity.cwd", "record.rows.workingDirectory.val"];

fn is_log_location(location: &str) -> bool {
    paths::parse_log_version(location.as_ref()).is_some()
}

impl NativeFormat for Dsh {
    fn add_dependencies(
        &self,
        home: &Home,
        _: &Session,
        owned: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        for path in owned.paths.iter().filter(|path| paths::parse_log_version(path).is_some()) {
            let hashes = native::find_blob_hashes(path, "\"sha256:")?;
            shared.paths.extend(hashes.iter().filter_map(|sha256| get_image_path(&home.root, sha256)));
        }
        Ok(())
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        // The client rejects a log whose directory does not match its header, and a sub-agent can have another cwd.
        for file in bundle.files.clone().iter().filter(|file| is_log_location(&file.location)) {
            if let Some(new_cwd) = read_cwd(file)?.and_then(|cwd| change.map.map_path(&cwd)) {
                let directory = native::get_parent_location(&file.location);
                let project_name = paths::get_project_directory_name(&new_cwd);
                bundle.rename_location(
                    directory,
                    &format!("sessions/{project_name}/{}", files::get_name(directory.as_ref())),
                );
            }
        }
        let edit = |header: &[u8]| json_edit::replace_strings(header, &["cwd"], |path| change.map.map_path(path));
        bundle.edit_records(|location| is_log_location(location) && location.ends_with(".jsonl"), &edit)?;
        bundle.rewrite_files(
            |location| is_log_location(location) && location.ends_with(".zstd"),
            |file, new_path| rewrite_first_frame(&file.content_path, new_path, edit),
        )?;
        bundle.map_fields(".json", &CACHE_FIELDS, |path| change.map.map_path(path))
    }

    fn adapt_to_home(&self, bundle: &mut SessionBundle, Placement { home, cwd, .. }: &Placement) -> Result<()> {
        let is_compressed = compression::has_zstd_extension(bundle.main_location.as_ref());
        if target::find_compression(home)?.is_some_and(|uses_compression| uses_compression != is_compressed) {
            let cause =
                "this session and those of the home differ in compression, and DSH lists no session in such a home";
            return Err(Error::at(ErrorCode::UnknownSchema, &home.root, cause)
                .hint("restore it to another home with --target-home, or use `asb convert`"));
        }
        // The ID of a workspace differs between homes.
        let session_list = WorkspaceIndex::read(home).and_then(|index| index.find_session_list((*cwd)?));
        bundle.entries.retain_mut(|entry| {
            let is_in_workspace = matches!(&entry.index.layout, IndexLayout::Json { at, .. } if at.first().is_some_and(|key| key == "tables"));
            if is_in_workspace && let Some(session_list) = &session_list {
                entry.index = session_list.clone();
            }
            !is_in_workspace || session_list.is_some()
        });
        Ok(())
    }
}

fn read_cwd(log: &BundleFile) -> Result<Option<String>> {
    let input = compression::decompress_if_zstd(log.location.as_ref(), files::open_regular(&log.content_path)?.0)?;
    let mut header = Vec::new();
    BufReader::new(input).read_until(b'\n', &mut header)?;
    Ok(JsonPrefix::new(&header).get("cwd").and_then(|cwd| cwd.decode()))
}

/// The first frame is the header. The others are copied as they are.
fn rewrite_first_frame(path: &Path, new_path: &Path, edit: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Result<bool> {
    let mut decoder = zstd::Decoder::new(files::open_regular(path)?.0)?.single_frame();
    let mut header = Vec::new();
    std::io::copy(&mut std::io::Read::take(&mut decoder, files::MAX_DOCUMENT_SIZE), &mut header)?;
    let Some(header) = edit(&header) else { return Ok(false) };
    let mut output = fs_err::File::create_new(new_path)?;
    output.write_all(&compress_log(&header)?)?;
    std::io::copy(&mut decoder.finish(), &mut output)?;
    Ok(true)
}
