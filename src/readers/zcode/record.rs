//! Classifying one ZCode message as a prompt, a reply, a summary or runtime text.

use super::markup::{is_runtime_notice, strip_client_blocks};
use crate::dialogue::{Image, Message, Role};
use crate::manifest::Counter;
use crate::readers::dialects::opencode::{
    MessageInfo, Part, PartContent, Semantics, SemanticsValue, Step, SummaryField, TextKind, convert_step,
};
use crate::readers::{DialogueBuilder, Event, Timeline};

/// [`convert_step`] with ZCode's classification.
pub fn convert_zcode_step(
    mut step: Step,
    fetch_image: &mut impl FnMut(&str) -> Option<Image>,
    builder: &mut DialogueBuilder,
) -> Timeline {
    let text_kind = classify_text(&step);
    if let Some(SummaryField::Object { body: Some(body) }) = step.info.summary.take()
        && !body.trim().is_empty()
    {
        let mut timeline = Timeline::from(Message::new(Role::Summary, body, step.info.get_creation_time()));
        // The text part is the same summary inside instructions to the model.
        timeline.append(convert_step(step, TextKind::Excluded(Event::METADATA), fetch_image, builder));
        return timeline;
    }
    let is_verbatim = step.info.metadata.as_ref().is_some_and(|metadata| metadata.is_verbatim);
    if matches!(text_kind, TextKind::Dialogue(Role::User)) && !is_verbatim {
        for part in &mut step.parts {
            if let PartContent::Text(text) = &mut part.content
                && let Some((input, events)) = strip_client_blocks(text)
            {
                *text = input;
                builder.push_events(events);
            }
        }
    }
    convert_step(step, text_kind, fetch_image, builder)
}

fn classify_text(step: &Step) -> TextKind {
    if matches!(step.info.summary, Some(SummaryField::Flag(true) | SummaryField::Object { .. })) {
        return TextKind::Dialogue(Role::Summary);
    }
    match &step.info.semantics {
        Some(semantics) => classify_by_semantics(&step.info, semantics),
        None => classify_legacy_text(step),
    }
}

fn classify_by_semantics(info: &MessageInfo, semantics: &Semantics) -> TextKind {
    let is_visible = semantics.ui_visibility == SemanticsValue::Visible
        && semantics.transcript_visibility == SemanticsValue::Visible;
    match semantics.kind {
        SemanticsValue::CompactSummary => TextKind::Dialogue(Role::Summary),
        SemanticsValue::TimelineEvent => TextKind::Excluded(Event::METADATA),
        _ if semantics.origin == SemanticsValue::RealUser && !is_hidden(info) => TextKind::Dialogue(Role::User),
        _ if is_discarded_reply(info) => TextKind::Excluded(Event::Dropped(Counter::FailedMessage)),
        SemanticsValue::AssistantResponse if info.role == "assistant" && is_visible => {
            TextKind::Dialogue(Role::Assistant)
        }
        _ => TextKind::Excluded(Event::CONTEXT),
    }
}

/// For a message of a release that does not write `semantics`.
fn classify_legacy_text(step: &Step) -> TextKind {
    let info = &step.info;
    if is_discarded_reply(info) {
        return TextKind::Excluded(Event::Dropped(Counter::FailedMessage));
    }
    let has_source = info.source.is_some() || info.metadata.as_ref().is_some_and(|metadata| metadata.source.is_some());
    if is_hidden(info)
        || has_source
        || step.parts.iter().any(is_runtime_part)
        || step.texts().next().is_some_and(is_runtime_notice)
    {
        return TextKind::Excluded(Event::CONTEXT);
    }
    match info.role.as_str() {
        "user" => TextKind::Dialogue(Role::User),
        "assistant" => TextKind::Dialogue(Role::Assistant),
        _ => TextKind::from_unknown_role(info),
    }
}

fn is_hidden(info: &MessageInfo) -> bool {
    info.synthetic == Some(true) || info.visibility.as_deref() == Some("model-only")
}

/// Whether the message is a reply that the client replaced with a retry.
fn is_discarded_reply(info: &MessageInfo) -> bool {
    info.role == "assistant"
        && info.error.as_ref().is_some_and(|error| error.name.as_deref() == Some("StreamRecoveryDiscarded"))
}

fn is_runtime_part(part: &Part) -> bool {
    match &part.content {
        PartContent::TimelineMarker => true,
        PartContent::Compaction(compaction) if compaction.has_summary_id => true,
        _ => part.is_synthetic || part.is_internal,
    }
}
