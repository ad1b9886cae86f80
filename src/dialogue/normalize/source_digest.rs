//! The digest of a dialogue before it is adapted in place, computed as late as possible.

use std::ops::Deref;

use crate::dialogue::{DigestCache, Message};

/// Receives the messages before an edit of anything but boundaries and times.
pub type EditHook<'a> = &'a mut dyn FnMut(&[Message]);

/// Messages that can be changed only after a call of the hook.
pub(super) struct TrackedMessages<'a> {
    messages: &'a mut Vec<Message>,
    before_edit: EditHook<'a>,
}

impl<'a> TrackedMessages<'a> {
    pub fn new(messages: &'a mut Vec<Message>, before_edit: EditHook<'a>) -> Self {
        Self { messages, before_edit }
    }

    pub fn get_mut(&mut self) -> &mut Vec<Message> {
        (self.before_edit)(self.messages);
        self.messages
    }
}

impl Deref for TrackedMessages<'_> {
    type Target = [Message];

    fn deref(&self) -> &[Message] {
        self.messages
    }
}

/// Most conversions edit only boundaries. Those are saved, so that the hashing can wait until the target is rendered.
pub struct SourceDigest<'a> {
    session_id: &'a str,
    /// The original boundaries, each with its index.
    boundaries: Vec<(usize, Message)>,
    digest: Option<String>,
}

impl<'a> SourceDigest<'a> {
    pub fn new(messages: &[Message], session_id: &'a str) -> Self {
        let boundaries = messages.iter().enumerate().filter(|(_, message)| message.is_boundary());
        let boundaries = boundaries.map(|(index, boundary)| (index, boundary.clone())).collect();
        Self { session_id, boundaries, digest: None }
    }

    /// At the first call, `messages` may differ from the original ones only in boundaries and times.
    pub fn get_or_compute(&mut self, messages: &[Message], cache: &mut DigestCache) -> &str {
        self.digest.get_or_insert_with(|| {
            let mut turns = messages.iter().filter(|message| !message.is_boundary());
            let mut original_messages = Vec::with_capacity(messages.len());
            for (index, boundary) in &self.boundaries {
                original_messages.extend(turns.by_ref().take(index - original_messages.len()));
                original_messages.push(boundary);
            }
            original_messages.extend(turns);
            cache.compute_digest(&original_messages, self.session_id)
        })
    }
}
