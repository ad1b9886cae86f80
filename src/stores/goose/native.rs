//! Backing up and relocating a Goose session.

use serde_json::{Map, Value};

use super::Goose;
use crate::changes::bundle::SessionBundle;
use crate::error::Result;
use crate::stores::native::{CwdChange, NativeFormat};

/// The columns of `sessions` with a JSON object, and its key for the configuration of extensions.
const EXTENSION_FIELDS: [(&str, &str); 2] =
    [("extension_data", "enabled_extensions.v0"), ("recipe_json", "extensions")];

impl NativeFormat for Goose {
    /// An external extension can have credentials in its variables, headers, arguments and URL. Without the list, the
    /// client enables the extensions of its own configuration.
    fn remove_credentials(&self, bundle: &mut SessionBundle) {
        for (column, key) in EXTENSION_FIELDS {
            bundle.map_cells("sessions", &[column], |json| {
                let mut fields: Map<String, Value> = serde_json::from_str(json).ok()?;
                fields.remove(key).filter(|field| !has_only_bundled_extensions(field))?;
                Some(Value::from(fields).to_string())
            });
        }
    }

    fn rewrite_cwd(&self, bundle: &mut SessionBundle, change: &CwdChange) -> Result<()> {
        bundle.map_cells("sessions", &["working_dir"], |path| change.map.map_path(path));
        Ok(())
    }
}

/// `field` is the list of extensions, or an object that contains it.
fn has_only_bundled_extensions(field: &Value) -> bool {
    let is_bundled = |extension: &Value| matches!(extension["type"].as_str(), Some("platform" | "builtin"));
    field.get("extensions").unwrap_or(field).as_array().is_some_and(|extensions| extensions.iter().all(is_bundled))
}
