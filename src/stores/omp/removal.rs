//! The artifacts of an oh-my-pi session. Blobs are shared, and stay until `omp gc` deletes them.

use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use super::paths::{self, HISTORY_DATABASE, SEARCH_DATABASE};
use crate::changes::{RemovalPlan, RestorePolicy, RowFilter, SessionIdLocation, SessionIndex};
use crate::error::{Result, ignore_not_found};
use crate::stores::{Home, Session};
use crate::support::sqlite;

/// A database, and those of its tables that have a certain column. They differ between releases.
struct SessionTables {
    database: PathBuf,
    tables: Vec<String>,
}

impl SessionTables {
    fn read(database: PathBuf, column: &str) -> Result<Self> {
        // Triggers add a row to `session_dirty` when another row is deleted, so that table is last.
        const SQL: &str = "SELECT tables.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
            WHERE tables.type = 'table' AND columns.name = ?1 ORDER BY tables.name = 'session_dirty', tables.name DESC";
        let tables = sqlite::read_snapshot(&database, |connection| sqlite::query_column(connection, SQL, [column]));
        Ok(Self { tables: ignore_not_found(tables)?.unwrap_or_default(), database })
    }

    fn has_table(&self, name: &str) -> bool {
        self.tables.iter().any(|table| table == name)
    }

    fn build_filter(&self, table: &str, condition: &str, value: &str, restore_policy: RestorePolicy) -> RowFilter {
        RowFilter { restore_policy, ..RowFilter::new(&self.database, table, condition, value) }
    }
}

/// The daemon keeps the leases of open sessions in memory, so the store does not show them.
pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let history = SessionTables::read(home.join(HISTORY_DATABASE), "session_id")?;
    let search = SessionTables::read(home.join(SEARCH_DATABASE), "session_id")?;
    let stats = paths::get_stats_database(home).map(|path| SessionTables::read(path, "session_file")).transpose()?;
    let pins_path = paths::get_settings_directory(home).join(paths::PINS_FILE);
    let pins = SessionIndex::new_json(pins_path, &[], SessionIdLocation::Value);
    let mut plans = Vec::new();
    for session in sessions {
        let mut plan = RemovalPlan::for_file(&session.path).with_open_state_inferred();
        plan.subagent_count = paths::list_subagent_logs(&session.path).len();
        plan.artifacts.paths.extend(paths::get_artifacts_directory(&session.path));
        plan.artifacts.rows.extend(list_history_rows(&history, &session.id));
        plan.artifacts.rows.extend(list_search_rows(&search, &session.id));
        plan.artifacts.rows.extend(stats.iter().flat_map(|stats| list_stats_rows(stats, &session.path)));
        plan.artifacts.add_index_entries(pins.clone(), &session.id);
        plans.push(plan);
    }
    Ok(plans)
}

/// `history` has each prompt once, so a prompt that another session has submitted too is kept.
fn list_history_rows(history: &SessionTables, id: &str) -> Vec<RowFilter> {
    const EXCLUSIVE_PROMPTS: &str = "session_id = ?1 AND NOT EXISTS
        (SELECT 1 FROM history_uses WHERE history_id = history.id AND history_uses.session_id <> ?1)";
    let mut filters = Vec::new();
    // In this order `history_uses` precedes `history`, whose trigger would delete its rows without a backup.
    for table in &history.tables {
        let has_uses = table == "history" && history.has_table("history_uses");
        let condition = if has_uses { EXCLUSIVE_PROMPTS } else { "session_id = ?1" };
        filters.push(history.build_filter(table, condition, id, RestorePolicy::UnlessConflicting));
    }
    filters
}

fn list_search_rows(search: &SessionTables, id: &str) -> Vec<RowFilter> {
    if !search.has_table("files") {
        return Vec::new();
    }
    [("messages", "file IN (SELECT id FROM files WHERE session_id = ?1)"), ("files", "session_id = ?1")]
        .map(|(table, condition)| search.build_filter(table, condition, id, RestorePolicy::Never))
        .into()
}

/// The rows of the log at `path`, and of the logs in its artifacts directory.
fn list_stats_rows(stats: &SessionTables, path: &Path) -> Vec<RowFilter> {
    let Some(directory) = paths::get_artifacts_directory(path) else { return Vec::new() };
    // Unlike `LIKE`, a range uses the index and has no wildcards.
    let separator = u32::from(MAIN_SEPARATOR);
    let condition = format!(
        "session_file = ?1 || '.jsonl' OR (session_file >= ?1 || char({separator}) AND session_file < ?1 || char({}))",
        separator + 1
    );
    let directory = directory.to_string_lossy();
    stats.tables.iter().map(|table| stats.build_filter(table, &condition, &directory, RestorePolicy::Never)).collect()
}
