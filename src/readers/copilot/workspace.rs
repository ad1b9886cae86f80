//! The YAML file in which Copilot stores a session's name and cwd.

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use super::LOG_FILE;
use crate::support::{files, text, time};

pub const WORKSPACE_FILE: &str = "workspace.yaml";

#[derive(Default)]
pub struct WorkspaceMetadata {
    pub title: Option<String>,
    pub cwd: Option<String>,
    pub updated: Option<Timestamp>,
}

impl WorkspaceMetadata {
    /// Reads the file in the directory of `log_path`. Copilot lists and resumes a session without it, so a missing or
    /// corrupt file is not an error.
    pub fn read(log_path: &Path) -> Self {
        if !log_path.ends_with(LOG_FILE) {
            return Self::default();
        }
        files::read_text(&log_path.with_file_name(WORKSPACE_FILE)).map_or_default(|yaml| Self::parse(&yaml))
    }

    fn parse(yaml: &str) -> Self {
        let mut scalars = parse_top_level_scalars(yaml);
        let mut take_scalar = |key| text::non_blank(scalars.remove(key));
        Self {
            title: take_scalar("name").or_else(|| take_scalar("summary")),
            cwd: take_scalar("cwd"),
            updated: take_scalar("updated_at").and_then(|updated| time::parse_timestamp(&updated)),
        }
    }
}

/// The scalars of the outermost mapping, up to the first syntax error. No tree is built, so aliases are not expanded.
pub fn parse_top_level_scalars(yaml: &str) -> HashMap<String, String> {
    let mut parser = Parser::new_from_str(yaml);
    let mut depth = 0_usize;
    // Alternating keys and values. A value that is null or not a scalar is empty.
    let mut nodes = Vec::new();
    while let Ok((event, _)) = parser.next_token() {
        match event {
            Event::StreamEnd | Event::DocumentEnd => break,
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                if depth == 1 {
                    nodes.push(String::new());
                }
                depth += 1;
            }
            Event::MappingEnd | Event::SequenceEnd => depth = depth.saturating_sub(1),
            _ if depth != 1 => {}
            Event::Scalar(text, style, ..) if style != TScalarStyle::Plain || !matches!(&*text, "null" | "~") => {
                nodes.push(text);
            }
            _ => nodes.push(String::new()),
        }
    }
    let mut nodes = nodes.into_iter();
    std::iter::from_fn(|| nodes.next().zip(nodes.next())).collect()
}

#[cfg(test)]
mod tests {
    use super::WorkspaceMetadata;

    #[test]
    fn parses_every_scalar_style() {
        let parse_title = |yaml| WorkspaceMetadata::parse(yaml).title;
        assert_eq!(parse_title("name: 'It''s: 价'\r\n").unwrap(), "It's: 价");
        assert_eq!(parse_title("name: |-\n  a\n  b\ncwd: /x\n").unwrap(), "a\nb");
        assert_eq!(parse_title("name: >-\n  a\n  b\n").unwrap(), "a b");
        assert_eq!(parse_title("git: {name: x}\nname: null\nsummary: 2024\n").unwrap(), "2024");
        assert_eq!(parse_title("name: 'unclosed"), None);
        assert_eq!(WorkspaceMetadata::parse(r"cwd: C:\work\shop").cwd.unwrap(), r"C:\work\shop");
    }
}
