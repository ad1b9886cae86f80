//! Filtering client-generated text in OpenCode 1 and Kilo, where the `synthetic` flag alone is not sufficient.

use super::record::{AgentKind, Part, PartContent};
use super::steps::Step;
use crate::readers::Event;

/// Synthetic texts without metadata that can follow a plan and are not user input.
const PLAN_FOLLOW_UPS: [&str; 2] =
    ["Continue refining the plan. Do not implement yet.", "The following tool was executed by the user"];
/// The start of the reply that Kilo itself gives to `/goal`.
const GOAL_NOTICE_PREFIX: &str = "Goal active. ";

/// Replaces each text that the client generated with the event that counts it.
pub fn filter_client_text(steps: &mut [Step]) {
    let mut is_after_plan = false;
    let mut is_after_goal = false;
    for Step { info, parts } in steps {
        if info.role == "user" {
            // Kilo stores the user's feedback on a finished plan as a synthetic prompt to the plan agent.
            if is_after_plan
                && info.agent == AgentKind::Plan
                && let Some(part) = parts.first_mut().filter(|part| is_plan_feedback(part))
            {
                part.is_synthetic = false;
            }
            is_after_plan = false;
        }
        let is_goal = parts.iter().any(|part| part.is_goal_command);
        for part in parts {
            match &part.content {
                PartContent::Tool(tool) if tool.is_plan_exit => is_after_plan = true,
                PartContent::Text(text) => {
                    let is_notice = is_after_goal && info.role == "assistant" && text.starts_with(GOAL_NOTICE_PREFIX);
                    if part.is_synthetic || is_notice {
                        part.content = PartContent::Other(Event::CONTEXT);
                    }
                }
                _ => {}
            }
        }
        is_after_goal = is_goal;
    }
}

fn is_plan_feedback(part: &Part) -> bool {
    matches!(&part.content, PartContent::Text(text) if !part.has_metadata && !PLAN_FOLLOW_UPS.contains(&text.as_str()))
}
