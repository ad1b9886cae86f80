//! Resolving the OpenCode project of a working directory.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sha1::{Digest, Sha1};

use super::Version;
use crate::support::{files, project_paths, text};

const GLOBAL_PROJECT_ID: &str = "global";
const MAX_ID_FILE_SIZE: u64 = 256;
/// What JavaScript's `URL` escapes in a path.
const URL_PATH_ESCAPES: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

pub struct Project {
    pub id: String,
    /// The root directory; none for version 1's project `global`.
    pub root: Option<PathBuf>,
    pub vcs: Option<&'static str>,
    /// The working directory is in a repository whose ID could not be determined.
    pub is_fallback: bool,
}

impl Project {
    /// `cache_file` is the name of the file in which the client caches the ID of a repository.
    pub fn resolve(cache_file: &str, cwd: &Path, version: Version) -> Self {
        if version == Version::V1 {
            return Self::resolve_git(cache_file, cwd);
        }
        match cwd.ancestors().find(|directory| directory.join(".git").exists() || directory.join(".hg").exists()) {
            Some(root) if root.join(".git").exists() => Self::resolve_git(cache_file, cwd),
            Some(root) => match read_cached_id(&root.join(".hg").join(cache_file)) {
                Some(id) => Self { id, root: Some(root.into()), vcs: Some("hg"), is_fallback: false },
                // Mercurial is not run, as a repository's configuration can make any command execute code.
                None => Self { is_fallback: true, ..Self::from_directory(cwd) },
            },
            None => Self::from_directory(cwd),
        }
    }

    /// In version 2, each directory outside a repository is a project.
    fn from_directory(cwd: &Path) -> Self {
        let id = hash_to_id(&format!("directory:{}", project_paths::to_non_verbatim(&cwd.to_string_lossy())));
        Self { id, root: Some(cwd.into()), vcs: None, is_fallback: false }
    }

    pub fn new_global() -> Self {
        Self { id: GLOBAL_PROJECT_ID.into(), root: None, vcs: None, is_fallback: false }
    }

    fn resolve_git(cache_file: &str, cwd: &Path) -> Self {
        let Some(directory) = cwd.ancestors().find(|directory| directory.join(".git").exists()) else {
            return Self::new_global();
        };
        let Some(common_directory) = run_git(directory, &["rev-parse", "--git-common-dir"]) else {
            return Self { is_fallback: true, ..Self::new_global() };
        };
        let root = run_git(directory, &["rev-parse", "--show-toplevel"])
            .and_then(|root| files::canonicalize_simplified(root.as_ref()).ok())
            .unwrap_or_else(|| directory.into());
        let id = run_git(directory, &["remote", "get-url", "origin"])
            .and_then(|origin| derive_id_from_origin(&origin))
            .or_else(|| read_cached_id(&directory.join(common_directory).join(cache_file)))
            .or_else(|| find_root_commit(directory))
            .unwrap_or_else(|| GLOBAL_PROJECT_ID.into());
        Self { id, root: Some(root), vcs: Some("git"), is_fallback: false }
    }

    pub fn get_worktree(&self) -> String {
        self.root.as_ref().map_or("/".into(), |root| to_database_path(&root.to_string_lossy()))
    }

    /// `cwd` relative to the worktree. The client's session picker hides a session with a different value.
    pub fn get_relative_path(&self, cwd: &Path) -> String {
        let filesystem_root = cwd.ancestors().last().unwrap_or(cwd);
        let relative_path = cwd.strip_prefix(self.root.as_deref().unwrap_or(filesystem_root)).unwrap_or(Path::new(""));
        Vec::from_iter(relative_path.iter().map(|component| component.to_string_lossy())).join("/")
    }
}

fn hash_to_id(key: &str) -> String {
    data_encoding::HEXLOWER.encode(&Sha1::digest(key))
}

/// The smallest hash among the commits that have no parent.
fn find_root_commit(directory: &Path) -> Option<String> {
    Some(run_git(directory, &["rev-list", "--max-parents=0", "HEAD", "--"])?.lines().min()?.into())
}

/// The project ID that the client has cached in `file`.
fn read_cached_id(file: &Path) -> Option<String> {
    if file.is_symlink() {
        return None;
    }
    text::non_blank(Some(
        String::from_utf8(files::read_with_limit(file, MAX_ID_FILE_SIZE).ok()?).ok()?.trim().to_owned(),
    ))
}

/// `path` in the format of the database's columns.
pub fn to_database_path(path: &str) -> String {
    if project_paths::is_windows(path) { project_paths::to_non_verbatim(path).replace('\\', "/") } else { path.into() }
}

/// The output of `git` with `args`. `directory` comes from session data, so its configuration is untrusted. These
/// commands can start a program only through the pager, the file monitor, or the fetch of an object that a partial
/// clone lacks. All three are disabled here in a way that the repository cannot override.
fn run_git(directory: &Path, args: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    command.args(["--no-pager", "-c", "core.fsmonitor=", "-C"]).arg(directory).args(args);
    command.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "");
    // Inside a hook these refer to the hook's repository.
    command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_COMMON_DIR");
    let output = command.stdin(Stdio::null()).output().ok().filter(|output| output.status.success())?;
    text::non_blank(Some(String::from_utf8(output.stdout).ok()?.trim_end_matches(['\r', '\n']).to_owned()))
}

/// `None` for an origin that is not on the network.
fn derive_id_from_origin(origin: &str) -> Option<String> {
    let (scheme_or_host, rest) =
        origin.trim().split_once(':').filter(|(scheme_or_host, _)| !scheme_or_host.contains('/'))?;
    let is_scheme = scheme_or_host.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme_or_host.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    // The client tries a URL first, so to it `host:path` without a user is a URL that has no host.
    let (host, path) = if is_scheme {
        if scheme_or_host.eq_ignore_ascii_case("file") {
            return None;
        }
        let rest = rest.strip_prefix("//")?;
        let (authority, path) = rest.split(['?', '#']).next()?.split_once('/')?;
        let host = authority.rsplit('@').next()?;
        let host = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(host, _)| host);
        (host, utf8_percent_encode(path, URL_PATH_ESCAPES).to_string())
    } else {
        (scheme_or_host.split_once('@').map_or(scheme_or_host, |(_, host)| host), rest.to_owned())
    };
    let path = path.trim_matches('/').trim_suffix(".git").trim_end_matches('/');
    if host.is_empty() || path.is_empty() {
        return None;
    }
    Some(hash_to_id(&format!("git-remote:{}/{path}", host.to_lowercase())))
}

#[cfg(test)]
mod tests {
    use super::{derive_id_from_origin, to_database_path};

    #[test]
    fn equivalent_origin_urls_give_the_same_project_id() {
        for origin in [
            "git@Example.com:Team/shop.git",
            "https://me:pw@example.com:8443/Team/shop/",
            "ssh://EXAMPLE.com/Team/shop.git/",
        ] {
            assert_eq!(derive_id_from_origin(origin).unwrap(), "778471479b9fddb0e2341b74af46dad8046f8a02", "{origin}");
        }
        for origin in ["file:///srv/shop.git", "/srv/a:b", "../shop", r"C:\shop", "C:/shop", "https://example.com/"] {
            assert_eq!(derive_id_from_origin(origin), None, "{origin}");
        }
    }

    #[test]
    fn windows_paths_are_stored_with_slashes() {
        assert_eq!(to_database_path(r"\\?\C:\code\shop"), "C:/code/shop");
        assert_eq!(to_database_path(r"\\srv\share\shop"), "//srv/share/shop");
        assert_eq!(to_database_path(r"/home/dev/a\b"), r"/home/dev/a\b");
    }
}
