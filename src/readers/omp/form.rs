//! The text of the HTML form in which the model asks its questions.

const BLOCK_TAGS: &str =
    "article br div fieldset form h1 h2 h3 h4 h5 h6 hr legend ol p pre section select table textarea tr ul";
const ENTITIES: [(&str, &str); 8] = [
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("&quot;", "\""),
    ("&#39;", "'"),
    ("&#x27;", "'"),
    ("&apos;", "'"),
    ("&nbsp;", " "),
    ("&amp;", "&"),
];

/// A line for each block of `html`, and a list item for each option.
pub fn render_text(html: &str) -> String {
    let mut text = String::new();
    let mut is_preformatted = false;
    let mut rest = html;
    loop {
        let (content, tag, remainder) = split_at_tag(rest);
        append_content(&mut text, content, is_preformatted);
        let Some(tag) = tag.map(str::to_ascii_lowercase) else { break };
        rest = remainder;
        let is_start = !tag.starts_with('/');
        let name = tag.trim_prefix('/').split(|character: char| !character.is_ascii_alphanumeric()).next();
        match name.unwrap_or_default() {
            name @ ("style" | "script") if is_start => {
                rest = rest.split_once(&format!("</{name}>")).map_or("", |(_, remainder)| remainder);
            }
            "li" | "option" if is_start => start_line(&mut text, "- "),
            "input" if is_option_input(&tag) => {
                // The input can be before or after the text of its label.
                let line_start = text.rfind('\n').map_or(0, |offset| offset + 1);
                if !text[line_start..].starts_with("- ") {
                    text.insert_str(line_start, "- ");
                } else if text.len() > line_start + 2 {
                    start_line(&mut text, "- ");
                }
            }
            "label" => start_line(&mut text, ""),
            "td" | "th" => append_content(&mut text, " ", false),
            name if BLOCK_TAGS.split(' ').any(|block_tag| block_tag == name) => {
                is_preformatted = if name == "pre" { is_start } else { is_preformatted };
                start_line(&mut text, "");
            }
            _ => {}
        }
    }
    ENTITIES.iter().fold(text.trim().into(), |text: String, (entity, character)| text.replace(entity, character))
}

/// The text before the first tag of `html`, the content of that tag, and what follows it.
fn split_at_tag(html: &str) -> (&str, Option<&str>, &str) {
    let is_tag_start = |character: char| character.is_ascii_alphabetic() || "/!".contains(character);
    let start =
        html.match_indices('<').map(|(offset, _)| offset).find(|offset| html[offset + 1..].starts_with(is_tag_start));
    match start.and_then(|start| Some((start, html[start + 1..].split_once('>')?))) {
        Some((start, (tag, rest))) => (&html[..start], Some(tag), rest),
        None => (html, None, ""),
    }
}

fn is_option_input(tag: &str) -> bool {
    let attributes = tag.replace(['"', '\''], "");
    attributes.contains("type=radio") || attributes.contains("type=checkbox")
}

fn append_content(text: &mut String, content: &str, is_preformatted: bool) {
    for character in content.chars() {
        if is_preformatted || !character.is_ascii_whitespace() {
            text.push(character);
        } else if !text.is_empty() && !text.ends_with([' ', '\n']) {
            text.push(' ');
        }
    }
}

/// Starts a line with `prefix`. A list item that has no text yet is continued instead.
fn start_line(text: &mut String, prefix: &str) {
    if text == "- " || text.ends_with("\n- ") {
        return;
    }
    text.truncate(text.trim_end().len());
    text.extend(["\n", prefix]);
}

#[cfg(test)]
mod tests {
    use super::render_text;

    #[test]
    fn options_are_list_items_for_each_position_of_the_label() {
        for options in [
            "<label><input type=\"radio\" name=\"c\"> A</label>\n<label><input type='radio'> <b>B</b></label>",
            "<label>A <input type=checkbox></label><label>B <input type=checkbox></label>",
            "<input type=radio id=a><label for=a>A</label><input type=radio id=b><label for=b>B</label>",
            "<select><option>A</option><option>B</option></select>",
        ] {
            let html = format!("<form><style>p {{}}</style><legend>1 < 2 &amp;\n which?</legend>{options}</form>");
            assert_eq!(render_text(&html), "1 < 2 & which?\n- A\n- B", "{options}");
        }
    }
}
