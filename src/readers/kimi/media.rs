//! The images that a Kimi Code session stores outside its log.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::dialogue::Image;
use crate::support::{files, json};

const IMAGE_EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];

#[derive(Clone, Copy)]
pub struct MediaDirectories<'a> {
    agent_directory: &'a Path,
    session_directory: &'a Path,
}

#[derive(Deserialize)]
struct MediaMetadata {
    /// The name of the media file.
    key: String,
}

/// `None` if `name` would lead out of `directory`.
fn join_child(directory: &Path, name: &str) -> Option<PathBuf> {
    files::is_single_component(name).then(|| directory.join(name))
}

impl<'a> MediaDirectories<'a> {
    /// `None` if `log_path` is not in a session's directory.
    pub fn from_log_path(log_path: &'a Path) -> Option<Self> {
        let agent_directory = log_path.parent()?;
        let session_directory = agent_directory.parent().filter(|parent| parent.ends_with("agents"))?.parent()?;
        Some(Self { agent_directory, session_directory })
    }

    pub fn load_image(self, url: &str) -> Option<Image> {
        if let Some(reference) = url.strip_prefix("blobref:") {
            return Image::from_file(&join_child(&self.agent_directory.join("blobs"), reference.rsplit_once(';')?.1)?);
        }
        let id = url.strip_prefix("kimi-file://")?.split('?').next()?;
        let media_directory = self.session_directory.join("media");
        match json::read_file::<MediaMetadata>(&join_child(&media_directory.join("meta"), &format!("{id}.json"))?) {
            Ok(metadata) => Image::from_file(&join_child(&media_directory, &metadata.key)?),
            Err(_) => IMAGE_EXTENSIONS
                .iter()
                .find_map(|extension| Image::from_file(&join_child(&media_directory, &format!("{id}.{extension}"))?)),
        }
    }
}
