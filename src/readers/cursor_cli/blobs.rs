//! Loads the blobs of a session's database, and decodes its protobuf turns.

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use jiff::Timestamp;
use rusqlite::Connection;

use super::fields::{
    agent_turn, assistant_message, image, reference_with_data, selected_context, shell_turn, step, turn, user_message,
};
use super::{activity, tools};
use crate::activity::ActivityItem;
use crate::dialogue::{Image, Message, Role};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::Counter;
use crate::readers::{DialogueBuilder, Event};
use crate::support::protobuf::{self, Message as ProtoMessage};
use crate::support::{sqlite, time};

/// Adds every blob that it loads to the hash and the counters of `builder`.
pub struct BlobReader<'a> {
    pub connection: &'a Connection,
    pub builder: &'a mut DialogueBuilder,
}

impl BlobReader<'_> {
    pub fn load_blob(&mut self, reference: &[u8]) -> Result<Option<Vec<u8>>> {
        let blob = self.query_blob(reference)?;
        if let Some(bytes) = &blob {
            self.builder.update_hash(bytes);
            self.builder.stats.record_count += 1;
        }
        Ok(blob)
    }

    /// [`Self::load_blob`] without hashing or counting, for a blob that has only activity.
    fn query_blob(&self, reference: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut blob = None;
        let sql = "SELECT data FROM blobs WHERE id = ?1";
        sqlite::for_each_row(self.connection, sql, [HEXLOWER.encode(reference)], |row| {
            blob = Some(sqlite::get_bytes(row, 0).to_vec());
            Ok(())
        })?;
        Ok(blob)
    }

    /// Loads a blob that can contain dialogue. A missing one is counted, and returned as empty.
    pub fn load_required_blob(&mut self, reference: &[u8]) -> Result<Vec<u8>> {
        let blob = self.load_blob(reference)?;
        if blob.is_none() {
            self.builder.stats.increment(Counter::MissingRecord);
        }
        Ok(blob.unwrap_or_default())
    }

    /// `root_id` is a reference in hexadecimal.
    pub fn load_root_blob(&mut self, root_id: &str) -> Result<Vec<u8>> {
        let reference = HEXLOWER_PERMISSIVE.decode(root_id.as_bytes()).unwrap_or_default();
        self.load_blob(&reference)?.ok_or_else(|| {
            Error::new(ErrorCode::Unreadable, format!("the blob {root_id:?} in `latestRootBlobId` does not exist"))
        })
    }

    /// Reads the turn at `reference`. `agent_turns` gets an element only if it is an agent turn.
    pub fn read_turn(&mut self, reference: &[u8], agent_turns: &mut Vec<Vec<Event>>) -> Result<()> {
        let blob = self.load_required_blob(reference)?;
        let parsed = ProtoMessage::parse(&blob).and_then(|turn| Ok((turn.get_message(turn::AGENT_TURN)?, turn)));
        let Ok((agent_turn, turn)) = parsed else {
            self.builder.stats.increment(Counter::TruncatedRecord);
            return Ok(());
        };
        if !turn.has_field(turn::AGENT_TURN) {
            let event = if turn.has_field(turn::SHELL_TURN) {
                Some(Event::TOOL_RESULT)
            } else {
                classify_variant("turn", &turn)
            };
            self.builder.push_events(event);
            let command = self.builder.tool_detail.decode_item(|| self.read_user_command(&turn));
            match agent_turns.last_mut() {
                Some(events) => events.extend(command),
                None => self.builder.push_events(command),
            }
            return Ok(());
        }
        let mut events = Vec::new();
        if agent_turn.has_field(agent_turn::USER_MESSAGE) {
            events = self.read_user_message(agent_turn.get_bytes(agent_turn::USER_MESSAGE))?;
        }
        for step_reference in agent_turn.iter_repeated(agent_turn::STEPS) {
            events.extend(self.read_events(step_reference, Self::decode_step)?);
        }
        agent_turns.push(events);
        Ok(())
    }

    fn read_user_command(&self, turn: &ProtoMessage) -> Option<ActivityItem> {
        let stored = turn.get_message(turn::SHELL_TURN).ok()?;
        let command = self.query_blob(stored.get_bytes(shell_turn::COMMAND)).ok()??;
        let output = self.query_blob(stored.get_bytes(shell_turn::OUTPUT)).ok()?;
        activity::decode_user_command(&command, output.as_deref(), self.builder.tool_detail)
            .map(ActivityItem::UserCommand)
    }

    pub fn read_user_message(&mut self, reference: &[u8]) -> Result<Vec<Event>> {
        self.read_events(reference, Self::decode_user_message)
    }

    /// Applies `decode` to the blob at `reference`. A corrupt blob is counted and skipped.
    fn read_events(
        &mut self,
        reference: &[u8],
        decode: fn(&mut Self, &ProtoMessage) -> Result<Vec<Event>>,
    ) -> Result<Vec<Event>> {
        let blob = self.load_required_blob(reference)?;
        match ProtoMessage::parse(&blob).and_then(|message| decode(self, &message)) {
            Err(error) if error.code == ErrorCode::Unreadable => {
                self.builder.stats.increment(Counter::TruncatedRecord);
                Ok(Vec::new())
            }
            result => result,
        }
    }

    fn decode_user_message(&mut self, stored: &ProtoMessage) -> Result<Vec<Event>> {
        if stored.get_number(user_message::IS_SIMULATED) != 0 {
            return Ok(vec![Event::CONTEXT]);
        }
        let text_reference = stored.get_bytes(user_message::TEXT_REFERENCE);
        let text = if stored.get_bytes(user_message::TEXT).is_empty() && !text_reference.is_empty() {
            protobuf::decode_text(&self.load_required_blob(text_reference)?)
        } else {
            stored.get_text(user_message::TEXT)
        };
        let mut message = Message::new(Role::User, text, decode_time(stored, user_message::STARTED_AT_MS));
        let mut events = Vec::new();
        for image in stored.get_message(user_message::SELECTED_CONTEXT)?.iter_repeated(selected_context::IMAGES) {
            events.extend(Event::attach_image(&mut message, self.decode_image(&ProtoMessage::parse(image)?)?));
        }
        Ok(Event::prepend_message(message, events))
    }

    fn decode_image(&mut self, stored: &ProtoMessage) -> Result<Option<Image>> {
        let nested = stored.get_message(image::REFERENCE_WITH_DATA)?;
        for bytes in [stored.get_bytes(image::DATA), nested.get_bytes(reference_with_data::DATA)] {
            if !bytes.is_empty() {
                return Ok(Image::from_bytes(bytes));
            }
        }
        let reference = if stored.has_field(image::REFERENCE) {
            stored.get_bytes(image::REFERENCE)
        } else {
            nested.get_bytes(reference_with_data::REFERENCE)
        };
        Ok(self.load_blob(reference)?.and_then(|bytes| Image::from_bytes(&bytes)))
    }

    fn decode_step(&mut self, stored: &ProtoMessage) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        if stored.has_field(step::TOOL_CALL) {
            let stored_call = stored.get_message(step::TOOL_CALL)?;
            events = tools::decode_dialogue(&stored_call)?;
            // Invalid activity leaves the remaining fields unknown.
            let event = self.builder.tool_detail.decode_call("call", None);
            events
                .push(event.update_call(|call| _ = activity::fill_call(call, &stored_call, self.builder.tool_detail)));
        } else if stored.has_field(step::ASSISTANT_MESSAGE) {
            let reply = stored.get_message(step::ASSISTANT_MESSAGE)?;
            let time = decode_time(&reply, assistant_message::STARTED_AT_MS);
            events.extend(Event::from_non_blank(Message::new(
                Role::Assistant,
                reply.get_text(assistant_message::TEXT),
                time,
            )));
        } else if stored.has_field(step::THINKING) {
            events.push(Event::THINKING);
        } else {
            events.extend(classify_variant("step", stored));
        }
        Ok(events)
    }
}

fn decode_time(message: &ProtoMessage, field_number: u64) -> Option<Timestamp> {
    time::from_millis(message.get_number(field_number).cast_signed())
}

/// The event for an unknown variant of the `oneof` in `message`. `None` if `message` is empty.
fn classify_variant(type_name: &str, message: &ProtoMessage) -> Option<Event> {
    message.fields.first().map(|field| Event::from_unknown_type(&format!("{type_name}/{}", field.number)))
}
