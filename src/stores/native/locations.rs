//! The mapping between the paths of a home and locations, which are the same in every home.

use std::path::{Path, PathBuf};

use super::NativeFormat;
use crate::error::{Error, ErrorCode, Result};
use crate::stores::Home;
use crate::support::files;

#[derive(Debug, Clone)]
pub(crate) struct Locations {
    /// Pairs of a location and its path. The first match applies, and the last pair is the home itself.
    mounts: Vec<(String, PathBuf)>,
}

impl Locations {
    pub fn new(format: &dyn NativeFormat, home: &Home, cwd: Option<&str>) -> Result<Self> {
        let mut mounts = format.list_mounts(home, cwd)?;
        mounts.push((String::new(), home.root.clone()));
        Ok(Self { mounts })
    }

    pub fn to_location(&self, path: &Path) -> Result<String> {
        for (prefix, mount_path) in &self.mounts {
            let Ok(relative) = path.strip_prefix(mount_path) else { continue };
            let names: Option<Vec<&str>> = relative.iter().map(|name| name.to_str()).collect();
            let Some(mut names) = names else { break };
            if !prefix.is_empty() {
                names.insert(0, prefix);
            }
            let location = names.join("/");
            check_location(&location).map_err(|error| error.with_default_path(path))?;
            return Ok(location);
        }
        Err(Error::at(ErrorCode::BadOption, path, "the path is outside the agent's home, or is not valid Unicode")
            .hint("rename the file, or run asb with the environment variables of the client"))
    }

    pub fn to_path(&self, location: &str) -> PathBuf {
        let mut path = PathBuf::new();
        for (prefix, mount_path) in &self.mounts {
            if let Ok(relative) = Path::new(location).strip_prefix(prefix) {
                path.push(mount_path);
                path.extend(relative);
                break;
            }
        }
        path
    }
}

/// Fails unless `location` stays inside a home, on this system.
pub(crate) fn check_location(location: &str) -> Result<()> {
    let is_valid = |name: &str| files::is_single_component(name) && !(cfg!(windows) && name.contains(':'));
    if location.split('/').all(is_valid) {
        return Ok(());
    }
    Err(Error::new(ErrorCode::Unreadable, format!("{location:?} is not a valid relative path"))
        .hint("rename the file in its store, and make a new backup"))
}

/// Empty for a location at the top of a home.
pub(crate) fn get_parent_location(location: &str) -> &str {
    location.rsplit_once('/').map_or("", |(parent, _)| parent)
}
