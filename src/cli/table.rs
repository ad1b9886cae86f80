//! Tables and labelled fields, aligned by display width.

use std::io::{self, Write};

use agent_session_bridge::export::escape_control_chars;
use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::console::{BOLD, Console, DIM};

const COLUMN_SEPARATOR: &str = "  ";
const MIN_SHRUNK_WIDTH: usize = 12;
pub const MAX_CELL_WIDTH: usize = 300;

/// `text` on one line of at most `max_width` columns, with an ellipsis if it is truncated.
pub fn truncate_to_width(text: &str, max_width: usize) -> String {
    let line = escape_control_chars(&text.replace(['\n', '\r', '\t'], " "));
    if line.width() <= max_width {
        return line;
    }
    let mut truncated = String::new();
    let mut width = 0;
    for character in line.chars() {
        width += character.width().unwrap_or(0);
        if width >= max_width {
            break;
        }
        truncated.push(character);
    }
    // Some sequences, such as emoji, are wider than the sum of their characters.
    while truncated.width() >= max_width && truncated.pop().is_some() {}
    truncated + "…"
}

/// `text`, truncated or padded to exactly `width` columns.
pub fn pad_to_width(text: &str, width: usize) -> String {
    let truncated = truncate_to_width(text, width);
    let padding_width = width.saturating_sub(truncated.width());
    truncated + &" ".repeat(padding_width)
}

/// Prints a line for each label whose value is not empty.
pub fn print_fields(console: &mut Console, fields: &[(&str, String)]) -> io::Result<()> {
    for (label, value) in fields.iter().filter(|(_, value)| !value.is_empty()) {
        let label = console.style_text(DIM, &format!("{label:<9}"));
        writeln!(console, "  {label} {}", truncate_to_width(value, usize::MAX))?;
    }
    Ok(())
}

pub struct Table<const N: usize> {
    /// The heading and the style of each column.
    pub columns: [(&'static str, Style); N],
    /// The indices of the columns that are truncated to fit the terminal.
    pub shrinkable_columns: &'static [usize],
}

impl<const N: usize> Table<N> {
    pub fn print(&self, console: &mut Console, body_rows: Vec<[String; N]>) -> io::Result<()> {
        self.print_with_optional_columns(console, body_rows, &[])
    }

    /// Omits as many of `optional_columns`, in their order, as is needed to fit the terminal.
    pub fn print_with_optional_columns(
        &self,
        console: &mut Console,
        body_rows: Vec<[String; N]>,
        optional_columns: &[usize],
    ) -> io::Result<()> {
        let mut headings = self.columns.map(|(heading, _)| heading.to_owned());
        // The last column is omitted if no row has a value for it.
        if body_rows.iter().all(|row| row[N - 1].is_empty()) {
            headings[N - 1].clear();
        }
        let mut rows = vec![headings];
        for row in body_rows {
            rows.push(row.map(|cell| truncate_to_width(&cell, MAX_CELL_WIDTH)));
        }
        let terminal_width = console.get_terminal_width().unwrap_or(usize::MAX);
        let mut widths = self.compute_widths(&rows, terminal_width);
        for &column in optional_columns {
            if measure_row(&widths) < terminal_width {
                break;
            }
            rows.iter_mut().for_each(|row| row[column].clear());
            widths = self.compute_widths(&rows, terminal_width);
        }
        for (row_index, row) in rows.iter().enumerate() {
            let last_column = row.iter().rposition(|cell| !cell.is_empty()).unwrap_or(0);
            let mut cells = Vec::new();
            for column in (0..=last_column).filter(|&column| widths[column] > 0) {
                let text = if column == last_column {
                    truncate_to_width(&row[column], widths[column])
                } else {
                    pad_to_width(&row[column], widths[column])
                };
                let style = if row_index == 0 { BOLD } else { self.columns[column].1 };
                cells.push(console.style_text(style, &text));
            }
            writeln!(console, "{}", cells.join(COLUMN_SEPARATOR))?;
        }
        Ok(())
    }

    /// Shrinks the widest shrinkable column until a row is narrower than `terminal_width`, or none can shrink.
    fn compute_widths(&self, rows: &[[String; N]], terminal_width: usize) -> [usize; N] {
        let mut widths = std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
        while measure_row(&widths) >= terminal_width {
            match self.shrinkable_columns.iter().max_by_key(|&&column| widths[column]) {
                Some(&widest) if widths[widest] > MIN_SHRUNK_WIDTH => widths[widest] -= 1,
                _ => break,
            }
        }
        widths
    }
}

/// The width of a row with its separators. A column of width 0 is not printed.
fn measure_row(widths: &[usize]) -> usize {
    let separator_count = widths.iter().filter(|&&width| width > 0).count().saturating_sub(1);
    widths.iter().sum::<usize>() + COLUMN_SEPARATOR.len() * separator_count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_uses_the_display_width() {
        let texts = ["plain", "库存 check 🍎 and more", "一二三四五六七八", "❤️❤️❤️❤️❤️❤️", "a\x1b[31m\nb"];
        for text in texts {
            assert_eq!(pad_to_width(text, 10).width(), 10, "{text}");
        }
    }
}
