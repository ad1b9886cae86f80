//! Arbitrary bytes as a standalone file: format detection, the repair of corrupt lines, the readers, and the exports.
//!
//! The first byte selects the file extension. The second is an index into `AGENTS`; beyond its end, the format is
//! detected.

#![no_main]

use std::sync::LazyLock;

use agent_session_bridge::catalog::{self, Selector};
use agent_session_bridge::{AGENTS, Env, ReadOptions, export};

const EXTENSIONS: [&str; 6] = ["jsonl", "json", "md", "html", "db", "jsonl.zstd"];

static HOME: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [extension_index, agent_index, content @ ..] = data else { return };
    let extension = EXTENSIONS[usize::from(*extension_index) % EXTENSIONS.len()];
    let path = HOME.path().join(format!("input.{extension}"));
    std::fs::write(&path, content).unwrap();
    let from = AGENTS.get(usize::from(*agent_index)).copied();
    let selector = Selector { input: Some(path), from, ..Selector::default() };
    for session in catalog::find(&Env::new(HOME.path(), HOME.path(), []), &selector).unwrap_or_default().sessions {
        let Ok(mut parsed) = session.read(ReadOptions { tool_notes: true, ..ReadOptions::default() }) else { continue };
        parsed.dialogue.redact();
        let options = export::TranscriptOptions { tool_view: export::ToolView::Full, ..Default::default() };
        let Ok(transcript) = export::Transcript::read(&session, &options) else { continue };
        assert_eq!(export::render_html(&transcript).matches("<script").count(), 1);
        assert!(!export::render_markdown(&transcript).contains('\x1b'));
    }
});
