//! A task's working directory, from the `<environment_details>` in the raw bytes of either array.

use std::io::Read;
use std::path::Path;

use memchr::memmem::{find, find_iter};

use crate::support::{files, json};

/// The first `<environment_details>` nearly always ends within this many bytes.
const PREFIX_SIZE: u64 = 16 << 10;
const HEADINGS: [&[u8]; 2] = [b"# Current Working Directory (", b"# Current Workspace Directory ("];

pub fn read_cwd(path: &Path) -> Option<String> {
    let mut prefix = Vec::new();
    files::open_text(path).ok()?.file.take(PREFIX_SIZE).read_to_end(&mut prefix).ok()?;
    find_cwd(&prefix).or_else(|| find_cwd(&files::read_bytes(path).ok()?))
}

fn find_cwd(bytes: &[u8]) -> Option<String> {
    let (before, details) = bytes.split_at(find(bytes, b"<environment_details>")?);
    let after_heading = find_iter(details, b"# Current Work")
        .find_map(|offset| HEADINGS.iter().find_map(|heading| details[offset..].strip_prefix(*heading)))?;
    let cwd = unescape_json(&after_heading[..find(after_heading, b") Files")?])?;
    // A UI message has the request as JSON text inside JSON, so the path is escaped twice.
    if find(before, br#"\"request\""#).is_some() && find(before, br#""role""#).is_none() {
        unescape_json(cwd.as_bytes())
    } else {
        Some(cwd)
    }
}

fn unescape_json(escaped: &[u8]) -> Option<String> {
    json::parse_document(&[b"\"", escaped, b"\""].concat()).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::find_cwd;

    #[test]
    fn cwd_is_decoded_from_single_and_double_escaping() {
        let details = "<environment_details>\n# Current Workspace Directory (C:\\new (old)) Files\na\n";
        for record in
            [json!({"role": "user", "content": details}), json!({"text": json!({"request": details}).to_string()})]
        {
            assert_eq!(find_cwd(record.to_string().as_bytes()).unwrap(), r"C:\new (old)");
        }
    }
}
