//! The crate's error type: a stable code, the path, the cause and the next step.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The hint for `EROFS`, `EACCES` and `EPERM`, each of which some agent's sandbox returns for a write.
const ACCESS_DENIED_HINT: &str = "access is denied, as in an agent's read-only sandbox: run the command outside the \
    sandbox, or check the permissions; previews, `show`, `list` and `search` need no write access";

/// Why something failed. The names, in snake case, are the `code` of the JSON output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorCode {
    /// The operating system refused a read or a write.
    Io,
    /// A file, directory or operation does not exist.
    NotFound,
    /// No session matches the selection.
    NoMatch,
    /// Several sessions match where one is required.
    Ambiguous,
    /// The data is invalid for its format.
    Unreadable,
    /// The session contains no dialogue.
    Empty,
    /// The format or the operation is one that asb does not support.
    Unsupported,
    /// The input exceeds a documented limit.
    TooLarge,
    /// The options contradict each other or the agent.
    BadOption,
    /// The target's working directory cannot be used.
    BadCwd,
    /// The target's client has not created its store yet.
    NotInitialised,
    /// A database or index has an unsupported schema.
    UnknownSchema,
    /// Another process holds a lock.
    Locked,
    /// The session is open in its client.
    SessionOpen,
    /// Another session or a scheduled task needs this one.
    HasDependents,
    /// The session has input that was not sent yet.
    QueuedInput,
    /// The source is a symbolic link.
    Symlink,
    /// Dialogue or user content may be lost, for example because of corrupt or unknown records.
    PossibleLoss,
    /// The source changed after it was read.
    SourceChanged,
    /// A file or row already exists where asb would write.
    Exists,
    /// The store and the backup each have turns of the session that the other lacks.
    Diverged,
    /// Written or saved data differs from what is expected.
    Verification,
}

impl ErrorCode {
    fn get_default_hint(self) -> &'static str {
        match self {
            Self::Io => "check the permissions and the free space, then try again",
            Self::NotFound => "check the path",
            Self::NoMatch => "run `asb list` to see the sessions, or `asb doctor` to see where asb looks",
            Self::Ambiguous => "give the complete ID with --session, and the agent with --from",
            Self::Unreadable => "check that this is a session file, and name its format with --from",
            Self::Empty => "select a session that has messages",
            Self::Unsupported => "run `asb formats` to see what asb can do for each agent",
            Self::TooLarge => "check that the file is a session and is not corrupt",
            Self::BadOption => "see `asb convert --help`",
            Self::BadCwd => "specify the project directory with --cwd DIR or --map-cwd OLD=NEW",
            Self::NotInitialised => "start the client once, quit it, and try again",
            Self::UnknownSchema => "update asb; this release does not support the client's schema",
            Self::Locked => "quit the program that holds the lock, and try again",
            Self::SessionOpen => "close the session in its client, or copy it without --move",
            Self::HasDependents => "move what depends on it first or in the same run, or copy it without --move",
            Self::QueuedInput => "send or discard the input in its client, or copy it without --move",
            Self::Symlink => "give the path that the link points to, or copy it without --move",
            Self::PossibleLoss => "copy it without --move, or check it with `asb show` and add --force",
            Self::SourceChanged => "close the session in its client, and try again",
            Self::Exists => "move that file away or choose another path; asb overwrites nothing",
            Self::Diverged => {
                "to replace it, set it aside with `asb delete` and restore again; to keep both, use `asb convert`"
            }
            Self::Verification => "the source is untouched; please report this as a bug in asb",
        }
    }
}

/// A failure. It never quotes dialogue or a title.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}{cause}", path.as_ref().map_or_default(|path| format!("{}: ", path.display())))]
pub struct Error {
    /// The kind of failure.
    pub code: ErrorCode,
    /// The file or directory concerned, unless the cause names it.
    pub path: Option<PathBuf>,
    /// What went wrong.
    pub cause: String,
    /// What to do next.
    pub hint: String,
}

impl Error {
    /// An error with the default hint of `code`.
    pub fn new(code: ErrorCode, cause: impl Into<String>) -> Self {
        Self { code, path: None, cause: cause.into(), hint: code.get_default_hint().into() }
    }

    /// An error about `path`.
    pub fn at(code: ErrorCode, path: impl AsRef<Path>, cause: impl Into<String>) -> Self {
        Self::new(code, cause).with_default_path(path.as_ref())
    }

    /// Replaces the hint.
    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    /// Whether the same attempt may succeed later without any change by the user to the data.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.code, ErrorCode::Io | ErrorCode::Locked | ErrorCode::SourceChanged)
    }

    /// Sets the path, unless the error has one or its cause names `path`.
    #[must_use]
    pub(crate) fn with_default_path(self, path: &Path) -> Self {
        if self.path.is_some() || self.cause.contains(&*path.to_string_lossy()) {
            return self;
        }
        Self { path: Some(path.to_owned()), ..self }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if let Some(wrapped_error) = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return wrapped_error.clone();
        }
        let code = match error.kind() {
            io::ErrorKind::NotFound => ErrorCode::NotFound,
            io::ErrorKind::AlreadyExists => ErrorCode::Exists,
            io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::PermissionDenied => {
                return Self::new(ErrorCode::Io, error.to_string()).hint(ACCESS_DENIED_HINT);
            }
            _ => ErrorCode::Io,
        };
        Self::new(code, error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // The parser's message can quote the value, which may be dialogue.
        let description = if error.is_data() { "JSON with an unexpected structure" } else { "invalid JSON" };
        Self::new(ErrorCode::Unreadable, format!("{description} at line {}, column {}", error.line(), error.column()))
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{
            CannotOpen, DatabaseBusy, DatabaseCorrupt, DatabaseLocked, NotADatabase, PermissionDenied, ReadOnly,
            Unknown,
        };
        let code = match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked) => ErrorCode::Locked,
            Some(DatabaseCorrupt | NotADatabase) => ErrorCode::Unreadable,
            Some(Unknown) | None => ErrorCode::UnknownSchema,
            Some(CannotOpen | PermissionDenied | ReadOnly) => {
                return Self::new(ErrorCode::Io, error.to_string()).hint(ACCESS_DENIED_HINT);
            }
            Some(_) => ErrorCode::Io,
        };
        Self::new(code, error.to_string())
    }
}

/// Adds the path that an error concerns.
pub(crate) trait PathContext<T> {
    fn with_path(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<Error>> PathContext<T> for Result<T, E> {
    fn with_path(self, path: &Path) -> Result<T> {
        self.map_err(|error| error.into().with_default_path(path))
    }
}

/// Turns "not found" into `None`.
pub(crate) fn ignore_not_found<T>(result: Result<T, impl Into<Error>>) -> Result<Option<T>> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.code == ErrorCode::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
