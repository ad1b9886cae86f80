//! Appending the replayed turns of a chat to the timeline.

use super::markup::CONTINUE_PROMPT;
use super::replay::BoxedTurn;
use super::sidecar_files::SidecarFiles;
use super::tools::Renderer;
use super::turn::Turn;
use crate::readers::timeline::Position;
use crate::readers::{DialogueBuilder, Event};

pub fn append_live(turns: Vec<BoxedTurn>, sidecar_files: &SidecarFiles, builder: &mut DialogueBuilder) {
    let is_continue_from_user =
        turns.iter().any(|turn| turn.is_continue_prompt()) && sidecar_files.has_input(CONTINUE_PROMPT);
    let mut renderer = Renderer::default();
    let mut prompt_position = None;
    for mut turn in turns {
        turn.is_verbatim |= is_continue_from_user && turn.is_continue_prompt();
        let last_prompt = prompt_position.and_then(|position| builder.timeline.messages_from(position).next());
        if last_prompt.is_some_and(|prompt| turn.is_hook_continuation(&prompt.text)) {
            builder.push_events([Event::CONTEXT]);
            continue;
        }
        if turn.is_prompt() {
            prompt_position = Some(builder.timeline.get_end());
        }
        let interactions = std::mem::take(&mut turn.interactions);
        builder.push_events(turn.into_events());
        for interaction in interactions {
            builder.push_events(renderer.render(interaction, builder.timeline.get_end()));
        }
    }
    renderer.load_plans(sidecar_files, &mut builder.timeline);
}

pub fn count_abandoned(turns: Vec<BoxedTurn>, builder: &mut DialogueBuilder) {
    let mut renderer = Renderer::default();
    for turn in turns {
        let timeline = builder.extract_timeline(collect_events(*turn, &mut renderer));
        builder.count_abandoned(&timeline);
    }
}

/// The events of a turn that is not appended to the timeline.
pub fn collect_events(mut turn: Turn, renderer: &mut Renderer) -> Vec<Event> {
    let interactions = std::mem::take(&mut turn.interactions);
    let mut events = turn.into_events();
    for interaction in interactions {
        events.extend(renderer.render(interaction, Position::default()));
    }
    events
}
