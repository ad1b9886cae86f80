//! Antigravity: a conversation's database and its log.

mod indexes;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rusqlite::{Connection, MAIN_DB};
use serde::Serialize;

use super::WriteRequest;
use crate::changes::FileContent;
use crate::dialogue::{Message, Role};
use crate::error::Result;
use crate::readers::antigravity::Client;
use crate::readers::antigravity::database::{CHECKPOINT, PLANNER_RESPONSE, USER_INPUT};
use crate::support::project_paths;
use crate::support::protobuf::Encoder;

pub use indexes::{SUMMARY_COLUMNS, render_annotation};

const CLI_PROJECT: &str = "default-cli-project";
/// The type of a trajectory that is a conversation.
const CASCADE_TYPE: u8 = 4;
/// The database of a dialogue with more bytes is built in a file.
const MAX_IN_MEMORY_SIZE: usize = 1 << 20;
const DONE_STATUS: u8 = 3;
const STOPPED_NORMALLY: u64 = 2;
const URI_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// With `user_version` 0 the engine would erase the metadata when it first opens the file.
const SCHEMA: &str = r#"
PRAGMA user_version = 1;
CREATE TABLE `trajectory_meta` (`trajectory_id` text,`cascade_id` text,`trajectory_type` integer,`source` integer,PRIMARY KEY (`trajectory_id`));
CREATE TABLE `steps` (`idx` integer,`step_type` integer NOT NULL DEFAULT 0,`status` integer NOT NULL DEFAULT 0,`has_subtrajectory` numeric NOT NULL DEFAULT false,`metadata` blob,`error_details` blob,`permissions` blob,`task_details` blob,`render_info` blob,`step_payload` blob,`step_format` integer NOT NULL DEFAULT 0,PRIMARY KEY (`idx`));
CREATE INDEX `idx_steps_status` ON `steps`(`status`);
CREATE INDEX `idx_steps_step_type` ON `steps`(`step_type`);
CREATE TABLE `gen_metadata` (`idx` integer,`data` blob,`size` integer NOT NULL DEFAULT 0,PRIMARY KEY (`idx`));
CREATE TABLE `executor_metadata` (`idx` integer,`data` blob,PRIMARY KEY (`idx`));
CREATE TABLE `parent_references` (`idx` integer,`data` blob,PRIMARY KEY (`idx`));
CREATE TABLE `trajectory_metadata_blob` (`id` text DEFAULT "main",`data` blob,PRIMARY KEY (`id`));
CREATE TABLE `battle_mode_infos` (`idx` integer,`data` blob,PRIMARY KEY (`idx`));
"#;

/// A request, with the values that its database and its index entries must share.
pub struct Conversation<'a> {
    request: &'a WriteRequest<'a>,
    client: Client,
    trajectory_id: String,
    workspace: Encoder,
    uri: String,
    last_prompt_index: Option<usize>,
    /// Truncated to seconds, as the caches record it.
    pub modified: Timestamp,
}

impl<'a> Conversation<'a> {
    pub fn new(request: &'a WriteRequest<'a>, client: Client) -> Self {
        let (uri, workspace_uri) = format_uris(request.cwd, client);
        Self {
            request,
            client,
            trajectory_id: request.generate_uuid().to_string(),
            workspace: Encoder::new().with_bytes(1, workspace_uri),
            uri,
            last_prompt_index: request.dialogue.messages.iter().rposition(|message| message.role == Role::User),
            modified: Timestamp::from_second(request.now.as_second()).unwrap_or(request.now),
        }
    }

    /// The desktop application hides a conversation whose project it has not registered.
    fn encode_metadata(&self) -> Encoder {
        let project = if self.client == Client::Cli { CLI_PROJECT } else { "" };
        let metadata = Encoder::new().with_bytes(1, &self.workspace).with_time(2, self.request.get_start_time());
        metadata.with_bytes(6, self.request.id).with_bytes(7, &self.uri).with_bytes(18, project)
    }

    pub fn render_database(&self) -> Result<FileContent> {
        let get_size =
            |message: &Message| message.text.len() + message.images.iter().map(|image| image.data.len()).sum::<usize>();
        if self.request.dialogue.messages.iter().map(get_size).sum::<usize>() > MAX_IN_MEMORY_SIZE {
            return self.request.spool.build_file(|path| self.fill_database(&Connection::open(path)?));
        }
        let mut connection = Connection::open_in_memory()?;
        self.fill_database(&connection)?;
        Ok(connection.serialize(MAIN_DB)?.to_vec().into())
    }

    fn fill_database(&self, connection: &Connection) -> Result<()> {
        // The transaction syncs the file.
        connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
        connection.execute_batch(SCHEMA)?;
        let header = (&self.trajectory_id, self.request.id, CASCADE_TYPE, self.client.get_source_code());
        connection.execute("INSERT INTO trajectory_meta VALUES (?1, ?2, ?3, ?4)", header)?;
        connection
            .execute("INSERT INTO trajectory_metadata_blob VALUES ('main', ?1)", [self.encode_metadata().as_ref()])?;

        let mut insert = connection.prepare(
            "INSERT INTO steps (idx, step_type, status, metadata, step_payload) VALUES (?1, ?2, ?3, ?4, ?5)",
        )?;
        let mut checkpoints = CheckpointState::default();
        for (index, (time, message)) in (0..).zip(self.request.timestamped_messages()) {
            let (kind, metadata, payload) = encode_step(index, time, message, &mut checkpoints);
            insert.execute((index, kind, DONE_STATUS, metadata.as_ref(), payload.as_ref()))?;
        }
        Ok(connection.execute_batch("COMMIT")?)
    }
}

#[derive(Default)]
struct CheckpointState {
    count: u64,
    last_index: u32,
}

/// The `step_type`, `metadata` and `step_payload` columns of a step.
fn encode_step(
    index: u32,
    time: Timestamp,
    message: &Message,
    checkpoints: &mut CheckpointState,
) -> (u8, Encoder, Encoder) {
    let text = &message.text;
    let (kind, source, body_field, body) = match message.role {
        Role::User => {
            let mut input = Encoder::new().with_bytes(2, text).with_bytes(3, Encoder::new().with_bytes(1, text));
            for image in &message.images {
                let media =
                    Encoder::new().with_bytes(1, &image.mime).with_bytes(2, image.decode_bytes().unwrap_or_default());
                input = input.with_bytes(9, media);
            }
            (USER_INPUT, 4, 19, input)
        }
        Role::Assistant => (
            PLANNER_RESPONSE,
            2,
            20,
            Encoder::new().with_bytes(1, text).with_bytes(8, text).with_number(12, STOPPED_NORMALLY),
        ),
        Role::Summary => {
            let checkpoint = Encoder::new().with_number(1, checkpoints.count).with_bytes(5, text);
            let checkpoint = checkpoint
                .with_number(11, checkpoints.last_index.into())
                .with_number(12, index.into())
                .with_number(24, 1);
            *checkpoints = CheckpointState { count: checkpoints.count + 1, last_index: index };
            (CHECKPOINT, 5, 30, checkpoint)
        }
    };
    let metadata = Encoder::new().with_time(1, time).with_number(3, source);
    let payload = Encoder::new()
        .with_number(1, kind.into())
        .with_number(4, DONE_STATUS.into())
        .with_bytes(5, &metadata)
        .with_bytes(body_field, body);
    (kind, metadata, payload)
}

#[derive(Serialize)]
struct LogLine<'a> {
    step_index: usize,
    source: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
    status: &'a str,
    created_at: String,
    content: &'a str,
}

/// The log in which the model is instructed to look up what a summary omits.
pub fn render_log(request: &WriteRequest) -> Result<FileContent> {
    let mut buffer = request.spool.create_writer();
    for (step_index, (time, message)) in request.timestamped_messages().enumerate() {
        let (source, kind) = match message.role {
            Role::User => ("USER_EXPLICIT", "USER_INPUT"),
            Role::Assistant => ("MODEL", "PLANNER_RESPONSE"),
            Role::Summary => ("SYSTEM", "CHECKPOINT"),
        };
        let created_at = format!("{time:.0}");
        buffer.push(&LogLine { step_index, source, kind, status: "DONE", created_at, content: &message.text })?;
    }
    buffer.finish()
}

/// The URI of `cwd`, and its form in a `Workspace` message. The IDE encodes a Windows drive differently in each.
pub fn format_uris(cwd: &str, client: Client) -> (String, String) {
    let uri = if project_paths::is_windows(cwd) {
        let path = project_paths::to_non_verbatim(cwd).replace('\\', "/");
        match path.split_once(':') {
            Some((drive, rest)) if client == Client::Desktop => {
                let drive = drive.to_lowercase();
                let rest = escape_path(rest);
                return (format!("file:///{drive}%3A{rest}"), format!("file:///{drive}:{rest}"));
            }
            Some((drive, rest)) => format!("file:///{drive}:{}", escape_path(rest)),
            None => format!("file:{}", escape_path(&path)),
        }
    } else {
        format!("file://{}", escape_path(cwd))
    };
    (uri.clone(), uri)
}

fn escape_path(path: &str) -> String {
    utf8_percent_encode(path, URI_ESCAPES).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prompt_encoding_matches_the_engine() {
        let time = Timestamp::constant(1_798_000_000, 0);
        let message = Message::new(Role::User, "hi", None);
        let (.., payload) = encode_step(0, time, &message, &mut CheckpointState::default());
        assert_eq!(
            data_encoding::HEXLOWER.encode(payload.as_ref()),
            "080e20032a0a0a0608809badd90618049a010a120268691a040a026869"
        );
    }

    #[test]
    fn uris_match_the_encoding_of_each_client() {
        assert_eq!(format_uris("/home/dev/我 a#b", Client::Cli).0, "file:///home/dev/%E6%88%91%20a%23b");
        assert_eq!(format_uris(r"\\?\C:\Work\my shop", Client::Cli).0, "file:///C:/Work/my%20shop");
        assert_eq!(format_uris(r"C:\Work", Client::Desktop), ("file:///c%3A/Work".into(), "file:///c:/Work".into()));
        assert_eq!(format_uris(r"\\srv\share\shop", Client::Desktop).0, "file://srv/share/shop");
    }
}
