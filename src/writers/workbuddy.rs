//! WorkBuddy: the database rows by which the application lists a transcript.

use std::path::PathBuf;

use super::WriteRequest;
use crate::changes::{Addition, NewRows, row};
use crate::support::project_paths;
use crate::support::sqlite::Schema;

/// The state of the target database on which new rows depend.
pub struct DatabaseSettings {
    pub database: PathBuf,
    pub schema: Schema,
    pub account_id: String,
    pub workspace_paths: Vec<String>,
}

/// The application groups sessions by the exact `cwd` string, and on Windows it uses several forms of one path.
/// An existing workspace's form is therefore preferred.
fn select_workspace_path(cwd: &str, workspace_paths: &[String]) -> String {
    let exact_match = workspace_paths.iter().find(|path| *path == cwd);
    match exact_match.or_else(|| workspace_paths.iter().find(|path| project_paths::is_same_path(path, cwd))) {
        Some(path) => path.clone(),
        None if project_paths::is_windows(cwd) => cwd.replace('\\', "/"),
        None => cwd.to_owned(),
    }
}

pub fn render_rows(request: &WriteRequest, settings: &DatabaseSettings) -> Vec<Addition> {
    let DatabaseSettings { database, schema, account_id, workspace_paths } = settings;
    let cwd = select_workspace_path(request.cwd, workspace_paths);
    let end_millis = request.get_end_time().as_millisecond();
    let session_row = row! {
        "id" => request.id,
        "cwd" => cwd.as_str(),
        "user_id" => account_id.as_str(),
        "title" => request.title(),
        "status" => "completed",
        "created_at" => request.get_start_time().as_millisecond(),
        "updated_at" => end_millis,
        "last_activity_at" => end_millis,
        "is_playground" => 0,
    };
    let session_rows = NewRows::new(database, "sessions", [session_row]).retain_existing_columns(schema);
    let mut workspace_rows = Vec::new();
    if schema.has_table("workspaces") {
        workspace_rows.push(row! { "path" => cwd.as_str(), "last_opened_at" => request.now.as_millisecond() });
    }
    vec![
        session_rows.with_delete_key("id", request.id),
        Addition::Rows(NewRows::new(database, "workspaces", workspace_rows)),
    ]
}
