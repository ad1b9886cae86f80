//! The tools through which Grok asks questions and presents a plan. Their results are prose.

use foldhash::HashMap;
use jiff::Timestamp;
use serde_json::value::RawValue;

use crate::activity::ActivityItem;
use crate::dialogue::{Message, Role};
use crate::readers::labelled_answers::split_answers;
use crate::readers::questions::{Answer, Question, parse_questions, render_answers, render_questions};
use crate::readers::{Event, ToolDetail};
use crate::support::{json, text};

const ANSWERS_PREFIX: &str = "User has answered your questions: ";
const ANSWERS_SUFFIX: &str = ". You can now continue with the user's answers in mind.";
/// The results of leaving the dialog early, which list the answers given so far.
const PARTIAL_ANSWER_PREFIXES: [&str; 2] =
    ["The user wants to clarify these questions.", "The user has indicated they have provided enough answers"];
const ANSWERS_BY_ID_PREFIX: &str = "User questions responses:";
const REVISION_PREFIX: &str = "The user wants to revise the plan. ";
const APPROVAL_PREFIX: &str = "Your plan has been approved.";

/// A call whose result can contain dialogue.
pub enum Interaction {
    Questions(Vec<Question>),
    Plan,
}

impl Interaction {
    pub fn parse(tool_name: &str, arguments: Option<&RawValue>) -> Option<Self> {
        match tool_name {
            "ask_user_question" => Some(Self::Questions(parse_questions(&json::decode_lenient(arguments)))),
            "exit_plan_mode" => Some(Self::Plan),
            _ => None,
        }
    }
}

/// The interactions that have no result yet, by call ID. Results of other tools are never treated as user input.
#[derive(Default)]
pub struct PendingCalls(HashMap<String, Interaction>);

impl PendingCalls {
    /// Records the call, and returns the message with its questions.
    pub fn start_call(&mut self, call_id: String, interaction: Interaction, time: Option<Timestamp>) -> Option<Event> {
        let event = match &interaction {
            Interaction::Questions(questions) => render_questions(questions, time),
            Interaction::Plan => None,
        };
        self.0.insert(call_id, interaction);
        event
    }

    /// Returns the events in `result`: answers, feedback on a plan, or the approved plan.
    pub fn finish_call(
        &mut self,
        call_id: &str,
        result: &str,
        time: Option<Timestamp>,
        tool_detail: ToolDetail,
    ) -> Vec<Event> {
        let event = match self.0.remove(call_id) {
            Some(Interaction::Questions(questions)) => render_answers(&parse_answers(result, &questions), time),
            Some(Interaction::Plan) if let Some(rest) = result.strip_prefix(APPROVAL_PREFIX) => {
                return render_approved_plan(rest.split_once("\n## Plan:\n").unwrap_or_default().1, time, tool_detail);
            }
            Some(Interaction::Plan) => {
                Event::from_non_blank(Message::new(Role::User, parse_plan_feedback(result).unwrap_or_default(), time))
            }
            None => None,
        };
        Vec::from_iter(event)
    }
}

pub fn render_approved_plan(plan: &str, time: Option<Timestamp>, tool_detail: ToolDetail) -> Vec<Event> {
    let activity = tool_detail.decode_item(|| Some(ActivityItem::Plan(text::non_blank(Some(plan))?.into())));
    Event::prepend_message(Message::new(Role::Assistant, plan, time), Vec::from_iter(activity))
}

/// Whether `stored`, the JSON of a result's content, may be that of an [`Interaction`]. Only its start is inspected.
pub fn may_contain_dialogue(stored: &RawValue) -> bool {
    const MAX_INSPECTED_LENGTH: usize = 200;
    let start = text::truncate_chars(stored.get(), MAX_INSPECTED_LENGTH);
    let prefixes = [ANSWERS_PREFIX, ANSWERS_BY_ID_PREFIX, REVISION_PREFIX, APPROVAL_PREFIX];
    prefixes.iter().chain(&PARTIAL_ANSWER_PREFIXES).any(|prefix| start.contains(prefix))
}

/// The feedback in a request to revise the plan, which is empty if the user gave none.
pub fn parse_plan_feedback(result: &str) -> Option<&str> {
    let rest = result.strip_prefix(REVISION_PREFIX)?;
    if rest.starts_with("Ask the user what changes") { Some("") } else { rest.strip_prefix("The user said:\n") }
}

fn parse_answers(result: &str, questions: &[Question]) -> Vec<Answer> {
    if let Some(entries) = result.strip_prefix(ANSWERS_PREFIX) {
        let entries = format!(", {}", entries.rsplit_once(ANSWERS_SUFFIX).map_or(entries, |(entries, _)| entries));
        return split_answers(&entries, questions, |question| format!(", \"{question}\"=\""), parse_selection);
    }
    if let Some(entries) = result.strip_prefix(ANSWERS_BY_ID_PREFIX) {
        return vec![Answer { question: String::new(), values: vec![entries.to_owned()] }];
    }
    match result.find("\n- \"") {
        Some(start) if PARTIAL_ANSWER_PREFIXES.iter().any(|prefix| result.starts_with(prefix)) => split_answers(
            &result[start..],
            questions,
            |question| format!("\n- \"{question}\"\n  "),
            |entry| Vec::from_iter(entry.strip_prefix("Answer: ").map(str::to_owned)),
        ),
        _ => Vec::new(),
    }
}

/// `entry` is `LABELS"`, then optionally the option's preview, then optionally the user's notes.
fn parse_selection(entry: &str) -> Vec<String> {
    let (selection, notes) = entry.split_once(" user notes: ").unwrap_or((entry, ""));
    let labels = match selection.split_once("\" selected preview:\n") {
        Some((labels, _)) => labels,
        None => selection.strip_suffix('"').unwrap_or(selection),
    };
    // `Other` is Grok's label for a free-text answer.
    if labels == "Other" && !notes.is_empty() { vec![notes.into()] } else { vec![labels.into(), notes.into()] }
}
