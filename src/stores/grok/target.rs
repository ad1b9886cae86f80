//! Plans the files of a new Grok session.

use std::path::PathBuf;

use super::paths::ProjectDirectory;
use super::settings::{self, ModelSelection};
use crate::changes::Addition;
use crate::error::Result;
use crate::readers::grok::{CONTEXT_FILE, SUMMARY_FILE, UPDATES_FILE};
use crate::stores::Destination;
use crate::writers::grok::{CHECKPOINTS_DIRECTORY, render_session};
use crate::writers::{WritePlan, WriteRequest, Writer};

struct GrokWriter {
    sessions_directory: PathBuf,
    model_selection: ModelSelection,
}

pub fn create_writer(destination: &Destination) -> Result<Box<dyn Writer>> {
    let model_selection = settings::select_model(destination)?;
    Ok(Box::new(GrokWriter { sessions_directory: destination.home.join("sessions"), model_selection }))
}

impl Writer for GrokWriter {
    fn plan_session(&self, request: &WriteRequest) -> Result<WritePlan> {
        let ModelSelection { model, warning } = &self.model_selection;
        let rendered = render_session(request, model)?;
        let project = ProjectDirectory::from_cwd(request.cwd);
        let project_directory = self.sessions_directory.join(project.name);
        let directory = project_directory.join(request.id);

        let mut plan = WritePlan::from_file(directory.join(UPDATES_FILE), rendered.updates);
        if project.is_hashed {
            plan.content.push(Addition::new_shared_file(&project_directory.join(".cwd"), Vec::from(request.cwd)));
        }
        for (name, bytes) in rendered.checkpoints {
            plan.content.push(Addition::new_file(&directory.join(CHECKPOINTS_DIRECTORY).join(name), bytes));
        }
        plan.content.push(Addition::new_file(&directory.join(CONTEXT_FILE), rendered.context));
        plan.content.push(Addition::new_file(&directory.join(SUMMARY_FILE), rendered.summary));
        plan.model = Some(model.clone());
        plan.warnings.extend(warning.clone());
        plan.warnings.extend(rendered.image_warning);
        Ok(plan)
    }
}
