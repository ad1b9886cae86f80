//! The images that ZCode stores as files, and to which a part refers by `zcode-artifact://<session>/<artifact>`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::dialogue::Image;
use crate::support::files;

pub const ARTIFACT_SCHEME: &str = "zcode-artifact://";
const MAX_ARTIFACT_SIZE: u64 = 96 << 20;

/// The form of `session_id` that the client uses in the names of files and directories.
pub fn sanitize_session_id(session_id: &str) -> String {
    session_id.replace(|c: char| !(c.is_ascii_alphanumeric() || "._-".contains(c)), "_")
}

pub(super) struct AttachmentStore<'a> {
    artifacts_directory: Option<&'a Path>,
    /// The files of each session's subdirectory, which is listed once.
    paths_by_directory_name: HashMap<String, Vec<PathBuf>>,
}

impl<'a> AttachmentStore<'a> {
    pub fn new(artifacts_directory: Option<&'a Path>) -> Self {
        Self { artifacts_directory, paths_by_directory_name: HashMap::new() }
    }

    /// The image at `uri`. Its file contains a data URL.
    pub fn read_image(&mut self, uri: &str) -> Option<Image> {
        let (encoded_session_id, encoded_artifact_id) = uri.strip_prefix(ARTIFACT_SCHEME)?.split_once('/')?;
        let directory_name = sanitize_session_id(&percent_decode_str(encoded_session_id).decode_utf8_lossy());
        let artifact_id = percent_decode_str(encoded_artifact_id).decode_utf8_lossy();
        if !files::is_single_component(&directory_name) || artifact_id.is_empty() {
            return None;
        }
        let directory = self.artifacts_directory?.join(&directory_name);
        let paths = self
            .paths_by_directory_name
            .entry(directory_name)
            .or_insert_with(|| files::list_directory(&directory).unwrap_or_default());
        let path = paths.iter().find(|path| files::get_name(path).contains(&*artifact_id))?;
        let bytes = files::read_with_limit(path, MAX_ARTIFACT_SIZE).ok()?;
        let image = Image::from_data_url(str::from_utf8(files::strip_bom(&bytes)).ok()?.trim())?;
        image.validate()?;
        Some(image)
    }
}
