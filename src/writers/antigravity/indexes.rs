//! The index entries and the annotation file, without which the clients do not list a conversation under its title.

use std::path::Path;

use serde_json::{Value, json};

use super::{CASCADE_TYPE, CLI_PROJECT, Conversation};
use crate::changes::{NewRows, row};
use crate::error::Result;
use crate::readers::antigravity::Client;
use crate::support::base64;
use crate::support::protobuf::Encoder;

/// The columns of `conversation_summaries` that every supported release has.
pub const SUMMARY_COLUMNS: &str = "conversation_id title preview step_count last_modified_time workspace_uris status \
                                   source project_id agent_name parent_conversation_id nesting_depth battle_id \
                                   winning_conversation_id not_fully_idle killed last_user_input_time \
                                   last_user_input_step_index app_data_dir";
/// The CLI's value of `source` and of `app_data_dir`.
const CLI_NAME: &str = "antigravity-cli";
const IDLE_STATUS: u64 = 1;

impl Conversation<'_> {
    fn encode_summary(&self) -> Encoder {
        let title = self.request.title();
        Encoder::new()
            .with_bytes(1, title)
            .with_number(2, self.request.dialogue.messages.len() as u64)
            .with_time(3, self.modified)
            .with_bytes(4, &self.trajectory_id)
            .with_number(5, IDLE_STATUS)
            .with_time(7, self.request.get_start_time())
            .with_bytes(9, &self.workspace)
            .with_time(10, self.modified)
            .with_bytes(15, Encoder::new().with_bytes(1, title))
            .with_number(16, self.last_prompt_index.unwrap_or_default() as u64)
            .with_bytes(17, self.encode_metadata())
            .with_number(20, self.client.get_source_code().into())
            .with_number(22, CASCADE_TYPE.into())
    }

    /// The row for `table` of `database`, in the home whose directory name is `home_name`.
    pub fn render_summary_row(&self, database: &Path, table: &'static str, home_name: &str) -> Result<NewRows> {
        let time = self.modified.strftime("%Y-%m-%d %H:%M:%S+00:00").to_string();
        let is_cli = self.client == Client::Cli;
        let row = row! {
            "conversation_id" => self.request.id,
            "title" => self.request.title(),
            "preview" => self.request.title(),
            "step_count" => self.request.dialogue.messages.len() as i64,
            "last_modified_time" => time.as_str(),
            "last_user_input_time" => time.as_str(),
            "last_user_input_step_index" => self.last_prompt_index.map_or(-1, |index| index as i64),
            "workspace_uris" => serde_json::to_string(&[&self.uri])?,
            "status" => "CASCADE_RUN_STATUS_IDLE",
            "source" => if is_cli { CLI_NAME } else { "" },
            "project_id" => if is_cli { CLI_PROJECT } else { "" },
            "app_data_dir" => if is_cli { CLI_NAME } else { home_name },
            "raw_summary" => self.encode_summary().as_ref().to_vec(),
        };
        Ok(NewRows::new(database, table, [row]))
    }

    /// The entry of a summary cache. With `has_mtimes`, the cache also records the mtime of each database.
    pub fn render_cache_entry(&self, has_mtimes: bool) -> Vec<u8> {
        let id = self.request.id;
        let mut entry =
            Encoder::new().with_bytes(1, Encoder::new().with_bytes(1, id).with_bytes(2, self.encode_summary()));
        if has_mtimes {
            let seconds = self.modified.as_second().cast_unsigned();
            entry = entry.with_bytes(2, Encoder::new().with_bytes(1, id).with_number(2, seconds));
        }
        entry.into()
    }

    /// The entry of the summary index in the IDE's state database.
    pub fn render_ide_summary_entry(&self) -> Vec<u8> {
        let row = Encoder::new().with_bytes(1, base64::encode(self.encode_summary()));
        Encoder::new().with_bytes(1, Encoder::new().with_bytes(1, self.request.id).with_bytes(2, row)).into()
    }

    /// The entry of the chat index in the IDE's state database.
    pub fn render_ide_chat_entry(&self) -> Value {
        let request = self.request;
        let modified = request.now.as_millisecond();
        json!({"sessionId": request.id, "title": request.title(), "lastModified": modified, "isStale": false})
    }
}

/// An annotation file, which is in protobuf's text format.
pub fn render_annotation(title: &str) -> Vec<u8> {
    let mut escaped = String::new();
    for character in title.chars() {
        match character {
            '"' | '\\' => escaped.extend(['\\', character]),
            _ if character.is_ascii_control() => escaped += &format!("\\{:03o}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    format!("title: \"{escaped}\"\n").into_bytes()
}

#[cfg(test)]
mod tests {
    use super::render_annotation;
    use crate::readers::antigravity::annotation::parse_title;

    #[test]
    fn title_with_special_characters_round_trips() {
        let title = "It's \"odd\" \\ 标题\u{1}7\n";
        assert_eq!(parse_title(&render_annotation(title)).unwrap(), title);
    }
}
