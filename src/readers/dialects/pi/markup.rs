//! The text that Pi adds to a prompt: a skill's content, attached files, and notes about images.

/// The user's input in `stored_text`, or `None` if that contains no markup.
pub fn strip_client_markup(stored_text: &str) -> Option<String> {
    if let Some(command) = parse_skill_command(stored_text) {
        return Some(command);
    }
    let mut prompt = stored_text;
    while let Some(element) = prompt.strip_prefix("<file name=\"")
        && let Some((_, rest)) = element.split_once("</file>\n")
    {
        prompt = rest;
    }
    if prompt.ends_with(']')
        && let Some((text, last_paragraph)) = prompt.rsplit_once("\n\n")
        && last_paragraph.lines().all(is_image_note)
    {
        prompt = text;
    }
    (prompt.len() < stored_text.len()).then(|| prompt.to_owned())
}

/// The `/skill:NAME ARGUMENTS` command that Pi expanded to `stored_text`.
fn parse_skill_command(stored_text: &str) -> Option<String> {
    let (name, rest) = stored_text.strip_prefix("<skill name=\"")?.split_once("\" location=\"")?;
    let arguments = match rest.split_once("\n</skill>\n\n") {
        Some((_, arguments)) => arguments,
        None if rest.ends_with("\n</skill>") => "",
        None => return None,
    };
    Some(format!("/skill:{name} {arguments}").trim_end().to_owned())
}

fn is_image_note(line: &str) -> bool {
    let note = line.strip_circumfix("[Image", "]").unwrap_or_default();
    [": original ", " converted from ", " omitted: "].iter().any(|prefix| note.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::strip_client_markup;

    #[test]
    fn injected_text_is_stripped_from_a_prompt() {
        let skill_prompt = "<skill name=\"s\" location=\"/p\">\nBODY\n</skill>\n\ngo";
        assert_eq!(strip_client_markup(skill_prompt).unwrap(), "/skill:s go");
        let file_prompt = "<file name=\"/a\">\nBODY\n</file>\nWhy?\n\n[Image omitted: big]";
        assert_eq!(strip_client_markup(file_prompt).unwrap(), "Why?");
        assert_eq!(strip_client_markup("What is <skill name=\"s\">?\n\n[Image #1]"), None);
    }
}
