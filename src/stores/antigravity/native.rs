//! Backing up and relocating an Antigravity conversation.

use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::indexes::SUMMARY_TABLE;
use super::removal::GENERATED_DIRECTORY;
use super::{ide_state, open_state, paths};
use crate::changes::bundle::SessionBundle;
use crate::changes::{IndexLayout, SessionArtifacts, SqlValue};
use crate::error::{Error, ErrorCode, Result};
use crate::readers::antigravity::Client;
use crate::readers::antigravity::metadata::is_bare_summary;
use crate::stores::native::{CwdChange, EXTERNAL_INDEX_LOCATION, NativeFormat};
use crate::stores::{Home, Session};
use crate::support::protobuf::{Message, replace_fields};
use crate::support::{base64, files, project_paths, sqlite};
use crate::writers::antigravity::format_uris;

impl NativeFormat for Client {
    fn list_mounts(&self, home: &Home, _: Option<&str>) -> Result<Vec<(String, PathBuf)>> {
        Ok(Vec::from_iter(paths::find_state_db(home).map(|path| (EXTERNAL_INDEX_LOCATION.into(), path))))
    }

    /// The IDE lists conversations from its state database.
    fn is_optional_database(&self, _: &str) -> bool {
        *self == Self::Desktop
    }

    /// The conversation's plans and screenshots, which a removal leaves.
    fn add_dependencies(
        &self,
        home: &Home,
        session: &Session,
        _: &SessionArtifacts,
        shared: &mut SessionArtifacts,
    ) -> Result<()> {
        let paths = files::list_directory(&home.join("brain").join(&session.id))?;
        shared.paths.extend(paths.into_iter().filter(|path| !path.ends_with(GENERATED_DIRECTORY)));
        Ok(())
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        let mapper = UriMapper { client: *self, change };
        bundle.rewrite_files(
            |location| location.starts_with(paths::CONVERSATIONS_DIRECTORY) && location.ends_with(".db"),
            |file, new_path| mapper.rewrite_database(&file.content_path, new_path),
        )?;
        bundle.map_json_cells(SUMMARY_TABLE, "workspace_uris", &["*"], |uri| Some(mapper.map_uris(uri)?.0));
        bundle.edit_cells(SUMMARY_TABLE, "raw_summary", "", |cell, _| {
            if let SqlValue::Blob(summary) = cell {
                *summary = mapper.edit_summary(summary);
            }
        });
        bundle.map_cells("conversations_fts", &["workspace"], |path| change.map.map_path(path));
        bundle.map_entry_fields("history.jsonl", &["workspace"], |path| change.map.map_path(path));
        bundle.entries.retain(|entry| !entry.location.starts_with("cache/"));
        for entry in &mut bundle.entries {
            let edited = match entry.index.layout {
                IndexLayout::Protobuf { base64: false } => {
                    replace_fields(&entry.bytes, &[1, 2], &|summary| Some(mapper.edit_summary(summary)))
                }
                IndexLayout::Protobuf { base64: true } => {
                    replace_fields(&entry.bytes, &[1, 2], &|row| mapper.edit_ide_row(row))
                }
                _ => None,
            };
            entry.bytes = edited.unwrap_or_else(|| std::mem::take(&mut entry.bytes));
        }
        Ok(())
    }

    fn check_restorable(&self, home: &Home) -> Result<()> {
        let mut state_db = None;
        if *self == Self::Desktop {
            let path = ide_state::require_state_db(home, "--target-state-db")?;
            if !path.exists() {
                return Err(Error::at(ErrorCode::NotInitialised, path, "the IDE's state database does not exist"));
            }
            state_db = Some(path);
        }
        open_state::check_not_running(home, state_db.as_deref(), ErrorCode::Locked)
    }
}

struct UriMapper<'a> {
    client: Client,
    change: &'a CwdChange<'a>,
}

impl UriMapper<'_> {
    /// See [`format_uris`].
    fn map_uris(&self, uri: &str) -> Option<(String, String)> {
        Some(format_uris(&self.change.map.map_path(&project_paths::from_file_uri(uri)?)?, self.client))
    }

    /// Maps the URI of the directory, and that of its repository, in each `Workspace` at `field_number` of `message`.
    fn edit_workspaces(&self, message: &[u8], field_number: u64) -> Vec<u8> {
        let map_uri = |uri: &[u8]| Some(self.map_uris(str::from_utf8(uri).ok()?)?.1.into_bytes());
        let message = replace_fields(message, &[field_number, 1], &map_uri).unwrap_or_else(|| message.into());
        replace_fields(&message, &[field_number, 2], &map_uri).unwrap_or(message)
    }

    /// Edits a `TrajectoryMetadata` message.
    fn edit_metadata(&self, metadata: &[u8]) -> Vec<u8> {
        let metadata = self.edit_workspaces(metadata, 1);
        replace_fields(&metadata, &[7], &|uri| Some(self.map_uris(str::from_utf8(uri).ok()?)?.0.into_bytes()))
            .unwrap_or(metadata)
    }

    fn edit_summary(&self, summary: &[u8]) -> Vec<u8> {
        let summary = self.edit_workspaces(summary, 9);
        replace_fields(&summary, &[17], &|metadata| Some(self.edit_metadata(metadata))).unwrap_or(summary)
    }

    fn edit_ide_row(&self, row: &[u8]) -> Option<Vec<u8>> {
        if is_bare_summary(&Message::parse(row).ok()?) {
            return Some(self.edit_summary(row));
        }
        replace_fields(row, &[1], &|encoded| {
            Some(base64::encode(self.edit_summary(&base64::decode(encoded)?)).into_bytes())
        })
    }

    fn rewrite_database(&self, path: &Path, new_path: &Path) -> Result<bool> {
        std::io::copy(&mut files::open_regular(path)?.0, &mut fs_err::File::create_new(new_path)?)?;
        let connection = Connection::open(new_path)?;
        // The file can come from a backup, so its triggers must not run.
        connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
        connection.execute_batch("PRAGMA synchronous = OFF")?;
        let sql = "SELECT data FROM trajectory_metadata_blob WHERE id = 'main'";
        for metadata in sqlite::query_column::<Vec<u8>, Vec<_>>(&connection, sql, [])? {
            let sql = "UPDATE trajectory_metadata_blob SET data = ?1 WHERE id = 'main'";
            connection.execute(sql, [self.edit_metadata(&metadata)])?;
        }
        Ok(true)
    }
}
