//! Qwen Code: one log per session, in one directory per project.

mod list;
mod native;
mod open_state;
mod paths;
mod removal;
mod target;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::dialects::gemini_chat::{self, is_document_prefix};
use super::native::NativeFormat;
use super::{
    Agent, Destination, Evidence, FilePrefix, ForkMarker, FormatMatch, Home, ListQuery, Listing, Session, Store, Target,
};
use crate::activity::usage::UsageLog;
use crate::changes::RemovalPlan;
use crate::dialogue::normalize::TargetLimits;
use crate::env::Env;
use crate::error::Result;
use crate::readers::dialects::gemini_chat::is_document;
use crate::readers::dialects::google_parts;
use crate::readers::{self, DialogueBuilder};
use crate::support::prefilter::Prefilter;
use crate::writers::Writer;

pub static AGENT: Agent = Agent {
    name: "qwen",
    label: "Qwen Code",
    version: "0.35.1",
    evidence: Evidence::RealResume,
    store: &Qwen,
    target: Some(&Qwen),
};

struct Qwen;

const HOME_VARIABLE: &str = "QWEN_HOME";

impl Store for Qwen {
    fn get_home_directories(&self, env: &Env) -> Vec<PathBuf> {
        vec![env.get_directory_or(HOME_VARIABLE, ".qwen")]
    }

    fn is_present(&self, home: &Home) -> bool {
        home.root.exists() || paths::resolve_runtime_directory(home, home.env.cwd()).exists()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &["projects", "tmp"]
    }

    fn list_sessions(&self, home: &Home, query: &ListQuery) -> Result<Listing> {
        list::list_sessions(home, query)
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let is_record = |record: &serde_json::Value| {
            record.get("parentUuid").is_some()
                && (record["message"]["parts"].is_array() || record["systemPayload"].is_object())
        };
        FormatMatch::exact_if(
            prefix.records().iter().any(is_record) || (is_document_prefix(prefix) && prefix.has_token("qwen")),
        )
    }

    fn get_fork_marker(&self) -> Option<ForkMarker> {
        Some(ForkMarker::Record(&["forkedFrom", "sessionId"]))
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        if is_document(path) {
            return Ok(vec![gemini_chat::read_entry(path, None, true)?].into());
        }
        Ok(Vec::from_iter(list::read_entry(path, &ListQuery::WITH_TITLES)?).into())
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        if is_document(&session.path) {
            readers::dialects::gemini_chat::read_session(&session.path, &session.id, builder)
        } else {
            readers::qwen::read_session(&session.path, builder)
        }
    }

    fn read_usage(&self, session: &Session, log: &mut UsageLog) -> Result<()> {
        if is_document(&session.path) {
            readers::dialects::gemini_chat::usage::read_usage(&session.path, log)
        } else {
            readers::qwen::usage::read_usage(&session.path, log)
        }
    }

    fn may_contain(&self, session: &Session, prefilter: &Prefilter) -> Result<bool> {
        let mut seen_ids = Default::default();
        prefilter.may_match_file_with(&session.path, |block| {
            google_parts::has_split_word(block) || readers::qwen::has_repeated_id(block, &mut seen_ids)
        })
    }

    fn get_current_session_id(&self, env: &Env) -> Option<String> {
        env.get_variable("QWEN_CODE_SESSION_ID").map(str::to_owned)
    }

    fn get_resume_command(&self, session: &Session) -> Vec<String> {
        vec!["qwen".into(), "--resume".into(), session.id.clone()]
    }
}

impl Target for Qwen {
    fn is_self_contained(&self) -> bool {
        true
    }

    fn get_limits(&self) -> TargetLimits {
        TargetLimits { merges_assistants: true, ..TargetLimits::DEFAULT }
    }

    fn generate_id(&self, _: Timestamp) -> String {
        uuid::Uuid::new_v4().to_string()
    }

    fn supports_append(&self) -> bool {
        true
    }

    fn create_writer(&self, destination: &Destination) -> Result<Box<dyn Writer>> {
        Ok(target::create_writer(destination))
    }

    fn get_home_variable(&self, home: &Home) -> Option<(&'static str, PathBuf)> {
        Some((HOME_VARIABLE, home.root.clone()))
    }

    fn get_program_names(&self) -> &'static [&'static str] {
        &["qwen-code"]
    }

    fn get_native_format(&self) -> Option<&'static dyn NativeFormat> {
        Some(&Self)
    }

    fn plan_removals(&self, home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
        removal::plan_removals(home, sessions)
    }
}
