//! Reading the permission mode from Goose's configuration.

use yaml_rust2::parser::{Event, Parser};

use super::paths::get_config_directory;
use crate::stores::Home;
use crate::support::files;

const MODE_KEY: &str = "GOOSE_MODE";
/// The first is the client's default.
const MODES: [&str; 4] = ["auto", "approve", "smart_approve", "chat"];

/// A session stores its mode, and the column's default would let it run every tool without approval.
pub fn find_permission_mode(home: &Home) -> &'static str {
    let configured_mode = home.env.get_variable(MODE_KEY).map(str::to_owned).or_else(|| {
        let content = files::read_bytes(&get_config_directory(home).join("config.yaml")).ok()?;
        find_top_level_value(str::from_utf8(&content).ok()?, MODE_KEY)
    });
    MODES.into_iter().find(|&mode| configured_mode.as_deref() == Some(mode)).unwrap_or(MODES[0])
}

/// Reads events, because loading a document would expand its aliases.
fn find_top_level_value(yaml: &str, key: &str) -> Option<String> {
    let mut parser = Parser::new_from_str(yaml);
    let mut depth = 0;
    let mut is_after_key = false;
    loop {
        match parser.next_token().ok()?.0 {
            Event::Scalar(value, ..) if is_after_key => return Some(value),
            Event::Scalar(value, ..) => is_after_key = depth == 1 && value == key,
            Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            Event::StreamEnd => return None,
            _ => {}
        }
    }
}
