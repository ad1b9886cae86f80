//! Writing a new session to ZCode's database and task index, or to a portable file.

use std::path::{Path, PathBuf};

use rusqlite::{OptionalExtension, Row};

use super::AGENT;
use super::paths::StorePaths;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{NativeStore, Warning, WarningCode};
use crate::stores::Destination;
use crate::support::sqlite::{self, Schema};
use crate::writers::{WritePlan, WriteRequest, Writer, zcode};

/// The columns that a new session needs in each table.
const DATABASE_COLUMNS: [(&str, &str); 4] = [
    (
        "session",
        "id project_id slug directory path title title_source task_type version time_created time_updated \
         time_title_updated",
    ),
    ("message", "id session_id time_created time_updated data sequence"),
    ("part", "id message_id session_id time_created time_updated data sequence"),
    ("session_entry", "id session_id type time_created time_updated data"),
];
const TASK_INDEX_COLUMNS: [(&str, &str); 1] = [(
    "tasks",
    "workspace_key workspace_path task_id title title_overridden provider mode task_status created_at updated_at \
     meta_json",
)];

fn check_schema(database: &Path, tables: &[(&str, &str)]) -> Result<()> {
    sqlite::read_snapshot(database, |connection| {
        for (table, columns) in tables {
            Schema::read(connection, &[table])?.check_insertable(table, &Vec::from_iter(columns.split(' ')))?;
        }
        Ok(())
    })
}

/// The `data` of a session's model selection, which a new session copies.
struct ModelSelection {
    data: String,
    /// The terminal client refuses prompts to a reasoning model without one.
    has_reasoning_level: bool,
}

/// The newest selection that has a reasoning level, else the newest.
fn find_model_selection(database: &Path) -> Result<ModelSelection> {
    let sql = "SELECT data, data ->> '$.modelSelection.options.reasoningLevel' IS NOT NULL AS has_reasoning_level
        FROM session_entry WHERE rowid IN (SELECT rowid FROM session_entry WHERE type = ?1)
        AND iif(json_valid(data), data ->> '$.modelSelection.modelId', NULL) IS NOT NULL
        ORDER BY has_reasoning_level DESC, time_updated DESC, rowid DESC LIMIT 1";
    let selection = sqlite::read_snapshot(database, |connection| {
        let convert_row = |row: &Row| Ok(ModelSelection { data: row.get(0)?, has_reasoning_level: row.get(1)? });
        Ok(connection.query_row(sql, [zcode::MODEL_SELECTION_TYPE], convert_row).optional()?)
    })?;
    selection.ok_or_else(|| {
        Error::at(
            ErrorCode::NotInitialised,
            database,
            "no session has a model selection, without which ZCode refuses prompts",
        )
        .hint("select a model in ZCode and send one prompt")
    })
}

pub fn create_writer(destination: &Destination) -> Result<Box<dyn Writer>> {
    if destination.provider.is_some() || destination.model.is_some() {
        let cause = "--provider and --model do not apply to ZCode, which resumes with its stored model selection";
        return Err(Error::new(ErrorCode::BadOption, cause).hint("omit --provider and --model"));
    }
    if destination.is_portable {
        return Ok(Box::new(ExportWriter));
    }
    let StorePaths { database, task_index, .. } = StorePaths::resolve(&destination.home);
    if !database.exists() {
        let cause = "ZCode is not initialised: its database does not exist";
        return Err(Error::at(ErrorCode::NotInitialised, database, cause));
    }
    check_schema(&database, &DATABASE_COLUMNS)?;
    if let Some(task_index) = &task_index {
        check_schema(task_index, &TASK_INDEX_COLUMNS)?;
    }
    let model_selection = find_model_selection(&database)?;
    let store = NativeStore {
        kind: AGENT.name,
        home: destination.home.root.clone(),
        database,
        desktop_database: task_index,
        account_id: None,
    };
    Ok(Box::new(DatabaseWriter { store, model_selection }))
}

struct ExportWriter;

impl Writer for ExportWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        Ok(WritePlan::from_file(request.get_path_or(PathBuf::new), zcode::render_export(request)?))
    }
}

struct DatabaseWriter {
    store: NativeStore,
    model_selection: ModelSelection,
}

impl Writer for DatabaseWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let rows = zcode::render_rows(&self.store.database, request, &self.model_selection.data)?;
        let mut plan = WritePlan::from_rows(self.store.clone(), rows);
        if let Some(task_index) = &self.store.desktop_database {
            plan.registration.push(zcode::render_task_row(task_index, request));
            let message = "ZCode's desktop application lists the session after a restart";
            plan.warnings.push(Warning::new(WarningCode::RestartNeeded, message));
        }
        if !self.model_selection.has_reasoning_level {
            let message = "the copied model selection has no reasoning level; \
                           if ZCode refuses a prompt, select a model in the session";
            plan.warnings.push(Warning::new(WarningCode::ModelIncomplete, message));
        }
        Ok(plan)
    }
}
