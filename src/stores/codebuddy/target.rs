//! Writing sessions to a CodeBuddy home.

use crate::changes::AppendPlan;
use crate::error::Result;
use crate::stores::dialects::codebuddy;
use crate::stores::{Destination, Home};
use crate::writers::dialects::codebuddy::render_continuation;
use crate::writers::{AppendBase, WritePlan, WriteRequest, Writer};

struct CodeBuddyWriter {
    home: Home,
}

impl Writer for CodeBuddyWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        codebuddy::plan_transcript(&self.home, request)
    }

    fn plan_append(&self, request: &WriteRequest, base: &AppendBase) -> Result<AppendPlan> {
        Ok(AppendPlan::from_lines(render_continuation(request, base.require_leaf_id()?)?))
    }
}

pub fn create_writer(destination: &Destination) -> Box<dyn Writer> {
    Box::new(CodeBuddyWriter { home: destination.home.clone() })
}
