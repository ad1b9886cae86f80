//! The sentences that describe operations on a terminal.

use std::collections::HashMap;
use std::io::{self, Write};

use agent_session_bridge::Env;
use agent_session_bridge::cut::{self, Journal, Operation, SessionLabel, SessionLocator};

use super::console::{ACCENT, Console};
use super::format::format_age;
use super::table::truncate_to_width;

const MAX_TITLE_WIDTH: usize = 48;

/// The name of each operation's session, by operation ID.
pub struct SessionNames(HashMap<String, SessionLabel>);

impl SessionNames {
    /// Looks up nothing for JSON output, which has no titles.
    pub fn find(env: &Env, journal: &Journal, operations: &[&Operation], console: &Console) -> Self {
        if console.is_json {
            return Self(HashMap::new());
        }
        let ids = operations.iter().map(|operation| operation.id.clone());
        Self(ids.zip(cut::find_labels(env, journal, operations)).collect())
    }

    pub fn has_target(&self, operation: &Operation) -> bool {
        self.0.get(&operation.id).is_some_and(|label| label.has_target)
    }

    /// The quoted title, or else the ID.
    pub fn format_title(&self, operation: &Operation) -> String {
        match self.0.get(&operation.id).and_then(|label| label.title.as_ref()) {
            Some(title) => format!("\"{}\"", truncate_to_width(title, MAX_TITLE_WIDTH)),
            None => format!("session {}", get_main_locator(operation).id),
        }
    }

    /// The title, followed by the agent and the age of the last message.
    pub fn format_name(&self, operation: &Operation) -> String {
        let agent = get_agent_label(get_main_locator(operation));
        match self.0.get(&operation.id).and_then(|label| label.updated) {
            Some(time) => format!("{} ({agent}, {})", self.format_title(operation), format_age(Some(time))),
            None => format!("{} ({agent})", self.format_title(operation)),
        }
    }
}

fn get_main_locator(operation: &Operation) -> &SessionLocator {
    if operation.source.is_unknown() && !operation.target.is_unknown() { &operation.target } else { &operation.source }
}

pub fn get_agent_label(locator: &SessionLocator) -> &str {
    agent_session_bridge::agent(&locator.agent).map_or(&locator.agent, |agent| agent.label)
}

/// Prints the ID of `operation`, and `sentence`.
pub fn print_sentence(console: &mut Console, operation: &Operation, sentence: &str) -> io::Result<()> {
    writeln!(console, "{}  {}", console.style_text(ACCENT, &operation.id), truncate_to_width(sentence, usize::MAX))
}
