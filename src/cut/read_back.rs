//! Verifying that a new target has the written dialogue.

use std::path::Path;

use super::NewCopy;
use crate::changes::Addition;
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::readers::ReadOptions;
use crate::stores;

/// Each target is read once: as its spool file if possible, because that overlaps the sync, and otherwise in its store.
pub(super) struct ReadBack<'a> {
    env: &'a Env,
    copy: &'a NewCopy,
    spool_path: Option<&'a Path>,
}

impl<'a> ReadBack<'a> {
    pub fn new(env: &'a Env, copy: &'a NewCopy) -> Self {
        Self { env, copy, spool_path: find_spool_path(copy) }
    }

    /// Runs before the content is written.
    pub fn verify_spool_file(&self) -> Result<()> {
        self.spool_path.map_or(Ok(()), |path| self.verify_dialogue(path).map(drop))
    }

    /// Runs after the content is written. Returns the hash of the target's rows if it is in a shared database.
    pub fn verify_target(&self) -> Result<Option<String>> {
        if self.spool_path.is_some() { Ok(None) } else { self.verify_dialogue(&self.copy.operation.target.path) }
    }

    fn verify_dialogue(&self, path: &Path) -> Result<Option<String>> {
        let NewCopy { operation, digest_cache, .. } = self.copy;
        let mut target = operation.target.to_session(self.env)?;
        target.path = path.to_owned();
        let cause = match target.read(ReadOptions { hash: target.is_in_shared_file, ..ReadOptions::default() }) {
            Ok(parsed) if operation.is_written_dialogue(&parsed, digest_cache) => {
                // Freeing many messages takes long enough to overlap it with the syncs.
                rayon::spawn(move || drop(parsed.dialogue));
                return Ok(parsed.sha256);
            }
            Ok(_) => format!("the target does not read back as the {} messages written", operation.message_count),
            Err(error) if matches!(error.code, ErrorCode::Io | ErrorCode::Locked | ErrorCode::TooLarge) => {
                return Err(error);
            }
            Err(error) => format!("the target does not read back: {}", error.cause),
        };
        Err(Error::at(ErrorCode::Verification, &operation.target.path, cause))
    }
}

/// The temporary file that becomes the target, if it reads the same under both paths. Small content has none.
fn find_spool_path(NewCopy { operation, content, .. }: &NewCopy) -> Option<&Path> {
    // The user chooses the name of a portable file, and its extension can change how it is read.
    operation.target.home.as_ref()?;
    if !stores::agent(&operation.target.agent).ok()?.target?.is_self_contained() {
        return None;
    }
    content.iter().find_map(|addition| match addition {
        Addition::File(file) if file.path == operation.target.path => file.content.get_exclusive_path(),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::changes::{CreatedItems, Spool, SpoolMode};
    use crate::cut::{Operation, OperationState, SessionLocator, Transaction};
    use crate::dialogue::{Message, Role, compute_digest};

    /// A Codex rollout with the prompt `stored_text`, for an operation that records `expected_text`.
    fn build_copy(env: &Env, stored_text: &str, expected_text: &str) -> NewCopy {
        let spool = Spool::new(SpoolMode::Apply(env.asb_home()));
        let mut writer = spool.create_writer();
        writer.push(&json!({"type": "session_meta", "payload": {"id": "ID", "cwd": "/"}})).unwrap();
        writer
            .push(&json!({"type": "event_msg", "payload": {"type": "user_message", "message": stored_text}}))
            .unwrap();
        writer.push(&json!({"type": "event_msg", "payload": {"type": "task_complete"}})).unwrap();
        let home = env.home().join(".codex");
        let path = home.join("rollout.jsonl");
        let content = vec![Addition::new_file(&path, writer.finish().unwrap())];
        let operation = Operation {
            target: SessionLocator { agent: "codex".into(), home: Some(home), ..SessionLocator::new_unknown(path) },
            message_count: 1,
            digest: compute_digest(&[Message::new(Role::User, expected_text, None)], ""),
            created: CreatedItems::from_additions(content.iter()),
            ..Operation::new_unknown("run-1".into(), Timestamp::UNIX_EPOCH, OperationState::Writing)
        };
        NewCopy { content, ..NewCopy::without_additions(operation) }
    }

    #[test]
    fn a_target_of_any_size_is_kept_only_if_it_has_the_recorded_dialogue() {
        for (length, is_spooled) in [(10, false), (5 << 20, true)] {
            let text = "a".repeat(length);
            for (expected_text, expected_error) in [(text.as_str(), None), ("other", Some(ErrorCode::Verification))] {
                let directory = tempfile::tempdir().unwrap();
                let env = Env::new(directory.path(), directory.path(), []);
                let (mut transaction, _) = Transaction::begin(&env, || {}).unwrap();
                let copies = [build_copy(&env, &text, expected_text)];
                assert_eq!(find_spool_path(&copies[0]).is_some(), is_spooled);
                let result = transaction.write_copies(&copies).remove(0);
                assert_eq!(result.err().map(|error| error.code), expected_error);
                assert_eq!(copies[0].operation.target.path.exists(), expected_error.is_none());
            }
        }
    }
}
