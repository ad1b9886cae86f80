//! Writing sessions to Cline's data directory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;

use super::AGENT;
use super::paths::{self, COMPACTION_SUFFIX, MANIFEST_SUFFIX, SESSIONS_DATABASE, TRANSCRIPT_SUFFIX};
use crate::changes::{Addition, NewRows};
use crate::error::{Result, ignore_not_found};
use crate::manifest::NativeStore;
use crate::stores::{Destination, Home};
use crate::support::json;
use crate::support::sqlite::{self, Schema};
use crate::writers::cline_cli::{self, SESSION_COLUMNS, SessionSettings};
use crate::writers::{WritePlan, WriteRequest, Writer};

/// The client requires a provider and a model, and treats this value as missing.
const UNKNOWN_NAME: &str = "unknown";
const ID_SUFFIX_LENGTH: usize = 5;

/// The fields of `providers.json` that select the model.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProvidersFile {
    last_used_provider: Option<String>,
    providers: HashMap<String, ProviderEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProviderEntry {
    settings: ProviderSettings,
}

#[derive(Default, Deserialize)]
struct ProviderSettings {
    model: Option<String>,
}

struct ClineWriter {
    home: PathBuf,
    sessions_directory: PathBuf,
    /// `None` if the client has not created it.
    database: Option<PathBuf>,
    provider_and_model: Option<(String, String)>,
}

pub fn generate_session_id(now: Timestamp) -> String {
    let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(ID_SUFFIX_LENGTH).collect();
    format!("{}_{suffix}", now.as_millisecond())
}

pub fn create_writer(destination: &Destination) -> Result<Box<dyn Writer>> {
    let home = &destination.home;
    let database = paths::get_database_directory(home).join(SESSIONS_DATABASE);
    let has_database = ignore_not_found(check_schema(&database))?.is_some();
    Ok(Box::new(ClineWriter {
        home: home.root.clone(),
        sessions_directory: paths::get_sessions_directory(home),
        database: has_database.then_some(database),
        provider_and_model: read_provider_and_model(home),
    }))
}

fn check_schema(database: &Path) -> Result<()> {
    sqlite::read_snapshot(database, |connection| {
        Schema::read(connection, &["sessions"])?
            .check_insertable("sessions", &SESSION_COLUMNS)
            .map_err(|error| error.hint("update Cline and start it once, which upgrades its database; or update asb"))
    })
}

fn read_provider_and_model(home: &Home) -> Option<(String, String)> {
    let path =
        home.get_env_override("CLINE_PROVIDER_SETTINGS_PATH").unwrap_or_else(|| home.join("settings/providers.json"));
    let ProvidersFile { last_used_provider, mut providers } = json::read_file(&path).ok()?;
    let (provider, entry) = providers.remove_entry(&last_used_provider?)?;
    Some((provider, entry.settings.model?)).filter(|(provider, model)| !provider.is_empty() && !model.is_empty())
}

impl Writer for ClineWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let [manifest_path, transcript_path, compaction_path] = [MANIFEST_SUFFIX, TRANSCRIPT_SUFFIX, COMPACTION_SUFFIX]
            .map(|suffix| self.sessions_directory.join(request.id).join(format!("{}{suffix}", request.id)));
        let compaction = cline_cli::render_compaction(request)?;
        let (provider, model) = self
            .provider_and_model
            .as_ref()
            .map_or((UNKNOWN_NAME, UNKNOWN_NAME), |(provider, model)| (provider, model));
        let settings = SessionSettings {
            provider,
            model,
            transcript_path: &transcript_path,
            compaction_path: compaction.is_some().then_some(&compaction_path),
        };

        let mut plan = WritePlan { path: transcript_path.clone(), ..WritePlan::default() };
        plan.content.extend(compaction.map(|content| Addition::new_file(&compaction_path, content)));
        plan.content.push(Addition::new_file(&transcript_path, cline_cli::render_transcript(request)?));
        plan.content.push(Addition::new_file(&manifest_path, cline_cli::render_manifest(request, &settings)?));
        // The client lists a session without a row only while the database has fewer rows than the list's limit.
        if let Some(database) = &self.database {
            let row = cline_cli::render_session_row(request, &settings)?;
            plan.registration.push(NewRows::new(database, "sessions", [row]).with_delete_key("session_id", request.id));
            plan.store = Some(NativeStore::new(AGENT.name, &self.home, database));
        }
        Ok(plan)
    }
}
