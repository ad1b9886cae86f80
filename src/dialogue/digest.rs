//! The hash by which the journal identifies a dialogue.

use std::borrow::Borrow;

use rayon::prelude::*;
use sha2::{Digest, Sha256};
use twox_hash::XxHash3_128;

use super::{HANDOFF_FOOTER, Message, Role};
use crate::support::hash;

/// A block ends after this many messages, or after a message with images.
const MAX_BLOCK_LENGTH: usize = 64;

/// The hash of the roles, texts and images of `messages`. It excludes the timestamps.
///
/// A generated boundary or handoff note can contain the new session's ID, so `session_id` is excluded to give two copies
/// the same hash.
pub fn compute_digest(messages: &[Message], session_id: &str) -> String {
    let mut hasher = Sha256::new();
    encode_messages(messages, session_id, |bytes| hasher.update(bytes));
    hash::finalize_hex(hasher)
}

fn encode_messages(messages: &[impl Borrow<Message>], session_id: &str, mut write: impl FnMut(&[u8])) {
    let mut write_field = |tag: &str, text: &str| {
        write(tag.as_bytes());
        write(&(text.len() as u64).to_le_bytes());
        write(text.as_bytes());
    };
    for message in messages.iter().map(Borrow::borrow) {
        match message.role {
            Role::Summary if message.boundary => write_field("boundary", &message.text.replace(session_id, "")),
            Role::Assistant if message.text.ends_with(HANDOFF_FOOTER) => {
                write_field("assistant", &message.text.replace(session_id, ""))
            }
            role => write_field(role.name(), &message.text),
        }
        for image in &message.images {
            write_field(&image.mime, &image.data);
        }
    }
}

/// Makes [`compute_digest`] faster for a dialogue that starts like the previous one, as the source, its normalized form
/// and the target that is read back do. Equal blocks are recognised by XXH3-128 with a random seed, which is about ten
/// times as fast as SHA-256.
#[derive(Clone)]
pub struct DigestCache {
    seed: u64,
    blocks: Vec<HashedBlock>,
}

#[derive(Clone)]
struct HashedBlock {
    checksum: u128,
    /// The state after this block and all earlier ones.
    hasher: Sha256,
}

impl Default for DigestCache {
    fn default() -> Self {
        Self { seed: fastrand::u64(..), blocks: Vec::new() }
    }
}

impl DigestCache {
    pub fn compute_digest<M: Borrow<Message> + Sync>(&mut self, messages: &[M], session_id: &str) -> String {
        let blocks: Vec<&[M]> = messages
            .split_inclusive(|message| !message.borrow().images.is_empty())
            .flat_map(|messages| messages.chunks(MAX_BLOCK_LENGTH))
            .collect();
        let compute_checksum = |block: &&[M]| {
            let mut checksummer = XxHash3_128::with_seed(self.seed);
            encode_messages(block, session_id, |bytes| checksummer.write(bytes));
            checksummer.finish_128()
        };
        let checksums: Vec<u128> = blocks.par_iter().map(compute_checksum).collect();
        let mut hasher = Sha256::new();
        for (index, (block, checksum)) in blocks.into_iter().zip(checksums).enumerate() {
            match self.blocks.get(index) {
                Some(cached) if cached.checksum == checksum => hasher = cached.hasher.clone(),
                _ => {
                    encode_messages(block, session_id, |bytes| hasher.update(bytes));
                    self.blocks.truncate(index);
                    self.blocks.push(HashedBlock { checksum, hasher: hasher.clone() });
                }
            }
        }
        hash::finalize_hex(hasher)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialogue::Image;

    #[test]
    fn a_cached_digest_equals_the_direct_one_after_any_edit() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut messages = Vec::from_iter((0..500).map(|index| Message::new(Role::User, index.to_string(), None)));
        let mut cache = DigestCache::default();
        for _ in 0..200 {
            let index = random.usize(..messages.len());
            match random.u8(..5) {
                0 => messages[index].text.push('x'),
                1 => messages[index].images.push(Image { mime: "image/png".into(), data: "AAAA".into() }),
                2 => messages.insert(index, Message::new(Role::Summary, "ID", None)),
                3 => drop(messages.remove(index)),
                _ => {}
            }
            let prefix = &messages[..messages.len() - random.usize(..70)];
            assert_eq!(cache.compute_digest(prefix, "ID"), compute_digest(prefix, "ID"));
        }
    }
}
