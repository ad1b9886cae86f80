//! Finds the uploaded images of a ChatGPT export.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::dialogue::Image;
use crate::support::files;

/// The uploads in the directory of an export and in its direct subdirectories, sorted by name. Listed on first use.
#[derive(Default)]
pub struct UploadIndex(OnceLock<Vec<PathBuf>>);

impl UploadIndex {
    /// The image whose file name starts with `file_id`.
    pub fn load_image(&self, export_path: &Path, file_id: &str) -> Option<Image> {
        if !is_file_id(file_id) {
            return None;
        }
        let paths = self.0.get_or_init(|| list_uploads(files::get_parent(export_path)));
        for path in &paths[paths.partition_point(|path| files::get_name(path) < file_id)..] {
            let suffix = files::get_name(path).strip_prefix(file_id)?;
            let has_longer_id = suffix.starts_with(|character: char| character.is_ascii_alphanumeric());
            if !has_longer_id && let Some(image) = Image::from_file(path) {
                return Some(image);
            }
        }
        None
    }
}

fn list_uploads(directory: &Path) -> Vec<PathBuf> {
    let mut paths = files::list_directory(directory).unwrap_or_default();
    let nested_paths: Vec<_> = paths.iter().flat_map(|path| files::list_directory(path).unwrap_or_default()).collect();
    paths.extend(nested_paths);
    paths.retain(|path| is_file_id(files::get_name(path)));
    paths.sort_by_cached_key(|path| files::get_name(path).to_owned());
    paths
}

fn is_file_id(text: &str) -> bool {
    text.strip_prefix("file-").or(text.strip_prefix("file_")).is_some_and(|rest| !rest.is_empty())
}
