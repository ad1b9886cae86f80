//! oh-my-pi's settings: the default model.

use std::path::Path;

use yaml_rust2::YamlLoader;

use super::paths;
use crate::stores::Home;
use crate::support::files;

/// The `provider/model` of the role `default` in the settings of `home`.
pub fn read_default_model(home: &Home) -> Option<String> {
    let directory = paths::get_settings_directory(home);
    ["config.yml", "config.yaml"].into_iter().find_map(|name| read_model_role(&directory.join(name)))
}

fn read_model_role(path: &Path) -> Option<String> {
    let documents = YamlLoader::load_from_str(&files::read_text(path).ok()?).ok()?;
    documents.first()?["modelRoles"]["default"].as_str().map(str::to_owned)
}
