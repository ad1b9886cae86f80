//! Listing Pi's session files.

use std::path::Path;

use super::settings::PiSettings;
use crate::error::{Error, ErrorCode, Result};
use crate::readers::dialects::pi::{BaseDialect, parse_title};
use crate::stores::dialects::pi::{self, paths};
use crate::stores::{Home, ListQuery, Listing, SessionEntry};
use crate::support::files;
use crate::support::jsonl::LogFile;

pub fn list_sessions(home: &Home, query: &ListQuery) -> Result<Listing> {
    let cwd = query.project.map_or(home.env.cwd(), |project| project.path());
    let mut directories = files::list_directory(&home.join("sessions"))?;
    directories.retain(|directory| files::get_name(directory).starts_with("--"));
    directories.extend(PiSettings::read(home, cwd).get_session_directory(home, cwd));
    let mut listing = Listing::default();
    let mut session_paths = listing.list_directories(&directories);
    session_paths.retain(|path| files::get_name(path).ends_with(".jsonl") && query.matches_path(path));
    let mut listing = listing.merge(Listing::from_files(session_paths, |path| read_entry(path, query)));
    listing.retain_project_errors(query, |cwd| paths::encode_project_name(cwd).trim_end_matches('-').to_owned());
    Ok(listing)
}

/// `None` also for a file with a title line, which Pi cannot open.
pub fn read_entry(path: &Path, query: &ListQuery) -> Result<Option<SessionEntry>> {
    let log = LogFile::open(path)?;
    let (None, header) = pi::read_head(&log)? else { return Ok(None) };
    let Some(header) = header else {
        let error =
            Error::at(ErrorCode::Unreadable, path, "expected a Pi header of type `session` as the first record");
        return Err(error.hint("Pi creates such a file when an open session is removed, and cannot resume it either"));
    };
    pi::build_entry(&BaseDialect, &log, &header, query, || log.find_last("\"session_info\"", parse_title))
}
