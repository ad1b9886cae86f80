//! WorkBuddy's engine, which CodeBuddy's package ships. The application does not run here, so the driver adds its rows.

use super::codebuddy::{CodeBuddy, configure_engine};
use crate::harness::{Client, Harness};

pub struct WorkBuddy;

crate::checks::define_standard_tests!(WorkBuddy);

impl Client for WorkBuddy {
    fn name(&self) -> &'static str {
        "workbuddy"
    }

    fn configure(&self, harness: &mut Harness) {
        let home = harness.join_home(".workbuddy");
        harness.set_variable("WORKBUDDY_CONFIG_DIR", &home).set_variable("CODEBUDDY_CONFIG_DIR", &home);
        harness.set_variable("CODEBUDDY_FORCE_LITE_WB_BUNDLE", "1");
        harness.copy_fixture_home("workbuddy");
        configure_engine(harness, ".workbuddy");
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        let id = CodeBuddy.start_session(harness, prompt);
        let values = format!("'{id}', '{}', 'ann', 1, 1", harness.project_directory.display());
        let insert_sql = format!("INSERT INTO sessions (id, cwd, user_id, created_at, updated_at) VALUES ({values})");
        harness.execute_sql(".workbuddy/workbuddy.db", &insert_sql);
        id
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        CodeBuddy.resume_session(harness, id, prompt);
    }

    fn get_retained_paths(&self) -> &'static [&'static str] {
        &[".workbuddy/logs/", ".workbuddy/traces/"]
    }

    fn list_sessions(&self, harness: &Harness) -> Option<Vec<(String, String)>> {
        CodeBuddy.list_sessions(harness)
    }
}
