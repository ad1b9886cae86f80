//! The type tags at the start of a line. About 95% of a rollout's bytes are in lines that need no further parsing.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::support::jsonl;

/// Every record has this key, so a second one may be a record that is concatenated to the first.
static RECORD_KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"timestamp\""));

#[derive(Default)]
pub struct LinePrefix<'a> {
    pub ordinal: Option<u64>,
    pub kind: &'a str,
    pub payload_kind: &'a str,
    pub role: &'a str,
    pub item_kind: &'a str,
    /// The name of a called tool.
    pub name: &'a str,
    pub call_id: &'a str,
    /// The bytes from the start of a tool's output.
    pub output: Option<&'a [u8]>,
}

/// Consumes a leading JSON string that has no escapes and is shorter than 64 bytes.
fn take_short_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let content = rest.strip_prefix(b"\"")?;
    let end = memchr::memchr2(b'"', b'\\', &content[..content.len().min(64)])?;
    *rest = content[end..].strip_prefix(b"\"")?;
    Some(&content[..end])
}

impl<'a> LinePrefix<'a> {
    /// Parses leading members while they are short strings. With another key order, some fields stay empty.
    pub fn parse(line: &'a [u8]) -> Self {
        let mut prefix = Self::default();
        prefix.parse_members(line);
        prefix
    }

    fn parse_members(&mut self, mut rest: &'a [u8]) -> Option<()> {
        let mut depth = 0;
        loop {
            depth += usize::from(rest.first() == Some(&b'{'));
            rest = rest.strip_prefix(b"{").or_else(|| rest.strip_prefix(b","))?;
            let key = take_short_string(&mut rest)?;
            rest = rest.strip_prefix(b":")?;
            let field = match (depth, key) {
                (1, b"payload") | (2, b"item") => continue,
                (1, b"ordinal") => {
                    let digits = rest.split_off(..rest.iter().position(|byte| !byte.is_ascii_digit())?)?;
                    self.ordinal = Some(std::str::from_utf8(digits).ok()?.parse().ok()?);
                    continue;
                }
                (1, b"type") => &mut self.kind,
                (2, b"type") => &mut self.payload_kind,
                (2, b"role") => &mut self.role,
                (2, b"call_id") => &mut self.call_id,
                (2, b"name") => &mut self.name,
                (2, b"output") => {
                    self.output = Some(rest);
                    return None;
                }
                (3, b"type") => &mut self.item_kind,
                _ => {
                    take_short_string(&mut rest)?;
                    continue;
                }
            };
            *field = std::str::from_utf8(take_short_string(&mut rest)?).ok()?;
        }
    }
}

/// Whether `line` is exactly one record: it is closed, and contains no NUL and no second record.
pub fn is_single_record(line: &[u8]) -> bool {
    line.strip_prefix(b"{\"timestamp\"").is_some_and(|rest| jsonl::is_single_record_tail(rest, &RECORD_KEY))
}
