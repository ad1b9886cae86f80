//! An index, split into its entries. An edit preserves every byte outside the entries that it adds or removes.

use indexmap::IndexMap;
use rusqlite::{Connection, OptionalExtension};
use serde_json::value::RawValue;

use super::{IndexCell, IndexLayout, NewIndexEntry, SessionIdLocation, SessionIndex};
use crate::error::{Error, ErrorCode, PathContext, Result, ignore_not_found};
use crate::support::{base64, files, json, protobuf, sqlite};

#[derive(Debug, Clone)]
pub struct IndexItem {
    /// `None` if the entry names no session.
    pub session_id: Option<String>,
    /// Its key, in a JSON object.
    pub key: Option<String>,
    pub bytes: Vec<u8>,
    /// The offset of a line in the file that was read.
    pub offset: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct IndexDocument {
    pub items: Vec<IndexItem>,
    layout: IndexLayout,
    /// The bytes before the first entry and after the last.
    prefix: Vec<u8>,
    suffix: Vec<u8>,
    /// The JSON has no array or object at the key path of the entries.
    is_container_missing: bool,
}

type JsonMembers<'a> = IndexMap<String, &'a RawValue>;

fn decode_string(value: &RawValue) -> Option<String> {
    json::decode_raw(value).ok()
}

fn decode_string_field(object: &[u8], name: &str) -> Option<String> {
    decode_string(serde_json::from_slice::<JsonMembers>(object).ok()?.get(name)?)
}

impl IndexDocument {
    pub fn parse(bytes: &[u8], layout: &IndexLayout) -> Result<Self> {
        let body = if matches!(layout, IndexLayout::Protobuf { .. }) { bytes } else { files::strip_bom(bytes) };
        let prefix = bytes[..bytes.len() - body.len()].to_vec();
        let mut document =
            Self { items: Vec::new(), layout: layout.clone(), prefix, suffix: Vec::new(), is_container_missing: false };
        let result = match layout {
            IndexLayout::Lines { owner } => {
                document.split_lines(body, owner);
                Ok(())
            }
            IndexLayout::Json { at, owner } => document.split_json(body, at, owner),
            IndexLayout::Protobuf { base64: false } => document.split_fields(body),
            IndexLayout::Protobuf { base64: true } => match base64::decode(body.trim_ascii()) {
                Some(decoded) => document.split_fields(&decoded),
                None => Err(Error::new(ErrorCode::Unreadable, "the index is not valid base64")),
            },
        };
        if let Err(error) = result {
            let hint = "start the client, which repairs its index, and try again";
            return Err(Error { code: ErrorCode::UnknownSchema, ..error }.hint(hint));
        }
        Ok(document)
    }

    fn split_lines(&mut self, body: &[u8], id_field: &str) {
        let mut offset = self.prefix.len();
        for line in body.split_inclusive(|&byte| byte == b'\n') {
            let session_id = decode_string_field(line, id_field);
            if line.ends_with(b"\n") || session_id.is_some() {
                let bytes = line.strip_suffix(b"\n").unwrap_or(line).into();
                self.items.push(IndexItem { session_id, key: None, bytes, offset: Some(offset) });
            } else {
                // A client may still be writing this line.
                self.suffix = line.into();
            }
            offset += line.len();
        }
    }

    fn split_json(&mut self, body: &[u8], key_path: &[String], owner: &SessionIdLocation) -> Result<()> {
        let mut container: Option<&RawValue> =
            if body.trim_ascii().is_empty() { None } else { Some(serde_json::from_slice(body)?) };
        for key in key_path {
            container = container.and_then(|outer| json::decode_raw::<JsonMembers>(outer).ok()?.get(key).copied());
        }
        let mut members: Vec<(Option<String>, &RawValue)> = match container.map(|raw| (raw, raw.get().as_bytes()[0])) {
            Some((raw, b'[')) => json::decode_raw::<Vec<_>>(raw)?.into_iter().map(|value| (None, value)).collect(),
            Some((raw, b'{')) => {
                json::decode_raw::<JsonMembers>(raw)?.into_iter().map(|(key, value)| (Some(key), value)).collect()
            }
            _ => {
                self.is_container_missing = true;
                self.suffix = body.into();
                return Ok(());
            }
        };
        let get_offset = |raw: &RawValue| raw.get().as_ptr().addr() - body.as_ptr().addr();
        members.sort_by_key(|(_, value)| get_offset(value));
        let mut end = container.map_or(0, get_offset) + 1;
        self.prefix.extend(&body[..end]);
        for (key, value) in members {
            // An entry keeps the white space before it, and in an object its key.
            let span = &body[end..get_offset(value) + value.get().len()];
            end += span.len();
            let session_id = match owner {
                SessionIdLocation::Key => key.clone(),
                SessionIdLocation::Value => decode_string(value),
                SessionIdLocation::Field(name) => decode_string_field(value.get().as_bytes(), name),
            };
            let bytes = span.trim_ascii_start().strip_prefix(b",").unwrap_or(span).into();
            self.items.push(IndexItem { session_id, key, bytes, offset: None });
        }
        self.suffix = body[end..].into();
        Ok(())
    }

    fn split_fields(&mut self, body: &[u8]) -> Result<()> {
        for field in protobuf::Message::parse(body)?.fields {
            let session_id = match field.value {
                protobuf::Value::Bytes(entry) => protobuf::Message::parse(entry).ok().map(|entry| entry.get_text(1)),
                _ => None,
            };
            self.items.push(IndexItem { session_id, key: None, bytes: field.raw.into(), offset: None });
        }
        Ok(())
    }

    pub fn add_entry(&mut self, entry: &NewIndexEntry) -> Result<()> {
        let session_id = &entry.entries.session_id;
        let mut item =
            IndexItem { session_id: Some(session_id.clone()), key: None, bytes: entry.bytes.clone(), offset: None };
        if let IndexLayout::Json { at: key_path, .. } = &self.layout {
            if self.is_container_missing {
                let cause =
                    format!("expected a JSON array or object at `.{}` in the session index", key_path.join("."));
                return Err(Error::new(ErrorCode::UnknownSchema, cause));
            }
            if self.prefix.ends_with(b"{") {
                item.key = Some(session_id.clone());
                item.bytes = [&json::to_bytes(session_id)?, &b":"[..], &entry.bytes].concat();
            }
        }
        let position = if entry.is_prepended { 0 } else { self.items.len() };
        self.items.insert(position, item);
        Ok(())
    }

    pub fn render(&self) -> Vec<u8> {
        let items: Vec<&[u8]> = self.items.iter().map(|item| item.bytes.as_slice()).collect();
        let body = match self.layout {
            _ if self.is_container_missing => Vec::new(),
            IndexLayout::Lines { .. } => items.iter().flat_map(|&line| [line, b"\n"]).collect::<Vec<_>>().concat(),
            IndexLayout::Json { .. } => items.join(&b","[..]),
            IndexLayout::Protobuf { base64: false } => items.concat(),
            IndexLayout::Protobuf { base64: true } => base64::encode(items.concat()).into_bytes(),
        };
        [&self.prefix[..], &body, &self.suffix].concat()
    }
}

pub fn read_cell(connection: &Connection, cell: &IndexCell) -> Result<Option<Vec<u8>>> {
    let sql = format!("SELECT CAST(value AS BLOB) FROM {} WHERE key = ?1", sqlite::quote_identifier(&cell.table));
    Ok(connection.query_row(&sql, [&cell.key], |row| row.get(0)).optional()?.flatten())
}

pub fn parse_index(index: &SessionIndex, bytes: Option<&[u8]>) -> Result<IndexDocument> {
    let bytes = match bytes {
        Some(bytes) if !bytes.is_empty() => bytes,
        _ => index.initial_content.as_deref().unwrap_or_default().as_bytes(),
    };
    IndexDocument::parse(bytes, &index.layout).with_path(&index.file)
}

/// Reads the index without taking any lock.
pub fn read_index(index: &SessionIndex) -> Result<IndexDocument> {
    let bytes = match &index.cell {
        Some(cell) => {
            ignore_not_found(sqlite::read_snapshot(&index.file, |connection| read_cell(connection, cell)))?.flatten()
        }
        None => ignore_not_found(files::read_raw(&index.file))?,
    };
    parse_index(index, bytes.as_deref())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remove_entries(text: &str, layout: &IndexLayout, session_id: &str) -> String {
        let mut document = IndexDocument::parse(text.as_bytes(), layout).unwrap();
        assert_eq!(document.render(), text.as_bytes());
        document.items.retain(|item| item.session_id.as_deref() != Some(session_id));
        String::from_utf8(document.render()).unwrap()
    }

    #[test]
    fn removal_preserves_the_bytes_of_other_lines() {
        let text = "\u{feff}{\"id\":\"a\"}\r\n\ntruncated\n{\"id\": \"b\"}\n{\"id\":\"a\",\"te";
        assert_eq!(
            remove_entries(text, &IndexLayout::Lines { owner: "id".into() }, "a"),
            "\u{feff}\ntruncated\n{\"id\": \"b\"}\n{\"id\":\"a\",\"te"
        );
    }

    #[test]
    fn removal_preserves_the_bytes_of_other_json_values() {
        let text = "{\"n\": 1.50, \"s\": {\n  \"a\": [1],\n  \"b\": \"a\"\n}, \"l\": [\"a\", \"b\"]}\n";
        let layout = |key: &str, owner| IndexLayout::Json { at: vec![key.into()], owner };
        assert_eq!(
            remove_entries(text, &layout("s", SessionIdLocation::Key), "a"),
            text.replace("\n  \"a\": [1],", "")
        );
        assert_eq!(
            remove_entries(text, &layout("s", SessionIdLocation::Value), "a"),
            text.replace(",\n  \"b\": \"a\"", "")
        );
        assert_eq!(remove_entries(text, &layout("l", SessionIdLocation::Value), "b"), text.replace(", \"b\"]", "]"));
        assert_eq!(remove_entries(text, &layout("missing", SessionIdLocation::Key), "a"), text);
    }

    #[test]
    fn entry_in_an_object_is_keyed_by_its_session_id() {
        let index = SessionIndex::new_json("x".into(), &[], SessionIdLocation::Key);
        let mut document = IndexDocument::parse(b"{ }", &index.layout).unwrap();
        document.add_entry(&index.new_entry("a", b"1".into())).unwrap();
        assert_eq!(document.render(), b"{\"a\":1 }");
    }
}
