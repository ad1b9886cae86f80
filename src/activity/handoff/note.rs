//! The text of a closing note. A later handoff parses it, so the headings are a stored format.

use std::collections::BTreeMap;

use crate::dialogue::normalize::{build_excerpt, measure_weight};
use crate::dialogue::{HANDOFF_FOOTER, HANDOFF_HEADER, redact_text};

const FENCE: &str = "```";
/// Starts each quoted line, so that none can close the fence or equal a heading or the footer.
const QUOTE_PREFIX: &str = "| ";
/// The weight of the header, the footer, the headings, the fences and a typical `asb show` command.
const FRAME_WEIGHT: usize = 800;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Request,
    Goal,
    Plan,
    Todos,
    Files,
    Commands,
}

impl Section {
    fn get_heading(self) -> &'static str {
        match self {
            Self::Request => "The user's last request, which got no answer:",
            Self::Goal => "Goal:",
            Self::Plan => "Plan:",
            Self::Todos => "Open todos:",
            Self::Files => "Changed files:",
            Self::Commands => "Last commands, oldest first:",
        }
    }

    /// Its maximum share of the budget, in percent. The remainder, at least a fifth, is for tool notes.
    fn get_share(self) -> usize {
        match self {
            Self::Goal => 5,
            Self::Request | Self::Todos | Self::Files => 10,
            Self::Plan => 20,
            Self::Commands => 25,
        }
    }
}

pub struct HandoffNote {
    max_weight: usize,
    /// The quoted lines of each section.
    sections: BTreeMap<Section, String>,
    pub secret_count: usize,
}

impl HandoffNote {
    pub fn new(max_weight: usize) -> Self {
        Self { max_weight: max_weight.saturating_sub(FRAME_WEIGHT), sections: BTreeMap::new(), secret_count: 0 }
    }

    pub fn get_max_weight(&self, section: Section) -> usize {
        self.max_weight / 100 * section.get_share()
    }

    /// `text` without terminal escapes and control characters, and with its secrets masked.
    pub fn sanitize(&mut self, text: &str) -> String {
        let mut text = anstream::adapter::strip_str(text).to_string().replace("\r\n", "\n").replace('\r', "\n");
        text.retain(|c| c == '\n' || c == '\t' || !(c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')));
        self.secret_count += redact_text(&mut text);
        text
    }

    /// Sets `section` to `text`, or to its head and tail if it is over the section's share.
    pub fn set_text(&mut self, section: Section, text: &str) {
        let text = self.sanitize(text);
        let max_weight = self.get_max_weight(section);
        // The prefixes add an unknown weight, so the excerpt shrinks until it fits.
        for eighths in (1..=8).rev() {
            let quoted = quote_lines(&build_excerpt(&text, max_weight / 8 * eighths).unwrap_or_default());
            if measure_weight(&quoted) <= max_weight {
                self.sections.insert(section, quoted);
                return;
            }
        }
    }

    /// Sets `section` to as many of the last `items` as fit. They must be sanitized.
    pub fn set_last_items(&mut self, section: Section, items: &[String]) {
        let mut remaining_weight = self.get_max_weight(section);
        let mut quoted_items = Vec::new();
        for item in items.iter().rev() {
            let quoted = quote_lines(item);
            let Some(weight) = remaining_weight.checked_sub(measure_weight(&quoted)) else { break };
            remaining_weight = weight;
            quoted_items.push(quoted);
        }
        self.sections.insert(section, quoted_items.into_iter().rev().collect());
    }

    pub fn render(&self, source_label: &str, stop_description: &str, show_command: Option<&str>) -> String {
        let mut text = format!("{HANDOFF_HEADER}\nThis conversation comes from {source_label}. {stop_description}\n");
        for (section, quoted) in self.sections.iter().filter(|(_, quoted)| !quoted.is_empty()) {
            text += &format!("\n{}\n{FENCE}\n{quoted}{FENCE}\n", section.get_heading());
        }
        if let Some(command) = show_command {
            text += &format!("\nTo read the rest, run: {command}\n");
        }
        text + HANDOFF_FOOTER
    }
}

fn quote_lines(text: &str) -> String {
    text.lines().flat_map(|line| [QUOTE_PREFIX, line.trim_end(), "\n"]).collect()
}

/// The unquoted lines of `section` in the text of a note.
pub fn parse_section(note: &str, section: Section) -> Vec<&str> {
    let lines = note.lines().skip_while(|line| *line != section.get_heading()).skip(2);
    lines.map_while(|line| Some(line.strip_prefix(QUOTE_PREFIX.trim_end())?.trim_prefix(' '))).collect()
}
