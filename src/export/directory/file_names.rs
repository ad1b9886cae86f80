//! File names that are valid and distinct on every file system, and the same in every run.
//!
//! They omit the title, which can change and can contain a secret.

use foldhash::HashMap;

use crate::stores::Session;
use crate::support::{hash, text};

const MAX_ID_LENGTH: usize = 64;
const HASH_LENGTH: usize = 12;

/// `<agent>-<id>` for each of `sessions`, with a hash of its source if that alone may not be unique.
pub(super) fn derive_stems(sessions: &[Session]) -> Vec<String> {
    let mut counts: HashMap<(&str, &str), usize> = HashMap::default();
    for session in sessions {
        *counts.entry((session.agent.name, &session.id)).or_default() += 1;
    }
    let mut stems = Vec::new();
    for session in sessions {
        let slug = text::to_slug(&session.id, "_");
        let slug = text::truncate_chars(&slug, MAX_ID_LENGTH);
        let mut stem = format!("{}-{slug}", session.agent.name);
        // The ID of a standalone file can be just its name.
        let needs_path = session.home.is_none() || counts[&(session.agent.name, session.id.as_str())] > 1;
        if needs_path || slug != session.id {
            let path = if needs_path { session.display_path() } else { String::new() };
            stem.extend(["-", &hash::hash_bytes(format!("{}\0{path}", session.id))[..HASH_LENGTH]]);
        }
        stems.push(stem);
    }
    stems
}
