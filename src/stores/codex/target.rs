//! Writing a thread into a Codex home, with the row and the title entry that the client's picker requires.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::paths::RolloutName;
use super::settings::{self, CodexConfig, DatabaseFiles};
use crate::changes::{AppendPlan, CellUpdate, RowFilter};
use crate::error::{Error, ErrorCode, PathContext, Result};
use crate::manifest::{Counter, NativeStore};
use crate::readers::codex::RolloutHeader;
use crate::stores::{Destination, Home};
use crate::support::jsonl::LogFile;
use crate::support::sqlite::{self, Schema};
use crate::support::{compression, files, json};
use crate::writers::codex::{self, HistoryMode, ThreadSettings};
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

const REQUIRED_COLUMNS: [&str; 10] = [
    "id",
    "rollout_path",
    "created_at",
    "updated_at",
    "source",
    "model_provider",
    "cwd",
    "title",
    "sandbox_policy",
    "approval_mode",
];

/// Their `thread_id` is a rollout ID. Triggers on the last one change the others.
pub const HISTORY_CACHE_TABLES: [&str; 4] =
    ["thread_items", "thread_realtime_items", "thread_turns", "thread_history_projection_state"];

struct StateDatabase {
    path: PathBuf,
    schema: Schema,
    mode: HistoryMode,
}

impl StateDatabase {
    /// `None` in a home where Codex has never run: its first start imports the rollouts and their titles.
    fn read(databases: &DatabaseFiles) -> Result<Option<Self>> {
        let Some(path) = databases.find_live("state") else { return Ok(None) };
        sqlite::read_snapshot(path, |connection| {
            let schema = Schema::read(connection, &["threads"])?;
            schema.check_insertable("threads", &REQUIRED_COLUMNS)?;
            let has_paginated_sql = "SELECT EXISTS (SELECT 1 FROM threads WHERE history_mode = 'paginated')";
            let is_paginated = schema.has_column("threads", "history_mode")
                && schema.has_column("threads", "name")
                && (databases.find_live("thread_history").is_some()
                    || connection.query_row(has_paginated_sql, [], |row| row.get(0))?);
            let mode = if is_paginated { HistoryMode::Paginated } else { HistoryMode::Legacy };
            Ok(Some(Self { path: path.into(), schema, mode }))
        })
    }

    /// Raises the times by which the picker sorts the thread.
    fn plan_time_updates(&self, request: &WriteRequest) -> Result<Vec<CellUpdate>> {
        let end_time = request.get_end_time();
        let row = RowFilter::from_key(&self.path, "threads", "id", request.id);
        let mut updates = Vec::new();
        for (column, value) in [
            ("updated_at", end_time.as_second()),
            ("updated_at_ms", end_time.as_millisecond()),
            ("recency_at", end_time.as_second()),
            ("recency_at_ms", end_time.as_millisecond()),
        ] {
            let sql = row.to_sql(&format!("SELECT {}", self.schema.column_or_null("threads", column)));
            let values: Vec<Option<i64>> =
                sqlite::read_snapshot(&self.path, |connection| sqlite::query_column(connection, &sql, [request.id]))?;
            if let [Some(before)] = values[..] {
                updates.push(CellUpdate::new_maximum(row.clone(), column, before, value));
            }
        }
        Ok(updates)
    }
}

struct CodexWriter {
    home: Home,
    provider: String,
    model: Option<String>,
    state: Option<StateDatabase>,
    /// The database in which the client caches the turns of paginated rollouts.
    history_cache: Option<PathBuf>,
}

pub fn create_writer(destination: &Destination) -> Result<Box<dyn Writer>> {
    let Destination { home, provider, model, is_portable, .. } = destination.clone();
    let config = CodexConfig::read(&home)?;
    let provider = provider.unwrap_or_else(|| config.get_provider().to_owned());
    let mut writer = CodexWriter { home, provider, model, state: None, history_cache: None };
    if !is_portable {
        let databases = DatabaseFiles::locate(&writer.home, &config)?;
        writer.state = StateDatabase::read(&databases)?;
        writer.history_cache = databases.find_live("thread_history").map(Into::into);
    }
    Ok(Box::new(writer))
}

impl CodexWriter {
    fn build_rollout_path(&self, request: &WriteRequest) -> PathBuf {
        let local_time = request.get_start_time().to_zoned_datetime(jiff::tz::TimeZone::system());
        let prefix = local_time.strftime("sessions/%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S");
        self.home.join(&format!("{prefix}-{}.jsonl", request.id))
    }

    fn add_thread_row(&self, request: &WriteRequest, state: &StateDatabase, plan: &mut WritePlan) -> Result<()> {
        // The client compares the row's cwd with its canonical cwd, which on Windows has the `\\?\` prefix.
        let cwd = Path::new(request.cwd);
        let settings = ThreadSettings {
            rollout_path: &plan.path,
            canonical_cwd: &files::canonicalize_verbatim(cwd).with_path(cwd)?,
            provider: &self.provider,
            model: self.model.as_deref(),
            mode: state.mode,
        };
        let row = codex::render_thread_row(request, &state.path, &settings);
        plan.registration.push(row.retain_existing_columns(&state.schema).with_delete_key("id", request.id));
        plan.store = Some(NativeStore::new(super::AGENT.name, &self.home.root, &state.path));
        Ok(())
    }
}

impl Writer for CodexWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let mode = self.state.as_ref().map_or(HistoryMode::Legacy, |state| state.mode);
        let rollout = codex::render_rollout(request, mode, &self.provider)?;
        let path = request.get_path_or(|| self.build_rollout_path(request));
        let mut plan = WritePlan::from_file(path, rollout);
        plan.model = Some(format!("{}/{}", self.provider, self.model.as_deref().unwrap_or_default()));
        if request.output_path.is_some() {
            plan.counters.push(Counter::DroppedTitle);
            return Ok(plan);
        }
        let title_entry = codex::render_title_entry(request);
        plan.registration.push(settings::get_title_index(&self.home).add_json(request.id, &title_entry)?);
        if let Some(state) = &self.state {
            self.add_thread_row(request, state, &mut plan)?;
        }
        Ok(plan)
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        let header = RolloutHeader::read(base.path)?;
        let log = LogFile::open(base.path)?;
        if compression::has_zstd_extension(base.path) {
            return Err(Error::at(ErrorCode::Unsupported, base.path, "Codex has compressed it"));
        }
        let Some(last_ordinal) = log.search_backward("\"payload\"", parse_ordinal)? else {
            return Err(Error::at(ErrorCode::Unsupported, base.path, "it has the format of August 2025"));
        };
        let is_paginated = header.history_mode.as_deref() == Some(HistoryMode::Paginated.as_str());
        let mode = if is_paginated { HistoryMode::Paginated } else { HistoryMode::Legacy };
        let next_ordinal = last_ordinal.map_or(0, |ordinal| ordinal.saturating_add(1));
        let mut plan = AppendPlan::from_lines(codex::render_continuation(request, mode, next_ordinal)?);
        if let Some(state) = &self.state {
            plan.cells = state.plan_time_updates(request)?;
        }
        if let Some(database) = &self.history_cache
            && let Some(name) = RolloutName::parse(base.path)
        {
            plan.cache_rows = HISTORY_CACHE_TABLES
                .map(|table| RowFilter::from_key(database, table, "thread_id", name.rollout_id))
                .into();
        }
        Ok(plan)
    }
}

/// For a record, its ordinal, which a legacy rollout lacks.
fn parse_ordinal(line: &[u8]) -> serde_json::Result<Option<Option<u64>>> {
    #[derive(Deserialize)]
    struct OrdinalLine {
        ordinal: Option<u64>,
    }
    Ok(Some(json::parse_record::<OrdinalLine>(line)?.ordinal))
}
