//! The name of a project's directory in Grok's store.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::support::{files, text};

const ESCAPED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const MAX_NAME_LENGTH: usize = 255;
const MAX_SLUG_LENGTH: usize = 40;
const HASH_LENGTH: usize = 16;

#[derive(Debug, PartialEq)]
pub struct ProjectDirectory {
    pub name: String,
    /// Whether `name` is a slug and a hash, because the percent-encoded path exceeds [`MAX_NAME_LENGTH`].
    pub is_hashed: bool,
}

impl ProjectDirectory {
    pub fn from_cwd(cwd: &str) -> Self {
        let encoded = utf8_percent_encode(cwd, ESCAPED_CHARACTERS).to_string();
        if encoded.len() <= MAX_NAME_LENGTH {
            return Self { name: encoded, is_hashed: false };
        }
        let slug = text::to_slug(files::get_name(Path::new(cwd)), "");
        let slug = if slug.is_empty() { "workspace" } else { text::truncate_chars(&slug, MAX_SLUG_LENGTH) };
        let hash = blake3::hash(cwd.as_bytes()).to_hex();
        Self { name: format!("{slug}-{}", text::truncate_chars(&hash, HASH_LENGTH)), is_hashed: true }
    }
}

#[cfg(test)]
mod tests {
    use super::ProjectDirectory;

    #[test]
    fn a_short_path_is_percent_encoded() {
        assert_eq!(ProjectDirectory::from_cwd("/home/dev/店 a_b-c.d~").name, "%2Fhome%2Fdev%2F%E5%BA%97%20a_b-c.d~");
        let expected = ProjectDirectory { name: "C%3A%5Cwork%5Cshop".into(), is_hashed: false };
        assert_eq!(ProjectDirectory::from_cwd(r"C:\work\shop"), expected);
    }

    #[test]
    fn a_long_path_becomes_a_slug_and_a_hash() {
        let ProjectDirectory { name, is_hashed } =
            ProjectDirectory::from_cwd(&format!("/{}/My Shop!", "店".repeat(30)));
        assert!(is_hashed && name.starts_with("my-shop-") && name.len() == 24, "{name}");
        assert!(ProjectDirectory::from_cwd(&format!("/{}", "店".repeat(30))).name.starts_with("workspace-"));
    }
}
