//! Writing many sessions into a directory, with an index page.

mod file_names;
mod owned_file;

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use self::owned_file::{check_destination, read_summary, write_file};
use super::index::{IndexEntry, SessionSummary};
use super::{ToolView, Transcript, TranscriptOptions, html, markdown};
use crate::cut::disk::{self, PendingSyncs};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::WarningCode;
use crate::stores::Session;
use crate::support::files;

/// The format of the files of an export.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExportFormat {
    /// Self-contained HTML pages.
    Html,
    /// Markdown documents.
    Markdown,
}

impl ExportFormat {
    fn get_extension(self) -> &'static str {
        match self {
            Self::Html => "html",
            Self::Markdown => "md",
        }
    }

    fn format_index_name(self) -> String {
        format!("index.{}", self.get_extension())
    }
}

/// Where and how [`write_sessions`] writes.
#[derive(Debug, Clone)]
pub struct ExportOptions {
    /// It is created if it does not exist.
    pub output_directory: PathBuf,
    /// The format of the sessions and of the index.
    pub format: ExportFormat,
    /// Add each tool call with its arguments, outcome, output and diff.
    pub includes_tools: bool,
    /// Mask keys and tokens.
    pub is_redacted: bool,
    /// Only this number of messages from the end of each session.
    pub tail_length: Option<NonZeroUsize>,
}

impl ExportOptions {
    /// The complete dialogue, without tool calls or redaction.
    pub fn new(output_directory: PathBuf, format: ExportFormat) -> Self {
        Self { output_directory, format, includes_tools: false, is_redacted: false, tail_length: None }
    }
}

/// The result of [`write_sessions`].
pub struct ExportReport {
    /// The index page. It is written if at least one session is.
    pub index_path: PathBuf,
    /// Each session with its file, in the order of the input.
    pub outcomes: Vec<(Session, Result<ExportedFile>)>,
}

/// The file of one session.
pub struct ExportedFile {
    /// Its path.
    pub path: PathBuf,
    /// A description of the records that may have contained dialogue and could not be read. A preview has none.
    pub possible_loss: Option<String>,
}

/// Writes a file for each of `sessions`, and an index of all exported files in the directory. Without `is_apply` it
/// only checks the destinations. It replaces only unmodified files of an earlier export. `on_session` is called after
/// each session.
pub fn write_sessions(
    sessions: &[Session],
    options: &ExportOptions,
    is_apply: bool,
    on_session: &(dyn Fn() + Sync),
) -> Result<ExportReport> {
    let directory = &options.output_directory;
    if directory.exists() && !directory.is_dir() {
        let error = Error::at(ErrorCode::BadOption, directory, "the output directory is a file");
        return Err(error.hint("give a directory with --output-dir"));
    }
    let index_path = directory.join(options.format.format_index_name());
    check_destination(&index_path)?;
    if is_apply && !sessions.is_empty() {
        disk::create_directories(directory, &mut PendingSyncs::default())?;
    }
    let stems = file_names::derive_stems(sessions);
    let outcomes: Vec<_> = (sessions, stems)
        .into_par_iter()
        .map(|(session, stem)| {
            let path = directory.join(format!("{stem}.{}", options.format.get_extension()));
            let result =
                if is_apply { write_session(session, &path, options) } else { check_destination(&path).map(|_| None) };
            on_session();
            (session.clone(), result.map(|possible_loss| ExportedFile { path, possible_loss }))
        })
        .collect();
    if is_apply && outcomes.iter().any(|(_, result)| result.is_ok()) {
        write_index(&index_path, options)?;
    }
    Ok(ExportReport { index_path, outcomes })
}

/// Returns [`ExportedFile::possible_loss`].
fn write_session(session: &Session, path: &Path, options: &ExportOptions) -> Result<Option<String>> {
    let transcript_options = TranscriptOptions {
        tool_view: if options.includes_tools { ToolView::Full } else { ToolView::Hidden },
        is_redacted: options.is_redacted,
        roles: Vec::new(),
        tail_length: options.tail_length,
    };
    let transcript = Transcript::read(session, &transcript_options)?;
    let summary = Some(SessionSummary::new(session, &transcript));
    write_file(path, options.format, summary, |output| match options.format {
        ExportFormat::Html => html::write_session(&transcript, Some(&options.format.format_index_name()), output),
        ExportFormat::Markdown => markdown::write_session(&transcript, output),
    })?;
    let warning = transcript.warnings.into_iter().find(|warning| warning.code == WarningCode::PossibleLoss);
    Ok(warning.map(|warning| warning.message))
}

/// The entries come from the files themselves, so the index also has those of earlier runs, and none that was deleted.
fn write_index(index_path: &Path, options: &ExportOptions) -> Result<()> {
    let mut entries: Vec<IndexEntry> = files::list_directory(&options.output_directory)?
        .par_iter()
        .filter(|path| path.extension().is_some_and(|extension| extension == options.format.get_extension()))
        .filter_map(|path| {
            Some(IndexEntry { file_name: path.file_name()?.to_str()?.into(), summary: read_summary(path)? })
        })
        .collect();
    entries.sort_by_cached_key(|entry| (Reverse(entry.summary.updated), entry.file_name.clone()));
    let document = match options.format {
        ExportFormat::Html => html::render_index(&entries),
        ExportFormat::Markdown => markdown::render_index(&entries),
    };
    write_file(index_path, options.format, None, |output| output(&document))
}
