//! Codex: rollout files, and databases that index them.

mod list;
mod native;
mod paths;
mod removal;
mod rollout_cwd;
mod settings;
mod target;

use std::cell::LazyCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use memchr::memmem;

use self::paths::RolloutName;
use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, QuotaReader, Session,
    Store, Target,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::env::Env;
use crate::error::Result;
use crate::readers::DialogueBuilder;
use crate::readers::codex;
use crate::support::prefilter::Prefilter;
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "codex",
    label: "Codex",
    version: "0.182.0",
    evidence: Evidence::RealResume,
    store: &Codex,
    target: Some(&Codex),
};

struct Codex;

const HOME_VARIABLE: &str = "CODEX_HOME";

impl Store for Codex {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![env.get_directory_or(HOME_VARIABLE, ".codex")]
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &paths::SESSION_DIRECTORIES
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        Ok(list::list_sessions(home, query))
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let Some(first) = prefix.records().first() else { return FormatMatch::None };
        let is_bare_header = first.get("type").is_none()
            && first["id"].is_string()
            && first["timestamp"].is_string()
            && prefix
                .records()
                .iter()
                .any(|line| line["record_type"] == "state" || line["content"][0]["type"] == "input_text");
        FormatMatch::exact_if(is_bare_header || (first["type"] == "session_meta" && first["payload"].is_object()))
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Record(&["payload", "forked_from_id"]))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        list::list_file(path)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        let paths_by_id = LazyCell::new(|| {
            let rollouts = match &session.home {
                Some(home) => paths::list_rollouts(home).0,
                None => paths::list_base_candidates(&session.path),
            };
            // Of two files with one ID, the first is used.
            let entries = rollouts.into_iter().rev();
            HashMap::<_, _>::from_iter(
                entries.filter_map(|path| Some((RolloutName::parse(&path)?.rollout_id.to_owned(), path))),
            )
        });
        let find_rollout = |id: &str| paths_by_id.get(id).cloned();
        let directories = codex::read_thread(&session.path, find_rollout, builder)?;
        // A thread that was resumed in another directory belongs to that one. A row's cwd already reflects this.
        if session.cwd == directories.header_cwd {
            builder.cwd = directories.last_turn_cwd;
        }
        Ok(())
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        for path in paths::list_thread_rollouts(session) {
            codex::usage::read_usage(&path, &session.id, log)?;
        }
        Ok(())
    }

    fn get_quota_reader(&self) -> Option<QuotaReader> {
        Some(codex::quota::read_quota)
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        // With `history_base` in the header, the history begins in another file.
        let mut is_first_block = true;
        prefilter.may_match_file_with(&session.path, |block| {
            std::mem::take(&mut is_first_block) && memmem::find(block, b"\"history_base\"").is_some()
        })
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        env.get_variable("CODEX_THREAD_ID").map(str::to_owned)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        vec!["codex".into(), "resume".into(), session.id.clone()]
    }
}

impl Target for Codex {
    fn is_self_contained(&self) -> bool {
        true
    }

    fn supports_model_override(&self) -> bool {
        true
    }

    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        target::create_writer(destination)
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        Some((HOME_VARIABLE, home.root.clone()))
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(home, sessions)
    }
}
