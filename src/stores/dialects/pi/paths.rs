//! The names of Pi's project directories and session files.

use jiff::Timestamp;

use crate::support::time;

/// The name of the directory in `sessions` for the project `cwd`.
pub fn encode_project_name(cwd: &str) -> String {
    format!("--{}--", cwd.strip_prefix(['/', '\\']).unwrap_or(cwd).replace(['/', '\\', ':'], "-"))
}

pub fn format_file_name(start_time: Timestamp, session_id: &str) -> String {
    format!("{}_{session_id}.jsonl", time::format_iso(start_time).replace([':', '.'], "-"))
}

#[cfg(test)]
mod tests {
    use super::encode_project_name;

    #[test]
    fn project_directory_names_match_the_client() {
        assert_eq!(encode_project_name("/home/dev/我的 shop_v1.2:x"), "--home-dev-我的 shop_v1.2-x--");
        assert_eq!(encode_project_name(r"C:\work\shop"), "--C--work-shop--");
        assert_eq!(encode_project_name(r"\\srv\share"), "---srv-share--");
    }
}
