//! The message format of OpenCode, which Kilo and ZCode share: a session is a list of messages, each a list of parts.

mod activity;
mod compaction;
mod export;
mod markup;
mod plans;
mod record;
mod rows;
mod steps;
pub mod tools;
mod transcript;
pub mod usage;
pub mod v1;
pub mod v2;

pub use activity::CallState;
pub use export::{Export, ExportHeaders, MessageHeader, SessionHeader, find_last_message_time};
pub use record::{MessageInfo, Part, PartContent, Semantics, SemanticsValue, SummaryField};
pub use rows::hash_rows;
pub use steps::{ConvertedStep, Step, TextKind, append_in_context_order, convert_step, index_steps_by_id};
pub use transcript::{Dialect, RowOrder, Transcript};
