//! The field numbers of Cursor's `agent.v1` protobuf messages. A *reference* is the SHA-256 of a blob.

pub mod root {
    /// References to the JSON messages of the model's current context.
    pub const CONTEXT_MESSAGES: u64 = 1;
    /// References to the turns.
    pub const TURNS: u64 = 8;
    pub const WORKSPACE_URI: u64 = 9;
    pub const SUMMARY_ARCHIVES: u64 = 13;
}

pub mod turn {
    pub const AGENT_TURN: u64 = 1;
    pub const SHELL_TURN: u64 = 2;
}

pub mod agent_turn {
    /// A reference.
    pub const USER_MESSAGE: u64 = 1;
    /// References.
    pub const STEPS: u64 = 2;
}

pub mod user_message {
    pub const TEXT: u64 = 1;
    pub const SELECTED_CONTEXT: u64 = 3;
    pub const IS_SIMULATED: u64 = 5;
    pub const TEXT_REFERENCE: u64 = 18;
    pub const STARTED_AT_MS: u64 = 25;
}

pub mod selected_context {
    pub const IMAGES: u64 = 1;
}

pub mod image {
    pub const REFERENCE: u64 = 1;
    pub const DATA: u64 = 8;
    pub const REFERENCE_WITH_DATA: u64 = 9;
}

pub mod reference_with_data {
    pub const REFERENCE: u64 = 1;
    pub const DATA: u64 = 2;
}

pub mod step {
    pub const ASSISTANT_MESSAGE: u64 = 1;
    pub const TOOL_CALL: u64 = 2;
    pub const THINKING: u64 = 3;
}

pub mod assistant_message {
    pub const TEXT: u64 = 1;
    pub const STARTED_AT_MS: u64 = 2;
}

pub mod tool_call {
    pub const SHELL: u64 = 1;
    pub const DELETE: u64 = 3;
    pub const GLOB: u64 = 4;
    pub const GREP: u64 = 5;
    pub const READ: u64 = 8;
    pub const UPDATE_TODOS: u64 = 9;
    pub const EDIT: u64 = 12;
    pub const LS: u64 = 13;
    pub const MCP: u64 = 15;
    pub const CREATE_PLAN: u64 = 17;
    pub const ASK_QUESTION: u64 = 23;
}

/// The message in each field of [`tool_call`].
pub mod tool_invocation {
    pub const ARGUMENTS: u64 = 1;
    pub const RESULT: u64 = 2;
}

pub mod shell_turn {
    /// References.
    pub const COMMAND: u64 = 1;
    pub const OUTPUT: u64 = 2;
}

/// The output of a [`shell_turn`].
pub mod shell_output {
    pub const STDOUT: u64 = 1;
    pub const STDERR: u64 = 2;
    pub const EXIT_CODE: u64 = 3;
}

/// The variants of a call's result. Those that are not listed are errors.
pub mod tool_result {
    pub const SUCCESS: u64 = 1;
    pub const SHELL_FAILURE: u64 = 2;
    pub const SHELL_IS_BACKGROUND: u64 = 102;
    /// A field of the success of an edit.
    pub const EDIT_DIFF: u64 = 5;
}

/// The success and the failure of a shell call.
pub mod shell_exit {
    pub const EXIT_CODE: u64 = 3;
    pub const STDOUT: u64 = 5;
    pub const STDERR: u64 = 6;
    /// Only in a failure.
    pub const IS_ABORTED: u64 = 11;
}

pub mod update_todos {
    pub const TODOS: u64 = 1;
    pub const IS_MERGE: u64 = 2;
}

pub mod todo {
    pub const ID: u64 = 1;
    pub const CONTENT: u64 = 2;
    pub const STATUS: u64 = 3;
}
