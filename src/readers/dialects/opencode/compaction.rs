//! The summaries of OpenCode 1 and Kilo, and the messages that the client resends after each.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::record::{MessageInfo, Part, PartContent, SummaryField};
use super::steps::{Step, index_steps_by_id};

#[derive(Default)]
pub struct Compactions {
    /// For the index of each complete summary, the indices of the earlier steps that follow its boundary.
    pub kept_ranges: HashMap<usize, Range<usize>>,
    /// The indices of the client's copies of prompts. The original takes the position of its copy.
    pub replay_indices: HashSet<usize>,
}

pub fn is_summary(info: &MessageInfo) -> bool {
    info.role == "assistant" && matches!(info.summary, Some(SummaryField::Flag(true)))
}

pub fn find_compactions(steps: &[Step]) -> Compactions {
    let mut compactions = Compactions::default();
    if !steps.iter().any(|step| is_summary(&step.info)) {
        return compactions;
    }
    let step_indices = index_steps_by_id(steps);
    let mut prompt_index = None;
    for (index, step) in steps.iter().enumerate() {
        let info = &step.info;
        if info.role == "user"
            && step.compaction_parts().next().is_none()
            && !compactions.replay_indices.contains(&index)
        {
            prompt_index = Some(index);
        }
        if !is_summary(info) || info.error.is_some() {
            continue;
        }
        let parent_index = info.parent_id.as_deref().and_then(|parent_id| step_indices.get(parent_id));
        let request = parent_index.and_then(|&parent_index| steps[parent_index].compaction_parts().next());
        // A release that writes no compaction request part writes no `finish` either.
        if info.finish.is_none() && (request.is_some() || info.time.completed.is_none()) {
            continue;
        }
        let tail_index = request.and_then(|request| step_indices.get(request.tail_start_id.as_deref()?));
        let mut start = tail_index.copied().unwrap_or(index);
        if let Some(request) = request.filter(|request| request.is_automatic || request.is_overflow)
            && let Some(prompt_index) = prompt_index
            && steps.get(index + 1).is_some_and(|next| is_replay(next, &steps[prompt_index], request.is_overflow))
        {
            start = start.min(prompt_index);
            compactions.replay_indices.insert(index + 1);
        }
        compactions.kept_ranges.insert(index, start..index);
    }
    compactions
}

fn is_user_input(part: &Part) -> bool {
    match part.content {
        PartContent::Text(_) => !part.is_synthetic,
        PartContent::Image(_) => true,
        _ => false,
    }
}

fn contains_content(step: &Step, expected: &PartContent) -> bool {
    step.parts.iter().any(|part| match (&part.content, expected) {
        (PartContent::Text(text), PartContent::Text(expected)) => text == expected,
        (PartContent::Image(image), PartContent::Image(expected)) => image == expected,
        _ => false,
    })
}

/// Whether `copy` is the client's repetition of `prompt`. Kilo marks the copied text as synthetic. OpenCode does not,
/// and copies only after an overflow, which in both clients replaces each image with a placeholder.
fn is_replay(copy: &Step, prompt: &Step, is_overflow: bool) -> bool {
    if copy.info.role != "user" || !prompt.parts.iter().any(is_user_input) {
        return false;
    }
    let has_all_input = prompt.parts.iter().filter(|part| is_user_input(part)).all(|part| match &part.content {
        PartContent::Image(_) if is_overflow => true,
        content => contains_content(copy, content),
    });
    let has_new_input = copy.parts.iter().filter(|part| is_user_input(part)).any(|part| match &part.content {
        PartContent::Text(_) if !is_overflow => true,
        PartContent::Text(text) if text.starts_with("[Attached ") => false,
        content => !contains_content(prompt, content),
    });
    has_all_input && !has_new_input
}
