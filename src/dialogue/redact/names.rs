//! Classifies a name such as `DB_PASSWORD` or `apiKey` by the kind of secret that its value can be.

/// Every name that [`classify_name`] accepts contains a match.
pub(super) const KEYWORD_PATTERN: &str = "(?i-u:key|secret|token|pass|pwd|credential|auth)|密码|口令|密钥|秘钥|令牌";

const PASSWORD_SUFFIXES: [&str; 6] = ["password", "passwd", "passphrase", "passcode", "密码", "口令"];
const SECRET_SUFFIXES: [&str; 5] = ["secret", "apikey", "密钥", "秘钥", "令牌"];
/// A word before `key` or `token` that makes it a credential.
const SECRET_QUALIFIERS: &str = "access account admin api app auth bearer bot client consumer deploy encryption \
                                 license master preshared private refresh secret service session shared signing \
                                 subscription";
/// A word before `key`, `token` or `pass` that rules a credential out.
const PUBLIC_QUALIFIERS: &str = "cache continuation first foreign idempotency last next object page partition primary \
                                 pub public render routing second sort storage";
/// A word after the keyword that only selects one of several secrets.
const VARIANT_SUFFIXES: &str = "base dev development key live local new old prod production staging test value";
/// A word after the keyword that names a property of the secret.
const PROPERTY_SUFFIXES: &str = "arn count dir endpoint env field file header id len length name path prefix size \
                                 type uri url var";

/// In increasing order of the evidence that is required to mask a value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum NameKind {
    /// Its value can be a short word.
    Password,
    /// Its value is a generated key or token.
    Secret,
    /// It has other meanings too, such as `token` in a parser or `key` in a map.
    Ambiguous,
}

/// Classifies `name`. `previous_word` supplies the qualifier in `API key` and `api.key`.
pub(super) fn classify_name(previous_word: &str, name: &str) -> Option<NameKind> {
    let words = split_words(name);
    let mut kind = None;
    let mut qualifier = &previous_word.to_ascii_lowercase();
    for word in &words {
        kind = match (classify_word(qualifier, word), kind) {
            (Some(NameKind::Ambiguous) | None, Some(_)) if is_variant(word) => kind,
            (Some(word_kind), _) => Some(word_kind),
            (None, Some(_)) if !contains_word(PROPERTY_SUFFIXES, word) => Some(NameKind::Ambiguous),
            _ => None,
        };
        qualifier = word;
    }
    kind
}

fn classify_word(qualifier: &str, word: &str) -> Option<NameKind> {
    let word = word.trim_end_matches(|character: char| character.is_ascii_digit());
    if PASSWORD_SUFFIXES.iter().any(|suffix| word.ends_with(suffix)) {
        return Some(NameKind::Password);
    }
    if SECRET_SUFFIXES.iter().any(|suffix| word.ends_with(suffix)) {
        return Some(NameKind::Secret);
    }
    if let Some(prefix) = word.strip_suffix("key").or(word.strip_suffix("token")) {
        let qualifier = if prefix.is_empty() { qualifier } else { prefix };
        if contains_word(SECRET_QUALIFIERS, qualifier) {
            return Some(NameKind::Secret);
        }
        return (!contains_word(PUBLIC_QUALIFIERS, qualifier)).then_some(NameKind::Ambiguous);
    }
    match word {
        "pass" | "pwd" if contains_word(PUBLIC_QUALIFIERS, qualifier) => None,
        "pass" | "pwd" if contains_word("admin db ftp mail mysql redis root smtp user", qualifier) => {
            Some(NameKind::Password)
        }
        "pass" | "pwd" | "sshpass" | "auth" | "authorization" | "credential" | "credentials" | "keys" | "secrets" => {
            Some(NameKind::Ambiguous)
        }
        _ => None,
    }
}

fn is_variant(word: &str) -> bool {
    contains_word(VARIANT_SUFFIXES, word) || word.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn contains_word(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}

/// The lowercase words of a name in snake, kebab or camel case.
fn split_words(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in name.split(['_', '-']).filter(|part| !part.is_empty()) {
        let mut start = 0;
        for (index, [left, right]) in part.as_bytes().array_windows().enumerate() {
            if !left.is_ascii_uppercase() && right.is_ascii_uppercase() {
                words.push(part[start..=index].to_ascii_lowercase());
                start = index + 1;
            }
        }
        words.push(part[start..].to_ascii_lowercase());
    }
    words
}
