//! Plans a new `asb-dialogue` file.

use std::path::PathBuf;

use crate::error::Result;
use crate::writers::dialogue::write_document;
use crate::writers::{WritePlan, WriteRequest, Writer};

pub struct DialogueWriter;

impl Writer for DialogueWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let mut output = request.spool.create_writer();
        write_document(&mut output, request.dialogue, Some(request.id), Some(request.cwd), ())?;
        Ok(WritePlan::from_file(request.get_path_or(PathBuf::new), output.finish()?))
    }
}
