//! Changes to a store as data. Writers and stores describe them; only `cut` applies them.

mod addition;
mod append;
mod artifacts;
pub mod bundle;
mod content;
mod created;
mod index;
pub mod index_document;
mod removal;
mod reusable_id;
mod row_buffer;
mod rows;
mod spool;
pub mod table_schema;

pub use addition::{Addition, NewFile};
pub use append::{AppendPlan, AppendRecord, AppendedRange, CellUpdate};
pub use artifacts::SessionArtifacts;
pub use content::FileContent;
pub use created::{CreatedFile, CreatedItems};
pub use index::{IndexCell, IndexEntries, IndexLayout, NewIndexEntry, SessionIdLocation, SessionIndex};
pub use removal::{RemovalGuards, RemovalPlan, SessionLock};
pub use reusable_id::ReusableId;
pub use row_buffer::{EncodedRows, RowBuffer};
pub(crate) use rows::row;
pub use rows::{NewRows, RestorePolicy, RowFilter, SqlValue};
pub use spool::{ChunkEncoder, ContentWriter, SPOOL_FILE_PREFIX, Spool, SpoolMode};
