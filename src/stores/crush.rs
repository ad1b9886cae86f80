//! Crush: a database in each project, and one list of the projects.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use rayon::prelude::*;
use serde::Deserialize;

use super::{Agent, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, SessionEntry, Store};
use crate::activity::usage::UsageLog;
use crate::env::Env;
use crate::error::Result;
use crate::readers::{self, DialogueBuilder};
use crate::support::{files, json, project_paths, sqlite, text, time};

pub static AGENT: Agent = Agent {
    name: "crush",
    label: "Crush",
    version: "0.46.1",
    evidence: Evidence::ClientSample,
    store: &Crush,
    target: None,
};

struct Crush;

const PROJECT_LIST_NAME: &str = "projects.json";
const DATA_DIRECTORY_NAME: &str = ".crush";
const DATABASE_NAME: &str = "crush.db";

#[derive(Default, Deserialize)]
struct ProjectList {
    projects: Option<Vec<ProjectEntry>>,
}

#[derive(Deserialize)]
struct ProjectEntry {
    #[serde(default)]
    path: String,
    data_dir: Option<String>,
}

impl ProjectEntry {
    /// `None` for a stale entry, and for one from another operating system.
    fn find_database(&self) -> Option<PathBuf> {
        let data_directory = text::non_blank(self.data_dir.as_deref()).unwrap_or(DATA_DIRECTORY_NAME);
        let database = Path::new(&self.path).join(data_directory).join(DATABASE_NAME);
        (database.is_absolute() && database.exists()).then_some(database)
    }
}

/// The project whose data directory contains `database`. Crush's predecessor has the same schema, in `.opencode`.
fn infer_project_path(database: &Path) -> Option<String> {
    let directory = files::get_parent(database);
    matches!(files::get_name(directory), DATA_DIRECTORY_NAME | ".opencode")
        .then(|| files::get_parent(directory).to_string_lossy().into_owned())
}

/// Maps every database of `home` to the path of its project.
fn find_databases(home: &Home) -> Result<IndexMap<PathBuf, Option<String>>> {
    let mut databases = IndexMap::new();
    let home_database = home.join(DATABASE_NAME);
    if home_database.exists() {
        let project_path = infer_project_path(&home_database);
        databases.insert(home_database, project_path);
    }
    let project_list: ProjectList = json::read_or_default(&home.join(PROJECT_LIST_NAME))?;
    for project in project_list.projects.unwrap_or_default() {
        let Some(database) = project.find_database() else { continue };
        // Runs in subdirectories share the database of the project root, whose path takes precedence.
        let is_project_root =
            infer_project_path(&database).is_some_and(|root| project_paths::is_same_path(&root, &project.path));
        if is_project_root || !databases.contains_key(&database) {
            databases.insert(database, Some(project.path));
        }
    }
    Ok(databases)
}

fn list_database(path: &Path, cwd: Option<String>, query: &ListQuery) -> Result<Listing> {
    if !query.matches_cwd(cwd.as_deref()) {
        return Ok(Listing::default());
    }
    let sql = format!(
        "SELECT id, title, parent_session_id,
             coalesce((SELECT created_at FROM messages WHERE rowid =
                 (SELECT max(rowid) FROM messages WHERE session_id = sessions.id)), updated_at)
         FROM sessions
         WHERE {} AND +id IN (SELECT session_id FROM messages)",
        sqlite::format_prefix_condition("id", query.id_prefix)
    );
    let mut entries = Vec::new();
    sqlite::read_snapshot(path, |connection| {
        sqlite::for_each_row(connection, &sql, [query.id_prefix], |row| {
            let [id, title, parent_id] = std::array::from_fn(|column| sqlite::get_text(row, column));
            let Some(id) = id else { return Ok(()) };
            entries.push(SessionEntry {
                id,
                path: path.into(),
                is_in_shared_file: true,
                title,
                cwd: cwd.clone(),
                updated: row.get(3).ok().and_then(time::from_number),
                parent_id,
                unique_id: None,
            });
            Ok(())
        })
    })?;
    Ok(entries.into())
}

impl Store for Crush {
    /// The directory of the project list, and the data directory of the current project, which the list may omit.
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        let global_directory = match env.get_path("CRUSH_GLOBAL_DATA") {
            Some(directory) => directory,
            None if cfg!(windows) => env.get_local_app_data().join("crush"),
            None => env.get_xdg_data_home().join("crush"),
        };
        let project_data_directory = env
            .cwd()
            .ancestors()
            .filter(|directory| directory.is_absolute())
            .map(|directory| directory.join(DATA_DIRECTORY_NAME))
            .find(|directory| directory.join(DATABASE_NAME).exists());
        [global_directory].into_iter().chain(project_data_directory).collect()
    }

    fn is_present(&self, home: &Home) -> bool {
        home.join(PROJECT_LIST_NAME).exists() || home.join(DATABASE_NAME).exists()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[PROJECT_LIST_NAME]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        Ok(Vec::from_iter(find_databases(home)?)
            .into_par_iter()
            .map(|(database, cwd)| Listing::from_result(&database, list_database(&database, cwd, query)))
            .reduce(Listing::default, Listing::merge))
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        FormatMatch::exact_if(
            prefix.has_column("messages", "parts") && prefix.has_column("sessions", "parent_session_id"),
        )
    }

    fn list_file(&self, path: &Path, query: &ListQuery) -> Result<Listing> {
        list_database(path, infer_project_path(path), query)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        sqlite::read_snapshot(&session.path, |connection| {
            readers::crush::read_session(connection, &session.id, builder)
        })
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        sqlite::read_snapshot(&session.path, |connection| {
            readers::crush::usage::read_usage(connection, &session.id, log)
        })
    }
}
