//! Project paths as clients record them, on this operating system or another.

use std::path::{Path, PathBuf};

use super::{files, text};

/// The last component of `path`, which can be a path of any operating system.
pub fn get_file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// Whether a recorded path is absolute on a drive of this system. Accessing a network path can hang, and sends the
/// user's credentials to the host in that path.
pub fn is_local(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let is_network = is_windows(&text) && !has_drive(strip_verbatim_prefix(&text));
    path.is_absolute() && !is_other_os_path(&text) && !is_network
}

pub fn canonicalize_local(path: &Path) -> Option<PathBuf> {
    if is_local(path) { files::canonicalize_simplified(path).ok() } else { None }
}

/// Whether two recorded paths are equal after normalization.
pub fn is_same_path(left: &str, right: &str) -> bool {
    normalize_components(left) == normalize_components(right)
}

/// Whether `path` is absolute on another operating system. Such a path must never be joined to a local directory.
pub fn is_other_os_path(path: &str) -> bool {
    if cfg!(windows) { path.starts_with('/') && !is_windows(path) } else { is_windows(path) }
}

pub fn is_windows(path: &str) -> bool {
    has_drive(path) || path.starts_with(r"\\") || path.starts_with("//")
}

fn has_drive(path: &str) -> bool {
    matches!(path.as_bytes(), [letter, b':'] | [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}

/// Removes the prefix that disables the path length limit of Windows.
fn strip_verbatim_prefix(path: &str) -> &str {
    [r"\\?\UNC\", r"\\?\", "//?/UNC/", "//?/"].iter().find_map(|prefix| path.strip_prefix(prefix)).unwrap_or(path)
}

/// A Windows path without its verbatim prefix, which is the form in which clients get their working directory.
pub fn to_non_verbatim(path: &str) -> String {
    match strip_verbatim_prefix(path) {
        rest if rest.len() < path.len() && !has_drive(rest) => format!(r"\\{rest}"),
        rest => rest.to_owned(),
    }
}

/// Converts a Windows path to lower case, since Windows paths are case-insensitive.
pub fn fold_windows_case(path: &str) -> String {
    if is_windows(path) { path.to_lowercase() } else { path.to_owned() }
}

pub fn split_components(path: &str) -> impl Iterator<Item = &str> {
    let separators: &[char] = if is_windows(path) { &['/', '\\'] } else { &['/'] };
    strip_verbatim_prefix(path).split(separators).filter(|component| !matches!(*component, "" | "."))
}

pub fn normalize_components(path: &str) -> Vec<String> {
    let fold_case = if is_windows(path) { str::to_lowercase } else { str::to_owned };
    // macOS reports one name in NFC or in NFD, depending on the API.
    split_components(path).map(|name| fold_case(&text::to_nfc(name))).collect()
}

/// The path of a `file:` URI, from any operating system.
pub fn from_file_uri(uri: &str) -> Option<String> {
    let rest = percent_encoding::percent_decode_str(uri.strip_prefix("file://")?).decode_utf8().ok()?;
    let rest = rest.strip_prefix("localhost").filter(|path| path.starts_with('/')).unwrap_or(&rest);
    Some(match rest.strip_prefix('/') {
        Some(path) if has_drive(path) => path.replace('/', "\\"),
        Some(_) => rest.to_owned(),
        None if has_drive(rest) => rest.replace('/', "\\"),
        None => format!(r"\\{}", rest.replace('/', "\\")),
    })
}

/// `path` and its ancestors except the root, in the syntax of the system that recorded it.
pub fn iter_ancestors(path: &str) -> impl Iterator<Item = &str> {
    let separators: &[char] = if is_windows(path) { &['/', '\\'] } else { &['/'] };
    std::iter::successors(Some(path), move |child| {
        let (parent, _) = child.rsplit_once(separators)?;
        parent.contains(separators).then_some(parent)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_path_is_not_local() {
        assert!(is_local(&std::env::temp_dir()));
        for path in [r"\\srv\share\a.png", r"\\?\UNC\srv\share", "//srv/share", "a.png"] {
            assert!(!is_local(Path::new(path)), "{path}");
        }
    }

    #[test]
    fn the_verbatim_prefix_is_removed() {
        assert_eq!(to_non_verbatim(r"\\?\C:\shop"), r"C:\shop");
        assert_eq!(to_non_verbatim(r"\\?\UNC\srv\share"), r"\\srv\share");
    }

    #[test]
    fn unix_windows_and_unc_file_uris_are_decoded() {
        assert_eq!(from_file_uri("file:///home/dev/my%20shop").unwrap(), "/home/dev/my shop");
        assert_eq!(from_file_uri("file:///c%3A/work/shop").unwrap(), r"c:\work\shop");
        assert_eq!(from_file_uri("file://srv/share").unwrap(), r"\\srv\share");
        assert_eq!(from_file_uri("vscode-remote://ssh/x"), None);
    }
}
