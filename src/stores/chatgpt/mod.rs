//! ChatGPT: files that the user has saved. There is no local store, and asb makes no network requests.

mod list;
mod uploads;

use std::path::{Path, PathBuf};

use memchr::memmem;

use self::list::{Container, ConversationIndex};
use super::multi_session_file::IndexCache;
use super::{Agent, Evidence, FilePrefix, FormatMatch, Home, ListQuery, Listing, Session, Store};
use crate::env::Env;
use crate::error::Result;
use crate::readers::DialogueBuilder;
use crate::readers::chatgpt::{self, share_page};
use crate::support::json_prefix::JsonPrefix;
use crate::support::jsonl;

pub static AGENT: Agent = Agent {
    name: "chatgpt",
    label: "ChatGPT",
    version: "2026",
    evidence: Evidence::Reported,
    store: &ChatGpt,
    target: None,
};

struct ChatGpt;

static INDEX_CACHE: IndexCache<ConversationIndex> = IndexCache::new();

fn is_conversation(object: JsonPrefix) -> bool {
    // If `mapping` extends beyond the prefix, the keys after it cannot be checked.
    object.has_key("linear_conversation")
        || object.get("mapping").is_some_and(|mapping| {
            mapping.get_complete_bytes().is_none() || object.has_key("current_node") || object.has_key("title")
        })
}

fn contains_any(bytes: &[u8], needles: &[&str]) -> bool {
    needles.iter().any(|needle| memmem::find(bytes, needle.as_bytes()).is_some())
}

impl Store for ChatGpt {
    fn get_home_directories(&self, _: &Env) -> Vec<PathBuf> {
        Vec::new()
    }

    fn get_session_roots(&self) -> &'static [&'static str] {
        &[]
    }

    fn list_sessions(&self, _: &Home, _: &ListQuery) -> Result<Listing> {
        Ok(Listing::default())
    }

    fn detect_format(&self, prefix: &FilePrefix) -> FormatMatch {
        let head = prefix.bytes.trim_ascii_start();
        if head.starts_with(b"<") {
            // The data can start after the prefix, but the host name of the page's scripts is near the top.
            let markers = [share_page::STREAM_CALL, share_page::NEXT_DATA_ID, "oaistatic.com"];
            return FormatMatch::partial_if(contains_any(head, &markers));
        }
        if head.starts_with(b"PK\x03\x04") {
            // A ZIP archive matches only so that the error can ask to extract it. Its file names are at its end.
            let tail = jsonl::read_tail(prefix.path, 1 << 20).unwrap_or_default();
            return FormatMatch::partial_if(contains_any(&tail, &["conversations.json", "conversations-0"]));
        }
        let root = JsonPrefix::new(head);
        let format = root.get("format").and_then(JsonPrefix::decode::<String>);
        FormatMatch::exact_if(
            format.as_deref() == Some("asmgr.chatgpt-share")
                || is_conversation(root.get("data").unwrap_or(root))
                || root.get("conversations").unwrap_or(root).iter_items().take(8).any(is_conversation),
        )
    }

    fn list_file(&self, path: &Path, _: &ListQuery) -> Result<Listing> {
        let (_, index) = INDEX_CACHE.open(path, |file| ConversationIndex::read(path, file))?;
        let mut listing = Listing::from(Vec::from_iter(index.offsets.entries()));
        for error in &index.errors {
            listing.add_result(path, Err(error.clone()));
        }
        Ok(listing)
    }

    fn read_session(&self, session: &Session, builder: &mut DialogueBuilder) -> Result<()> {
        let (file, index) = INDEX_CACHE.open(&session.path, |file| ConversationIndex::read(&session.path, file))?;
        let bytes = index.offsets.read_session_bytes(&session.id, &file)?;
        if index.container == Container::SharePage {
            chatgpt::read_share_page(&bytes, builder)
        } else {
            chatgpt::read_conversation(&bytes, |file_id| index.load_image(file_id), builder)
        }
    }
}
