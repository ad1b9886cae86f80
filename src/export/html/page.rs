//! The frame of every page: the head with its policy, the title, the toolbar and the script.

use std::fmt::Write;
use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use crate::export::{escape_control_chars, find_byte};
use crate::support::base64;

const STYLESHEET: &str = include_str!("page.css");
/// A browser hashes a script after converting its line endings, which a checkout on Windows can have changed.
static SCRIPT: LazyLock<String> = LazyLock::new(|| include_str!("page.js").replace("\r\n", "\n"));
static CONTENT_SECURITY_POLICY: LazyLock<String> = LazyLock::new(|| {
    format!(
        "default-src 'none'; script-src 'sha256-{}'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; \
         form-action 'none'",
        base64::encode(Sha256::digest(&*SCRIPT))
    )
});

/// A checkbox that shows or hides the elements whose `data-kind` is `kind`.
pub(super) struct Filter<'a> {
    pub kind: &'a str,
    pub label: &'a str,
}

/// The fields are text, not HTML.
pub(super) struct Page<'a> {
    pub title: &'a str,
    pub subtitle: &'a str,
    /// The file name of the index page to link to.
    pub index_name: Option<&'a str>,
    pub filters: Vec<Filter<'a>>,
    pub has_calls: bool,
}

impl Page<'_> {
    /// Everything before the content.
    pub fn render_header(&self) -> String {
        let title = escape_html(self.title);
        let subtitle = escape_html(self.subtitle);
        let index_link = self
            .index_name
            .map_or_default(|name| format!("<a class=\"back\" href=\"{}\">← All sessions</a>\n", escape_html(name)));
        format!(
            "<!doctype html>\n<html>\n<head>\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{policy}\">\n\
             <meta name=\"referrer\" content=\"no-referrer\">\n\
             <title>{title}</title>\n<style>\n{STYLESHEET}</style>\n</head>\n<body>\n\
             <header>\n{index_link}<h1>{title}</h1>\n<p>{subtitle}</p>\n</header>\n\
             {toolbar}",
            policy = *CONTENT_SECURITY_POLICY,
            toolbar = self.render_toolbar(),
        )
    }

    /// It is hidden until the script runs.
    fn render_toolbar(&self) -> String {
        let mut html = String::from(
            "<search hidden>\n<input id=\"query\" type=\"search\" placeholder=\"Search (/)\" aria-label=\"Search\">\n",
        );
        for filter in &self.filters {
            let [kind, label] = [filter.kind, filter.label].map(escape_html);
            let _ = writeln!(
                html,
                "<label><input type=\"checkbox\" name=\"kind\" value=\"{kind}\" checked>{label}</label>"
            );
        }
        if self.has_calls {
            html.push_str(
                "<select id=\"calls\" aria-label=\"Calls\"><option value=\"\">Everything</option>\
                 <option value=\"failed\">Failed calls</option><option value=\"edit\">Edits</option>\
                 <option value=\"command\">Commands</option></select>\n\
                 <button id=\"expand\" type=\"button\">Expand all</button>\n",
            );
        }
        html + "<output id=\"status\"></output>\n</search>\n"
    }
}

/// The end of the `main` element, and everything after it.
pub(super) fn render_footer() -> String {
    format!("</main>\n<script>{}</script>\n</body>\n</html>\n", *SCRIPT)
}

/// `text` as the content of an element or of a quoted attribute.
pub(super) fn escape_html(text: &str) -> String {
    let mut html = String::with_capacity(text.len() + text.len() / 8);
    push_escaped(&mut html, &escape_control_chars(text));
    html
}

/// [`escape_html`] for `text` whose control characters are already replaced.
pub(super) fn push_escaped(html: &mut String, text: &str) {
    let mut rest = text;
    while let Some(offset) = find_byte(rest, |byte| (byte == b'&') | (byte == b'<') | (byte == b'>') | (byte == b'"')) {
        html.push_str(&rest[..offset]);
        html.push_str(match rest.as_bytes()[offset] {
            b'&' => "&amp;",
            b'<' => "&lt;",
            b'>' => "&gt;",
            _ => "&quot;",
        });
        rest = &rest[offset + 1..];
    }
    html.push_str(rest);
}
