//! Writing a new session to the database of OpenCode or Kilo, or to a file that the client imports.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;
use rusqlite::Connection;

use super::project::{Project, to_database_path};
use super::settings::{find_last_used_model, select_model};
use super::{Client, append};
use super::{Layout, Version};
use crate::changes::AppendPlan;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{NativeStore, Warning, WarningCode};
use crate::stores::{Destination, Home, Session};
use crate::support::files;
use crate::support::sqlite::{self, Schema};
use crate::writers::dialects::opencode::session::{
    self, Model, SessionSettings, render_project_row, render_sequence_row, v1, v2,
};
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

/// The columns that a new session needs in each table.
const V1_COLUMNS: [(&str, &str); 4] = [
    PROJECT_COLUMNS,
    ("session", "id project_id slug directory title version time_created time_updated"),
    ("message", "id session_id time_created time_updated data"),
    ("part", "id session_id message_id time_created time_updated data"),
];
const V2_COLUMNS: [(&str, &str); 4] = [
    PROJECT_COLUMNS,
    ("session_v2", "id project_id slug directory path title version model time_created time_updated"),
    ("session_message", "id session_id type seq time_created time_updated data"),
    ("event_sequence", "aggregate_id seq"),
];
const PROJECT_COLUMNS: (&str, &str) = ("project", "id worktree sandboxes time_created time_updated");

pub fn generate_session_id(now: Timestamp) -> String {
    session::generate_session_id(now, &mut fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().1))
}

/// The version that uses the database. One that has been upgraded stays with version 2 while that is installed.
fn select_version(client: &Client, home: &Home, connection: &Connection, layout: Layout) -> Result<Version> {
    if layout.has_tables(Version::V2) && (client.find_installed_version)(&home.env) == Some(Version::V2) {
        return Ok(Version::V2);
    }
    layout.get_active_version(connection)
}

/// The version that has the current rows of `session`, or that will have them if it is not written yet.
fn find_session_version(client: &Client, home: &Home, session: &Session) -> Result<Version> {
    sqlite::read_snapshot(&session.path, |connection| {
        let layout = Layout::detect(connection)?;
        let version = layout.get_session_version(connection, &session.id)?;
        if version == Version::V1
            || connection.prepare("SELECT 1 FROM session_v2 WHERE id = ?1")?.exists([&session.id])?
        {
            return Ok(version);
        }
        select_version(client, home, connection, layout)
    })
}

pub fn build_resume_command(client: &Client, home: &Home, session: &Session) -> Vec<String> {
    let mut program = (client.select_command)(&home.env, Version::V1);
    let v2_program = (client.select_command)(&home.env, Version::V2);
    // The database is opened only if the versions have different programs.
    if v2_program != program && matches!(find_session_version(client, home, session), Ok(Version::V2)) {
        program = v2_program;
    }
    vec![program.into(), "--session".into(), session.id.clone()]
}

/// The version of a portable file: 2 if that is installed or uses the database, else 1.
fn select_export_version(client: &Client, home: &Home) -> Version {
    if (client.find_installed_version)(&home.env) == Some(Version::V2) {
        return Version::V2;
    }
    // A file can be written whatever the state of the store.
    let Some(path) = client.find_active_database(home) else { return Version::V1 };
    sqlite::read_snapshot(&path, |connection| Layout::detect(connection)?.get_active_version(connection))
        .unwrap_or(Version::V1)
}

pub fn create_writer(client: &'static Client, destination: &Destination) -> Result<Box<dyn Writer>> {
    let home = &destination.home;
    let database = if destination.is_portable { None } else { Some(TargetDatabase::read(client, home)?) };
    let version = match &database {
        Some(database) => database.version,
        None => select_export_version(client, home),
    };
    Ok(Box::new(OpenCodeWriter {
        client,
        destination: destination.clone(),
        database,
        version,
        command: (client.select_command)(&home.env, version),
        settings_by_cwd: Mutex::default(),
    }))
}

/// A database whose schema accepts a new session.
struct TargetDatabase {
    path: PathBuf,
    schema: Schema,
    layout: Layout,
    version: Version,
    last_used_model: Option<Model>,
}

impl TargetDatabase {
    fn read(client: &Client, home: &Home) -> Result<Self> {
        let label = client.agent.label;
        let Some(path) = client.find_databases(home)?.into_iter().next() else {
            let path = home.root.join(client.get_database_override(home).unwrap_or(client.database_file));
            let cause = format!("{label} is not initialised: its database does not exist");
            let hint = format!("start {label} once, or write a file that it imports with --output");
            return Err(Error::at(ErrorCode::NotInitialised, path, cause).hint(hint));
        };
        sqlite::read_snapshot(&path, |connection| {
            let layout = Layout::detect(connection)?;
            if layout.has_tables(Version::V2) && !client.has_version_2 {
                let cause = format!("the table `session_v2` is not part of any known schema of {label}");
                return Err(Error::new(ErrorCode::UnknownSchema, cause));
            }
            let version = select_version(client, home, connection, layout)?;
            let (session_table, tables) = match version {
                Version::V1 => ("session", V1_COLUMNS),
                Version::V2 => ("session_v2", V2_COLUMNS),
            };
            let schema = Schema::read(connection, &tables.map(|(table, _)| table))?;
            for (table, columns) in tables {
                schema.check_insertable(table, &Vec::from_iter(columns.split(' ')))?;
            }
            let mut last_used_model = None;
            if schema.has_column(session_table, "model") {
                last_used_model = find_last_used_model(connection, session_table)?;
            }
            Ok(Self { path: path.clone(), schema, layout, version, last_used_model })
        })
    }
}

/// The settings for the sessions of one working directory.
#[derive(Clone)]
struct DirectorySettings {
    session: SessionSettings,
    /// See [`Project::is_fallback`].
    is_fallback_project: bool,
}

struct OpenCodeWriter {
    client: &'static Client,
    destination: Destination,
    /// `None` for portable files.
    database: Option<TargetDatabase>,
    version: Version,
    /// The command that starts `version`.
    command: &'static str,
    /// A cache, because resolving a project runs Git.
    settings_by_cwd: Mutex<HashMap<String, DirectorySettings>>,
}

impl Writer for OpenCodeWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let settings = self.get_settings(request.cwd);
        let mut plan = match &self.database {
            Some(database) => self.plan_rows(database, request, &settings)?,
            None => self.plan_export(request, &settings.session)?,
        };
        let model = &settings.session.model;
        if model.is_placeholder() && (self.version == Version::V1 || self.is_model_requested()) {
            let message = match self.version {
                Version::V1 => &format!(
                    "no {} model is configured: the terminal interface uses its default, \
                     but `{} run` needs -m; or give --model PROVIDER/MODEL",
                    self.client.agent.label, self.client.agent.name
                ),
                Version::V2 => {
                    "the provider or the model is not set, so OpenCode uses its default; give --model PROVIDER/MODEL"
                }
            };
            plan.warnings.push(Warning::new(WarningCode::ModelPlaceholder, message));
        }
        // The default model changes with the newest session. If it were recorded, that would cause another copy.
        if self.is_model_requested() {
            plan.model = Some(format!("{}/{}", model.provider, model.id));
        }
        Ok(plan)
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        if !self.database.as_ref().is_some_and(|database| files::is_same_file(&database.path, base.path)) {
            let cause = format!("it is not in the database that {} uses now", self.client.agent.label);
            return Err(Error::at(ErrorCode::Unsupported, base.path, cause));
        }
        append::plan_append(base.path, self.version, request, &self.get_settings(request.cwd).session)
    }
}

impl OpenCodeWriter {
    fn is_model_requested(&self) -> bool {
        self.destination.provider.is_some() || self.destination.model.is_some()
    }

    fn get_settings(&self, cwd: &str) -> DirectorySettings {
        let mut settings_by_cwd = self.settings_by_cwd.lock().unwrap_or_else(PoisonError::into_inner);
        settings_by_cwd.entry(cwd.into()).or_insert_with(|| self.resolve_settings(cwd)).clone()
    }

    fn resolve_settings(&self, cwd: &str) -> DirectorySettings {
        let cwd_path = Path::new(cwd);
        let project = Project::resolve(self.client.agent.name, cwd_path, self.version);
        // Version 2 falls back to its default model by itself.
        let model = if self.version == Version::V2 && !self.is_model_requested() {
            Model::new_placeholder()
        } else {
            let last_used_model = self.database.as_ref().and_then(|database| database.last_used_model.as_ref());
            select_model(self.client, &self.destination, cwd_path, &project, last_used_model)
        };
        let session = SessionSettings {
            worktree: project.get_worktree(),
            vcs: project.vcs,
            directory: to_database_path(cwd),
            relative_directory: project.get_relative_path(cwd_path),
            project_id: project.id,
            model,
            defaults: self.client.defaults,
            has_retention: self
                .client
                .agent
                .target
                .is_some_and(|target| target.get_retention_days(&self.destination.home, Some(cwd)).is_some()),
        };
        DirectorySettings { session, is_fallback_project: project.is_fallback }
    }

    fn plan_rows(
        &self,
        database: &TargetDatabase,
        request: &WriteRequest,
        settings: &DirectorySettings,
    ) -> Result<WritePlan> {
        let TargetDatabase { path, schema, layout, .. } = database;
        let mut content = vec![render_project_row(path, schema, request, &settings.session)];
        match self.version {
            Version::V1 => {
                content.extend(v1::render_rows(path, schema, request, &settings.session)?);
                if layout.has_tables(Version::V2) {
                    // Without this row, the session is indistinguishable from one that version 2 has deleted.
                    content.push(render_sequence_row(path, request.id, 0));
                }
            }
            Version::V2 => content.extend(v2::render_rows(path, request, &settings.session)?),
        }
        let store = NativeStore::new(self.client.agent.name, &self.destination.home.root, path);
        let mut plan = WritePlan::from_rows(store, content);
        if settings.is_fallback_project {
            let message = format!(
                "the project ID of the repository could not be determined; \
                 {} may not list the session there, but resumes it by its ID",
                self.client.agent.label
            );
            plan.warnings.push(Warning::new(WarningCode::ProjectUnknown, message));
        }
        Ok(plan)
    }

    fn plan_export(&self, request: &WriteRequest, settings: &SessionSettings) -> Result<WritePlan> {
        let path = request.get_path_or(PathBuf::new);
        let path_argument = path.to_string_lossy().into_owned();
        Ok(match self.version {
            Version::V1 => WritePlan::from_file(path, v1::render_export(request, settings)?).with_resume_command([
                self.command,
                "import",
                &path_argument,
            ]),
            Version::V2 => WritePlan::from_file(path, v2::render_export(request, settings)?).with_resume_command([
                self.command,
                "session",
                "import",
                &path_argument,
            ]),
        })
    }
}
