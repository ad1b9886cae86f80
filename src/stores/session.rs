//! A listed session, and the home that contains it.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;

use super::archive::StoredSession;
use super::{Agent, SessionEntry};
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{MANIFEST_SUFFIX, SourceInfo};
use crate::readers::{DialogueBuilder, ParsedSession, ReadOptions};
use crate::support::temp_directory::TempDirectory;
use crate::support::{files, hash, text};

/// The directory in which a client stores its data.
#[derive(Debug, Clone)]
pub struct Home {
    /// The path of the directory.
    pub root: PathBuf,
    /// The index outside the home, if the user has specified one.
    pub external_index: Option<PathBuf>,
    pub(crate) is_default: bool,
    pub(crate) env: Env,
}

impl Home {
    /// `relative`, whose components are separated by `/`, in this home.
    pub(crate) fn join(&self, relative: &str) -> PathBuf {
        relative.split('/').fold(self.root.clone(), |path, component| path.join(component))
    }

    /// The path in `variable`, which relocates a part of the client's default home. It does not apply to another home.
    pub(crate) fn get_env_override(&self, variable: &str) -> Option<PathBuf> {
        if self.is_default { self.env.get_path(variable) } else { None }
    }
}

/// A session, with the metadata from its listing.
#[derive(Debug, Clone)]
pub struct Session {
    /// The agent whose format it has.
    pub agent: &'static Agent,
    /// The home that it belongs to; `None` for a standalone file.
    pub home: Option<Arc<Home>>,
    /// Its ID.
    pub id: String,
    /// Its main file, or the database that contains it.
    pub path: PathBuf,
    /// Whether `path` can contain other sessions too.
    pub is_in_shared_file: bool,
    /// Its title, or else a label from its first prompt.
    pub title: Option<String>,
    /// Its working directory.
    pub cwd: Option<String>,
    /// The time of its last message, else of its last change.
    pub updated: Option<Timestamp>,
    /// For a sub-agent, the session that started it.
    pub parent_id: Option<String>,
    /// `Some` if its client may give its ID to another session. See [`Self::get_unique_id`].
    pub(crate) unique_id: Option<String>,
    /// Whether it is a standalone file inside a store, which may be an older part of one of the store's sessions.
    pub(crate) is_unlisted_in_store: bool,
    /// For a session from standard input, the temporary directory of `path`.
    pub(crate) spool_directory: Option<Arc<TempDirectory>>,
    /// For a session in a backup, its stored version. `path` is then the archive.
    pub(crate) archive: Option<Arc<StoredSession>>,
}

impl Session {
    pub(crate) fn new(agent: &'static Agent, home: Option<Arc<Home>>, entry: SessionEntry) -> Self {
        let SessionEntry { id, path, is_in_shared_file, title, cwd, updated, parent_id, unique_id } = entry;
        Self {
            agent,
            home,
            id,
            path,
            is_in_shared_file,
            title: text::non_blank(title),
            cwd: text::non_blank(cwd),
            updated,
            parent_id,
            unique_id,
            is_unlisted_in_store: false,
            spool_directory: None,
            archive: None,
        }
    }

    /// An ID that no earlier or later session has. It is `id`, unless the client reuses IDs. It starts with `id`, and
    /// replaces that if the session is restored to a store in which another session has `id`.
    pub(crate) fn get_unique_id(&self) -> &str {
        self.unique_id.as_ref().unwrap_or(&self.id)
    }

    /// The path by which the session is reported and can be given as input: its file, or `<database>/<id>`.
    pub fn display_path(&self) -> String {
        let path = if self.spool_directory.is_some() { "-".into() } else { self.path.to_string_lossy() };
        if self.is_in_shared_file {
            format!("{path}{}{}", std::path::MAIN_SEPARATOR, self.id)
        } else {
            path.into_owned()
        }
    }

    /// The program and arguments that resume it in its client; empty if there is no such command, as for a
    /// standalone file.
    pub fn get_resume_command(&self) -> Vec<String> {
        match &self.home {
            // Only a target has a variable that selects another home.
            Some(home) if home.is_default || self.agent.is_target() => self.agent.store.get_resume_command(self),
            _ => Vec::new(),
        }
    }

    /// The number of idle days after which its client deletes it; `None` if that never happens.
    pub(crate) fn get_retention_days(&self) -> Option<u32> {
        self.agent.target?.get_retention_days(self.home.as_ref()?, self.cwd.as_deref())
    }

    pub(crate) fn get_last_activity(&self) -> Option<Timestamp> {
        self.agent.target?.get_last_activity(self)
    }

    /// When its client will delete it, unless it is used before.
    pub(crate) fn get_expiry(&self) -> Option<Timestamp> {
        let retention = jiff::SignedDuration::from_hours(i64::from(self.get_retention_days()?) * 24);
        self.get_last_activity()?.checked_add(retention).ok()
    }

    /// Why it cannot be changed, if it has an older format of an agent that is a target.
    pub(crate) fn describe_read_only_format(&self) -> Option<String> {
        let format = self.agent.target.filter(|_| self.archive.is_none())?.get_read_only_format(self)?;
        Some(format!("the session is {format} of {}, which is a read-only format", self.agent.label))
    }

    /// Fails if this is the session that runs asb.
    pub(crate) fn check_not_current(&self, env: &Env) -> Result<()> {
        if self.agent.store.get_current_session_id(env).as_ref() == Some(&self.id) {
            let cause = "this is the session from which asb is being run";
            return Err(Error::at(ErrorCode::SessionOpen, self.display_path(), cause));
        }
        Ok(())
    }

    /// The path of its manifest, unless its store has a dedicated location for that.
    pub(crate) fn get_manifest_path(&self) -> PathBuf {
        match &self.home {
            Some(home) if self.is_in_shared_file => {
                home.root.join("asb-imports").join(format!("{}{MANIFEST_SUFFIX}", self.id))
            }
            _ => files::append_suffix(&self.path, MANIFEST_SUFFIX),
        }
    }

    /// Its identity and counts, where `parsed` is the result of [`Self::read`].
    pub fn describe(&self, parsed: &ParsedSession) -> SourceInfo {
        SourceInfo {
            format: self.agent.name,
            path: self.display_path(),
            session_id: self.id.clone(),
            cwd: parsed.dialogue.cwd.clone(),
            records: parsed.stats.record_count,
            events: parsed.stats.get_event_counts(),
            sha256: parsed.sha256.clone(),
        }
    }

    /// Calls `read` with this session, or with a temporary copy if it is in a backup.
    pub(crate) fn with_unpacked<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let result = match &self.archive {
            Some(archive) => read(&archive.unpack_with(&self.id, false)?.session),
            None => read(self),
        };
        result.map_err(|error| error.with_default_path(&self.path))
    }

    /// Reads its live branch.
    pub fn read(&self, options: ReadOptions) -> Result<ParsedSession> {
        if let Some(archive) = &self.archive {
            return archive.unpack_with(&self.id, false)?.session.read(options);
        }
        let mut builder = DialogueBuilder::new(options);
        self.agent.store.read_session(self, &mut builder).map_err(|error| error.with_default_path(&self.path))?;
        let mut parsed = builder.finish();
        let dialogue = &mut parsed.dialogue;
        dialogue.agent.get_or_insert_with(|| self.agent.name.into());
        dialogue.id.get_or_insert_with(|| self.id.clone());
        dialogue.title = text::non_blank(dialogue.title.take().or_else(|| self.title.clone()));
        dialogue.cwd = text::non_blank(dialogue.cwd.take().or_else(|| self.cwd.clone()));
        // The reader hashed the transcoded text.
        if options.hash
            && !self.is_in_shared_file
            && files::open_regular(&self.path).is_ok_and(|(file, _)| files::is_utf16(&file))
        {
            parsed.sha256 = Some(hash::hash_file(&self.path)?);
        }
        Ok(parsed)
    }

    /// The hash that [`Self::read`] gives for a session in a shared database.
    pub(crate) fn hash_rows(&self) -> Result<Option<String>> {
        let mut builder = DialogueBuilder::new_hash_only();
        self.agent.store.read_session(self, &mut builder).map_err(|error| error.with_default_path(&self.path))?;
        Ok(builder.finish().sha256)
    }
}
