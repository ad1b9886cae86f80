//! The layout of a Droid home.

pub const HOME_DIRECTORY: &str = ".factory";
/// Replaces the user's home directory, which contains [`HOME_DIRECTORY`].
pub const HOME_PARENT_VARIABLE: &str = "FACTORY_HOME_OVERRIDE";
pub const SESSIONS_DIRECTORY: &str = "sessions";
pub const LOG_SUFFIX: &str = ".jsonl";
/// Contains a manifest for each session, and the content of the files that a rewind restores.
pub const SNAPSHOTS_DIRECTORY: &str = "snapshots";
pub const SNAPSHOT_MANIFEST_SUFFIX: &str = ".snapshots.json";

/// The name of the directory in [`SESSIONS_DIRECTORY`] for the project `cwd`.
pub fn encode_project_name(cwd: &str) -> String {
    let components: Vec<&str> = match cwd.split_once(":\\") {
        Some((drive, rest)) if drive.len() == 1 => [drive].into_iter().chain(rest.split('\\')).collect(),
        _ if cwd.starts_with('\\') => cwd.split('\\').collect(),
        _ => cwd.split('/').collect(),
    };
    format!("-{}", Vec::from_iter(components.into_iter().filter(|name| !name.is_empty())).join("-"))
}

#[cfg(test)]
mod tests {
    use super::encode_project_name;

    #[test]
    fn project_directory_names_replace_only_separators() {
        assert_eq!(encode_project_name("/home/dev/我的 shop_v1.2:x--"), "-home-dev-我的 shop_v1.2:x--");
        assert_eq!(encode_project_name(r"C:\work\shop"), "-C-work-shop");
        assert_eq!(encode_project_name(r"\\srv\share"), "-srv-share");
    }
}
