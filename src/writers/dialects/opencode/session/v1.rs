//! OpenCode 1: messages and their parts, as rows or as an export.

use std::path::Path;

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{Model, SESSION_SLUG, SessionSettings, generate_id, render_session_row, render_session_times, to_ticks};
use crate::changes::{Addition, FileContent, NewRows};
use crate::dialogue::Role;
use crate::error::Result;
use crate::support::sqlite::Schema;
use crate::writers::WriteRequest;
use crate::writers::dialects::opencode::{self, MessageInfo, PartData, RenderedStep, SerializedRecord, StepSink};

/// The maximum for one message without images: a summary and its request, with one part each.
const MAX_IDS_PER_MESSAGE: u64 = 4;

/// The rows of `session`, `message` and `part`.
pub fn render_rows(
    database: &Path,
    schema: &Schema,
    request: &WriteRequest,
    settings: &SessionSettings,
) -> Result<[Addition; 3]> {
    let session = render_session_row(database, "session", settings.defaults.release, request, settings)
        .retain_existing_columns(schema);
    let rows = render_message_rows(database, request, settings, &SessionEnd::default())?;
    let [messages, parts] = rows.map(|rows| rows.with_delete_key("session_id", request.id));
    Ok([session.with_delete_key("id", request.id), messages, parts])
}

/// The end of an existing session.
#[derive(Default)]
pub struct SessionEnd {
    /// The creation time of its last message, in Unix milliseconds. The client sorts messages by it.
    pub last_time: Option<i64>,
    pub last_prompt_id: Option<String>,
}

/// The rows of `message` and `part` that continue a session.
pub fn render_continuation(
    database: &Path,
    request: &WriteRequest,
    settings: &SessionSettings,
    end: &SessionEnd,
) -> Result<Vec<NewRows>> {
    render_message_rows(database, request, settings, end)?.into_iter().map(NewRows::with_row_keys).collect()
}

fn render_message_rows(
    database: &Path,
    request: &WriteRequest,
    settings: &SessionSettings,
    end: &SessionEnd,
) -> Result<[NewRows; 2]> {
    opencode::render_step_rows(database, request, false, |sink| render_steps(request, settings, end, sink))
}

/// The input of `opencode import`.
pub fn render_export(request: &WriteRequest, settings: &SessionSettings) -> Result<FileContent> {
    let mut info = json!({
        "id": request.id,
        "slug": SESSION_SLUG,
        "projectID": settings.project_id,
        "directory": request.cwd,
        "path": settings.relative_directory,
        "title": request.title(),
        "version": settings.defaults.release,
        "time": render_session_times(request),
    });
    if let Some(model) = settings.model.to_session_field() {
        info["model"] = model;
    }
    opencode::render_export(request, &json!({"info": info}), |sink| {
        render_steps(request, settings, &SessionEnd::default(), sink)
    })
}

fn render_reply_fields(cwd: &str, agent: &str, model: &Model) -> Value {
    let mut fields = opencode::render_reply_fields(cwd, agent, agent);
    fields["providerID"] = model.provider.as_str().into();
    fields["modelID"] = model.id.as_str().into();
    fields
}

fn render_steps(request: &WriteRequest, settings: &SessionSettings, end: &SessionEnd, sink: StepSink) -> Result<()> {
    let SessionSettings { model, defaults, .. } = settings;
    let prompt_fields =
        json!({"role": "user", "agent": defaults.agent, "model": {"providerID": model.provider, "modelID": model.id}});
    let reply_fields = render_reply_fields(request.cwd, defaults.agent, model);
    let mut summary_fields = render_reply_fields(request.cwd, "compaction", model);
    summary_fields["summary"] = true.into();

    // Some releases sort messages by ID, and the ticks wrap every 795 days. So the ticks count up to the current
    // time, independently of the message times.
    let messages = &request.dialogue.messages;
    let max_id_count: u64 = messages.iter().map(|message| message.images.len() as u64 + MAX_IDS_PER_MESSAGE).sum();
    let mut ticks = to_ticks(request.now).saturating_sub(max_id_count)..;
    let mut next_id = |prefix| generate_id(prefix, ticks.next().unwrap_or_default(), &mut request.random.borrow_mut());

    let mut last_prompt_id = end.last_prompt_id.clone();
    let mut last_time = end.last_time.unwrap_or(i64::MIN);
    for (time, message) in request.monotonic_messages(SignedDuration::from_millis(2)) {
        let time = time.as_millisecond().max(last_time.saturating_add(2));
        last_time = time;
        if message.role == Role::Summary {
            // A summary is the reply to a compaction request.
            let record = SerializedRecord::new(next_id("msg"), &MessageInfo::new_prompt(time - 1, &prompt_fields))?;
            let parts = vec![SerializedRecord::new(next_id("prt"), &PartData::Compaction { auto: false })?];
            last_prompt_id = Some(record.id.clone());
            sink(RenderedStep { time: time - 1, message: record, parts })?;
        }
        let id = next_id("msg");
        let parent_id = last_prompt_id.as_ref().unwrap_or(&id);
        let info = match message.role {
            Role::User => MessageInfo::new_prompt(time, &prompt_fields),
            Role::Assistant => MessageInfo::new_reply(time, parent_id, &reply_fields),
            Role::Summary => MessageInfo::new_reply(time, parent_id, &summary_fields),
        };
        let record = SerializedRecord::new(id.clone(), &info)?;
        let parts = opencode::render_parts(message, time)
            .map(|part| SerializedRecord::new(next_id("prt"), &part))
            .collect::<Result<_>>()?;
        if message.role == Role::User {
            last_prompt_id = Some(record.id.clone());
        }
        sink(RenderedStep { time, message: record, parts })?;
    }
    Ok(())
}
