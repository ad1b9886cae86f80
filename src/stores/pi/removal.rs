//! Planning the removal of Pi sessions.

use crate::changes::RemovalPlan;
use crate::stores::Session;

/// A session is only its file. Pi does not record which sessions are open.
pub fn plan_removals(sessions: &[&Session]) -> Vec<RemovalPlan> {
    sessions.iter().map(|session| RemovalPlan::for_file(&session.path).with_open_state_inferred()).collect()
}
