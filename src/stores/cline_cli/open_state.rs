//! Detects a session that is open in the process that started it.

use std::cell::OnceCell;

use super::manifest::SessionProcess;
use super::{AGENT, PROGRAM_NAMES};
use crate::error::{Error, ErrorCode};
use crate::stores::Session;
use crate::support::process;
use crate::support::running_programs::{RunningProgram, list_running_programs};

const OPEN_STATUSES: [&str; 3] = ["idle", "running", "pending"];
/// The argument of the background process that keeps a session in memory after its terminal has exited.
pub const HUB_ARGUMENT: &str = "--cline-hub-daemon";

/// Lists the running programs at most once.
#[derive(Default)]
pub struct OpenSessionDetector {
    programs: OnceCell<Option<Vec<RunningProgram>>>,
}

impl OpenSessionDetector {
    pub fn find_blocker(&self, session: &Session) -> Option<Error> {
        let SessionProcess { pid, status, source } = SessionProcess::read(&session.path)?;
        if !OPEN_STATUSES.contains(&status.as_str()) || !process::is_alive(pid) {
            return None;
        }
        // The status outlives its process, whose ID can be reused. An editor's process has no fixed name.
        if source.as_deref() == Some("cli") && self.is_other_program(pid) {
            return None;
        }
        let cause = format!("the session is open in {} (process {pid})", AGENT.label);
        let hint = "quit that Cline and run `cline hub stop`, or copy without --move";
        Some(Error::at(ErrorCode::SessionOpen, &session.path, cause).hint(hint))
    }

    /// False if the programs cannot be listed.
    fn is_other_program(&self, pid: u32) -> bool {
        let is_client = |program: &RunningProgram| {
            program.is_any_of(PROGRAM_NAMES) || program.has_argument_containing(HUB_ARGUMENT)
        };
        let programs = self.programs.get_or_init(|| list_running_programs().ok());
        programs
            .as_ref()
            .is_some_and(|programs| !programs.iter().any(|program| program.pid == pid && is_client(program)))
    }
}
