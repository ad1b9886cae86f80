//! ZCode: messages with `semantics` and without a model, so that the client uses the session's model selection.

use std::path::Path;

use serde_json::{Value, json};
use uuid::Uuid;

use super::WriteRequest;
use super::dialects::opencode::{self, MessageInfo, PartData, RenderedStep, SerializedRecord, StepSink};
use crate::changes::{Addition, FileContent, NewRows, row};
use crate::dialogue::Role;
use crate::error::Result;
use crate::readers::zcode::{EXPORT_FORMAT, strip_client_blocks};
use crate::support::text;

/// The version of the terminal client's engine, which is versioned separately from the desktop application.
const ENGINE_VERSION: &str = "0.18.4";
/// The runtime's name. The desktop hides the tasks of any other.
const PROVIDER: &str = "glm";
const MAX_SLUG_LENGTH: usize = 80;
const AGENT_NAME: &str = "zcode-agent";
pub const MODEL_SELECTION_TYPE: &str = "runtime/model_selection";

/// The rows of a session in the main database. `model_selection` is the JSON of its model selection.
pub fn render_rows(database: &Path, request: &WriteRequest, model_selection: &str) -> Result<Vec<Addition>> {
    let mut rows =
        vec![render_session_row(database, request), render_model_selection(database, request, model_selection)];
    let step_rows = opencode::render_step_rows(database, request, true, |sink| render_steps(request, sink))?;
    rows.extend(step_rows.map(|rows| rows.with_delete_key("session_id", request.id)));
    Ok(rows)
}

/// The content of a portable file.
pub fn render_export(request: &WriteRequest) -> Result<FileContent> {
    let info = json!({
        "id": request.id,
        "directory": request.cwd,
        "title": request.title(),
        "version": ENGINE_VERSION,
        "time_created": request.get_start_time().as_millisecond(),
        "time_updated": request.get_end_time().as_millisecond(),
    });
    let header = json!({"format": EXPORT_FORMAT, "schema_version": 1, "info": info});
    opencode::render_export(request, &header, |sink| render_steps(request, sink))
}

pub fn derive_project_id(cwd: &str) -> String {
    let slug = text::to_slug(cwd, "._-");
    let slug = text::truncate_chars(slug.trim_matches('-'), MAX_SLUG_LENGTH);
    format!("proj_{}", if slug.is_empty() { "default" } else { slug })
}

fn render_session_row(database: &Path, request: &WriteRequest) -> Addition {
    let row = row! {
        "id" => request.id,
        "project_id" => derive_project_id(request.cwd),
        "slug" => request.id,
        "directory" => request.cwd,
        "path" => request.cwd,
        "title" => request.title(),
        // Any other value lets the client replace the title with a generated one.
        "title_source" => "custom",
        "task_type" => "interactive",
        "version" => ENGINE_VERSION,
        "time_created" => request.get_start_time().as_millisecond(),
        "time_updated" => request.get_end_time().as_millisecond(),
        "time_title_updated" => request.now.as_millisecond(),
    };
    NewRows::new(database, "session", [row]).with_delete_key("id", request.id)
}

/// The row in the desktop application's task index. While `host_id` is empty, the application completes the row and
/// assigns its project at the next start.
pub fn render_task_row(task_index: &Path, request: &WriteRequest) -> Addition {
    let created = request.get_start_time().as_millisecond();
    let updated = request.get_end_time().as_millisecond();
    let metadata = json!({
        "taskId": request.id,
        "traceId": format!("zcode-{}", request.id),
        "title": request.title(),
        "titleOverridden": true,
        "workspacePath": request.cwd,
        "createdAt": created,
        "updatedAt": updated,
        "mode": "build",
        "provider": PROVIDER,
        "status": "completed",
    });
    let row = row! {
        "workspace_key" => request.cwd,
        "workspace_path" => request.cwd,
        "task_id" => request.id,
        "title" => request.title(),
        "title_overridden" => true,
        "provider" => PROVIDER,
        "mode" => "build",
        "task_status" => "completed",
        "created_at" => created,
        "updated_at" => updated,
        "meta_json" => metadata.to_string(),
    };
    NewRows::new(task_index, "tasks", [row]).with_delete_key("task_id", request.id)
}

/// The row of `session_entry` that selects the session's model. `data` is JSON.
fn render_model_selection(database: &Path, request: &WriteRequest, data: &str) -> Addition {
    let row = row! {
        "id" => format!("{}:runtime-model-selection", request.id),
        "session_id" => request.id,
        "type" => MODEL_SELECTION_TYPE,
        "time_created" => request.get_start_time().as_millisecond(),
        "time_updated" => request.get_end_time().as_millisecond(),
        "data" => data,
    };
    NewRows::new(database, "session_entry", [row]).with_delete_key("session_id", request.id)
}

fn render_semantics(origin: &str, kind: &str, visibility: &str) -> Value {
    json!({
        "origin": origin,
        "kind": kind,
        "uiVisibility": visibility,
        "providerVisibility": "visible",
        "transcriptVisibility": visibility,
    })
}

fn render_user_fields(semantics: Value) -> Value {
    // Older desktop builds cannot open a session whose prompts lack `model`.
    json!({"role": "user", "agent": AGENT_NAME, "model": {}, "semantics": semantics})
}

/// The dialogue starts with a user message or a summary, so each reply has a parent.
fn render_steps(request: &WriteRequest, sink: StepSink) -> Result<()> {
    let prompt_fields = render_user_fields(render_semantics("real_user", "user_prompt", "visible"));
    let mut verbatim_prompt_fields = prompt_fields.clone();
    verbatim_prompt_fields["metadata"] = json!({"asbVerbatim": true});
    let mut summary_fields = render_user_fields(render_semantics("agent_runtime", "compact_summary", "hidden"));
    let mut reply_fields = opencode::render_reply_fields(request.cwd, AGENT_NAME, "build");
    reply_fields["semantics"] = render_semantics("agent_runtime", "assistant_response", "visible");

    let encoded_time = text::format_base36(request.now.as_millisecond().unsigned_abs());
    // Ascending IDs are appended to each SQLite index, whereas random ones would modify all its pages.
    let mut counter = request.generate_uuid().as_u128()..;
    let mut next_id =
        |prefix| format!("{prefix}_{encoded_time}_{}", Uuid::from_u128(counter.next().unwrap_or_default()));
    let mut last_prompt_id = String::new();
    for (time, message) in request.timestamped_messages() {
        let time = time.as_millisecond();
        let info = match message.role {
            Role::User if strip_client_blocks(&message.text).is_some() => {
                MessageInfo::new_prompt(time, &verbatim_prompt_fields)
            }
            Role::User => MessageInfo::new_prompt(time, &prompt_fields),
            Role::Assistant => MessageInfo::new_reply(time, &last_prompt_id, &reply_fields),
            Role::Summary => {
                summary_fields["summary"] = json!({"title": "Compact summary", "body": message.text, "diffs": []});
                MessageInfo::new_prompt(time, &summary_fields)
            }
        };
        let parts = if message.role == Role::Summary {
            vec![
                PartData::Text { text: &message.text, time: None, synthetic: true },
                PartData::Compaction { auto: false },
            ]
        } else {
            opencode::render_parts(message, time).collect()
        };
        let record = SerializedRecord::new(next_id("msg"), &info)?;
        let parts = parts.iter().map(|part| SerializedRecord::new(next_id("part"), part)).collect::<Result<_>>()?;
        if message.role != Role::Assistant {
            last_prompt_id.clone_from(&record.id);
        }
        sink(RenderedStep { time, message: record, parts })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::derive_project_id;

    #[test]
    fn project_ids_match_those_of_the_client() {
        assert_eq!(derive_project_id("/home/dev/shop"), "proj_home-dev-shop");
        assert_eq!(derive_project_id(r"C:\Work\My Shop_v1.2"), "proj_c-work-my-shop_v1.2");
        assert_eq!(derive_project_id("/a-/商店/b"), "proj_a--b");
        assert_eq!(derive_project_id("/商店"), "proj_default");
        assert_eq!(derive_project_id(&format!("/{}/b", "a".repeat(79))), format!("proj_{}-", "a".repeat(79)));
    }
}
