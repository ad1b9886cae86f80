//! Allocates titles, which must be unique within a database.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use rusqlite::Connection;

use crate::error::Result;
use crate::support::{sqlite, text};

pub const MAX_TITLE_LENGTH: usize = 100;

/// Maps each title that is in the database or was allocated in this run to the last number appended to it.
pub struct TitleAllocator(Mutex<HashMap<String, usize>>);

pub struct UniqueTitle {
    /// `None` if the requested title has no visible characters.
    pub title: Option<String>,
    pub is_numbered: bool,
}

/// The client strips these characters from a title, including one that is passed to `--resume`.
fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{fff9}'..='\u{fffc}'
    )
}

impl TitleAllocator {
    pub fn read(connection: &Connection) -> Result<Self> {
        let mut last_numbers = HashMap::new();
        sqlite::for_each_row(connection, "SELECT title FROM sessions WHERE title IS NOT NULL", [], |row| {
            last_numbers.extend(sqlite::get_text(row, 0).map(|title| (title, 1)));
            Ok(())
        })?;
        Ok(Self(Mutex::new(last_numbers)))
    }

    /// `requested`, with a number appended if it is already in use.
    pub fn allocate_title(&self, requested: &str) -> UniqueTitle {
        let requested = text::to_single_line(&requested.replace(is_invisible, ""), MAX_TITLE_LENGTH);
        if requested.is_empty() {
            return UniqueTitle { title: None, is_numbered: false };
        }
        let mut last_numbers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut title = requested.clone();
        let mut number = last_numbers.get(&requested).copied().unwrap_or(1);
        while last_numbers.contains_key(&title) {
            number += 1;
            let suffix = format!(" #{number}");
            title = text::truncate_chars(&requested, MAX_TITLE_LENGTH - suffix.len()).trim_end().to_owned() + &suffix;
        }
        last_numbers.extend([(title.clone(), 1), (requested, number)]);
        UniqueTitle { title: Some(title), is_numbered: number > 1 }
    }
}
