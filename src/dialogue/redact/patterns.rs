//! Secrets with a recognisable shape: vendor tokens, private keys, and credentials in URLs, headers and commands.
//!
//! Each pattern is a separate expression, because an alternation can make repeated searches quadratic.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::values::{get_sample, has_digit, is_placeholder, is_random};

/// A word boundary, an escape such as `\n` in JSON, or a percent-encoded delimiter.
const TOKEN_START: &str = r"(?:\b|\\[nrt]|%[23][0-9A-F])";
/// The prefixes of tokens that continue in URL-safe base64.
const TOKEN_PREFIXES: &str = "\
    sk- sk_ rk_ xai- pplx- gsk_ csk- nvapi- tvly- fw_ r8_ hf_ api_org_ lsv2_ pcsk_ jina_ \
    ghp_ gho_ ghr_ ghs_ ghu_ github_pat_ glpat- gldt- glrt- glcbt- glptt- glft- gloas- glagent- glsoat- \
    npm_ pypi- rubygems_ CLOJARS_ dckr_pat_ xoxa- xoxb- xoxe- xoxp- xoxr- xoxs- xapp- whsec_ \
    AIza GOCSPX- ya29. AQ. dop_v1_ doo_v1_ dor_v1_ HRKU- nfp_ sbp_ sb_secret_ vcp_ fo1_ pscale_ tskey- pul- \
    hvs. hvb. dp.pt. dp.st. ops_ glsa_ glc_ sntrys_ sntryu_ NRAK- PMAK- lin_api_ ntn_ figd_ ATATT ATBB \
    shpat_ shpca_ shppa_ shpss_ sq0atp- sq0csp- SG. xkeysib- AGE-SECRET-KEY- ABSK bedrock-api-key-";
/// Further segments of a token, after a dot or a character of standard base64.
const TOKEN_BODY: &str = r"[\w-]{16,}(?:[.+/]+[\w-]{8,}|\+[\w-]+)*=*";
const MIN_TOKEN_RUN: usize = 20;

const PRIVATE_KEY_HEADER: &str = r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----";
/// A line break as text, JSON, string concatenation, a diff or a numbered listing has it.
const KEY_LINE_BREAK: &str = r#"(?:\\+[nr]|\n-|[\s"'`,+>#|]|\d{1,6}[\t:|])+"#;
/// The rest of a shell command, with its continuation lines.
const ARGUMENTS: &str = r"\b(?:\\\r?\n|[^\n])*?\s";
const ARGUMENT_VALUE: &str = r#"(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"'`\\]+))"#;
const USER_AND_PASSWORD: &str = r#"(?:"[^\s:"]*:([^"\n]+)"|'[^\s:']*:([^'\n]+)'|[^\s:]*:([^\s"'`]+))"#;

/// The secret is the capture group of `regex` that matched, if `is_secret` accepts it.
struct Rule {
    regex: Regex,
    is_secret: fn(&str) -> bool,
}

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| compile_rules().unwrap_or_default());

fn compile_rules() -> Result<Vec<Rule>, regex::Error> {
    let compile = |pattern: &str, is_secret| {
        Ok::<_, regex::Error>(Rule { regex: RegexBuilder::new(pattern).unicode(false).build()?, is_secret })
    };
    let prefixes = TOKEN_PREFIXES.split_ascii_whitespace().map(regex::escape).collect::<Vec<_>>().join("|");
    let key_lines = format!(r"(?:(?:{KEY_LINE_BREAK})?(?:[A-Za-z0-9+/=]{{16,}}|[A-Z][\w-]+: [\w,-]+))+");
    Ok(vec![
        compile(&format!("{TOKEN_START}((?:{prefixes}){TOKEN_BODY})"), is_token)?,
        compile(&format!(r"{TOKEN_START}((?:AKIA|ASIA|LTAI)[A-Za-z0-9]{{16,20}}|dapi[0-9a-f]{{32}})\b"), is_token)?,
        compile(&format!(r"{TOKEN_START}(eyJ[\w-]{{8,}}\.[\w-]{{8,}}(?:\.+[\w-]+)*)"), is_value)?,
        // Telegram bots.
        compile(r"(\d{8,10}:AA[\w-]{30,})", is_value)?,
        compile(r"(?:hooks\.slack\.com/[a-z]+|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})", has_digit)?,
        compile(
            &format!(r"({PRIVATE_KEY_HEADER}{key_lines}(?:(?:\n-|[^-]){{0,80}}-----END [A-Z0-9 ]+-----)?)"),
            is_value,
        )?,
        compile(r"(?i)bearer +([\w.~+/=-]{15,}[\w=])", is_token)?,
        compile(r#"(?i)authorization\\?["']?[:=] *\\?["']?(?:basic|bearer|token) +([\w.~+/=:-]{8,})"#, is_value)?,
        compile(r#"(?i)cookie: +([\w.-]+=[^\s"'`;\\]{12,}(?:; *[\w.-]+=[^\s"'`;\\]*)*)"#, has_digit)?,
        compile(&format!(r"\bcurl{ARGUMENTS}(?:-u|--user|--proxy-user)[ =]*{USER_AND_PASSWORD}"), is_value)?,
        // Signed URLs of Azure and S3.
        compile(r"[?&](?:sig|X-Amz-Signature)=([\w%+/=-]{16,})", is_value)?,
        compile(&format!(r"\b(?:mysql|mysqldump|mariadb){ARGUMENTS}-p{ARGUMENT_VALUE}"), is_value)?,
        compile(&format!(r"\b(?:sshpass|docker login){ARGUMENTS}-p *{ARGUMENT_VALUE}"), is_value)?,
        compile(&format!(r"\bredis-cli{ARGUMENTS}-a +{ARGUMENT_VALUE}"), is_value)?,
        compile(r"(?i)(?:identified by|(?:with|encrypted) password) +'([^'\n]+)'", is_value)?,
    ])
}

fn is_value(value: &str) -> bool {
    !is_placeholder(value)
}

/// Rejects identifiers that start like a token, such as `npm_config_user_agent`.
fn is_token(token: &str) -> bool {
    let mut runs = get_sample(token).split(|character: char| !character.is_ascii_alphanumeric());
    is_random(token) || runs.any(|run| run.len() >= MIN_TOKEN_RUN || is_random(run))
}

pub(super) fn find_matches(text: &str) -> Vec<Range<usize>> {
    let mut ranges = find_url_credentials(text);
    for rule in RULES.iter() {
        for captures in rule.regex.captures_iter(text.as_bytes()) {
            if let Some(group) = captures.iter().skip(1).flatten().next()
                && text.get(group.range()).is_some_and(rule.is_secret)
            {
                ranges.push(group.range());
            }
        }
    }
    ranges
}

fn find_url_credentials(text: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    for index in memchr::memmem::find_iter(text.as_bytes(), "://") {
        let start = index + "://".len();
        let rest = &text[start..];
        let is_end = |&(index, character): &(usize, char)| {
            character.is_whitespace() || "\"`".contains(character) || rest[index..].starts_with("://")
        };
        let end = rest.char_indices().find(is_end).map_or(rest.len(), |(index, _)| index);
        if let Some(credential) = find_credential(&rest[..end]) {
            ranges.push(start + credential.start..start + credential.end);
        }
    }
    ranges
}

/// The password in a URL without its scheme, or a token as the user name. `@` and `/` are often unescaped.
fn find_credential(url: &str) -> Option<Range<usize>> {
    let authority = &url[..url.find(['/', '?', '#']).unwrap_or(url.len())];
    let colon = match authority.find(':') {
        Some(colon) if authority.contains('@') || !is_port_or_address(authority, colon) => colon,
        _ => return authority.rfind('@').filter(|&end| is_random(&url[..end])).map(|end| 0..end),
    };
    let start = colon + 1;
    let mut end = start + url[start..].find('@')?;
    // A later `@` ends the password instead, unless a host with a path or a query precedes it.
    while let Some(length) = url[end + 1..].find('@') {
        let between = &url[end + 1..][..length];
        let has_host = between.split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']));
        if has_host || between.ends_with('/') || between.contains([',', '=']) {
            break;
        }
        end += 1 + length;
    }
    is_value(&url[start..end]).then_some(start..end)
}

/// Whether the text after `colon` in `authority` is a port, a template for one, or a part of an IPv6 address.
fn is_port_or_address(authority: &str, colon: usize) -> bool {
    let port = &authority[colon + 1..];
    let digit_count = port.bytes().take_while(u8::is_ascii_digit).count();
    let is_port = (1..=5).contains(&digit_count) && !port[digit_count..].starts_with(char::is_alphanumeric);
    is_port || authority.starts_with('[') || port.starts_with(['$', '{', '<']) || port.eq_ignore_ascii_case("port")
}
