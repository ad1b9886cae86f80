//! Images, kept in base64 because nearly every store uses that encoding.

mod transcode;

use std::path::Path;

use imagesize::ImageType;
use serde::{Deserialize, Serialize};

use crate::support::{base64, files, project_paths};

/// The size limit of an image file that is read.
const MAX_IMAGE_FILE_SIZE: u64 = 64 << 20;
/// Providers reject a request that contains a larger image, on every later turn too.
pub(super) const MAX_BASE64_LENGTH: usize = 5 << 20;
/// Enough base64 for the header of any type but JPEG, whose dimensions follow its metadata segments.
const INITIAL_HEADER_LENGTH: usize = 1024;

/// An image that a user attached.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// Its media type, such as `image/png`.
    pub mime: String,
    /// Its bytes in standard base64.
    pub data: String,
}

/// The type and the dimensions in the header of an image.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ImageMetadata {
    pub mime: &'static str,
    pub width: usize,
    pub height: usize,
}

impl ImageMetadata {
    /// `None` unless the bytes are PNG, JPEG, GIF or WebP, the types that every provider accepts.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mime = match imagesize::image_type(bytes).ok()? {
            ImageType::Png => "image/png",
            ImageType::Jpeg => "image/jpeg",
            ImageType::Gif => "image/gif",
            ImageType::Webp => "image/webp",
            _ => return None,
        };
        let imagesize::ImageSize { width, height } = imagesize::blob_size(bytes).ok()?;
        Some(Self { mime, width, height })
    }

    pub fn get_longest_side(self) -> usize {
        self.width.max(self.height)
    }
}

impl Image {
    /// The image in `bytes`, or `None` if they are not PNG, JPEG, GIF or WebP.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self { mime: ImageMetadata::parse(bytes)?.mime.into(), data: base64::encode(bytes) })
    }

    /// The image in a file. A session can name any path, so a file that is not an image gives `None`.
    pub(crate) fn from_file(path: &Path) -> Option<Self> {
        Self::from_bytes(&files::read_with_limit(path, MAX_IMAGE_FILE_SIZE).ok()?)
    }

    /// [`Self::from_file`] for a path that a session records, if it is local.
    pub(crate) fn from_recorded_path(path: &str) -> Option<Self> {
        let path = Path::new(path);
        if project_paths::is_local(path) { Self::from_file(path) } else { None }
    }

    /// The image in a `data:image/…;base64,` URL.
    pub(crate) fn from_data_url(url: &str) -> Option<Self> {
        let (header, data) = url.strip_prefix("data:")?.split_once(',')?;
        let mime = header.strip_suffix(";base64")?.split(';').next()?;
        Some(Self { mime: mime.into(), data: data.into() })
    }

    /// The image as a `data:` URL.
    pub(crate) fn to_data_url(&self) -> String {
        ["data:", &self.mime, ";base64,", &self.data].concat()
    }

    /// The bytes, or `None` if `data` is not base64.
    pub fn decode_bytes(&self) -> Option<Vec<u8>> {
        base64::decode(&self.data)
    }

    /// Decodes only as much of `data` as the header needs, so the remainder can be invalid.
    pub(crate) fn read_metadata(&self) -> Option<ImageMetadata> {
        let mut length = INITIAL_HEADER_LENGTH;
        while length < self.data.len() {
            if let Some(metadata) = ImageMetadata::parse(&base64::decode(&self.data.as_bytes()[..length])?) {
                return Some(metadata);
            }
            length = length.saturating_mul(8);
        }
        ImageMetadata::parse(&self.decode_bytes()?)
    }

    /// [`Self::read_metadata`], if all of `data` is base64.
    pub(crate) fn validate(&self) -> Option<ImageMetadata> {
        if base64::is_valid(&self.data) { self.read_metadata() } else { None }
    }
}
