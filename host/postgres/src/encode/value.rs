//! Spells a value as the text that PostgreSQL's parser for the column's type reads.
//!
//! An error completes the sentence "the value ...", and never quotes it.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use headrace_core::{Datum, Format, Record, json};
use jiff::tz::TimeZone;
use regex::{Captures, Regex};

use super::number::scaled;
use super::{Reading, time};
use crate::PostgresSettings;
use crate::catalog::{Kind, Temporal};
use crate::settings::{EpochUnit, JsonStrings, NulBytes, Origin};

const ZONED_INSIDE: &str =
    "has a time with a zone that cannot be converted inside an array or range; write it in ISO 8601";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Value<'a> {
    Null,
    /// A field, as JSON.
    Field(&'a str),
    /// A whole key, value or header.
    Whole(Datum<'a>),
    Integer(i64),
    /// Since 1970.
    Milliseconds(i64),
}

impl<'a> Value<'a> {
    /// `None` if the record has no such part.
    pub fn at(origin: &Origin, record: &Record<'a>) -> Option<Self> {
        let whole = |datum: Option<Datum<'a>>| datum.map_or(Self::Null, Self::Whole);
        match origin {
            Origin::Key(path) | Origin::Value(path) => {
                let datum = if matches!(origin, Origin::Key(_)) { record.key } else { record.value };
                if path.is_empty() {
                    return Some(whole(datum));
                }
                let field = path.iter().try_fold(object(datum?)?, |object, step| {
                    let mut found = None;
                    json::fields(object, |name, json| found = (name == step).then_some(json).or(found)).ok()?;
                    found
                });
                field.map(Self::Field)
            }
            Origin::Topic => Some(Self::Whole(Datum { format: Format::String, bytes: record.topic.as_bytes() })),
            Origin::Partition => Some(Self::Integer(record.partition.into())),
            Origin::Offset => Some(Self::Integer(record.offset.0)),
            Origin::Timestamp => record.timestamp.map(Self::Milliseconds),
            Origin::Header(name) => {
                let header = record.headers.iter().filter(|header| header.name == name).last()?;
                Some(whole(header.value.map(|bytes| Datum { format: Format::Bytes, bytes })))
            }
        }
    }
}

/// The text of a key or value that looks like a JSON object, whatever its format.
pub(crate) fn object(datum: Datum<'_>) -> Option<&str> {
    json::text(datum.bytes).ok().filter(|text| text.trim_ascii_start().starts_with('{'))
}

pub(crate) struct Speller {
    epoch_unit: Option<EpochUnit>,
    zone: Option<TimeZone>,
    json_strings: JsonStrings,
    nul_bytes: NulBytes,
}

impl Speller {
    pub fn new(settings: &PostgresSettings) -> Self {
        let PostgresSettings { epoch_unit, json_strings, nul_bytes, .. } = *settings;
        Self { epoch_unit, json_strings, nul_bytes, zone: TimeZone::get(&settings.time_zone).ok() }
    }

    /// Appends to `out`; `None` is NULL.
    pub fn spell(&self, value: Value, kind: &Kind, out: &mut String) -> Result<Option<Reading>, String> {
        match (value, kind) {
            (Value::Null, _) => Ok(None),
            (Value::Field(json), _) => self.json(json, kind, out),
            (Value::Whole(datum), Kind::Bytea) => Ok(Some(bytes(datum.bytes, out))),
            (Value::Whole(Datum { format: Format::Json, bytes }), _) => {
                self.json(json::text(bytes)?.trim_ascii(), kind, out)
            }
            (Value::Whole(datum), _) => self.text(json::text(datum.bytes)?, kind, out).map(Some),
            (Value::Milliseconds(count), &Kind::Temporal(kind)) => {
                time::from_number(&count.to_string(), EpochUnit::Ms, kind, self.zone.as_ref(), out).map(Some)
            }
            (Value::Integer(number) | Value::Milliseconds(number), _) => self.json(&number.to_string(), kind, out),
        }
    }

    fn json(&self, json: &str, kind: &Kind, out: &mut String) -> Result<Option<Reading>, String> {
        let reading = match (json.as_bytes()[0], kind) {
            (b'n', _) => return Ok(None),
            (b'"', Kind::Json) if self.json_strings == JsonStrings::Parse => self.text(&json::string(json)?, kind, out),
            (_, Kind::Json) => Ok(self.document(json, out)),
            (b'"', _) => match json::string(json)? {
                Cow::Borrowed(text) => self.text_without_nul(text, kind, out),
                Cow::Owned(unescaped) => self.text(&unescaped, kind, out),
            },
            (b'[', Kind::Array { element, delimiter }) => {
                self.array(json, element, *delimiter, out).map(|()| Reading::Plain)
            }
            (b'-' | b'0'..=b'9', &Kind::Temporal(kind)) => {
                let unit = self.epoch_unit.ok_or("is a bare number; set `epoch_unit` to say what it counts")?;
                time::from_number(json, unit, kind, self.zone.as_ref(), out)
            }
            (_, Kind::Bytea) => Err("is not a string of base64 or \\x hex".into()),
            (_, Kind::Temporal(_)) => Err("is neither a string nor a number".into()),
            _ => self.text_without_nul(json, kind, out),
        };
        reading.map(Some)
    }

    fn text(&self, text: &str, kind: &Kind, out: &mut String) -> Result<Reading, String> {
        match (text.contains('\0'), self.nul_bytes) {
            (false, _) => self.text_without_nul(text, kind, out),
            (true, NulBytes::Strip) => self.text_without_nul(&text.replace('\0', ""), kind, out),
            (true, NulBytes::Reject) => {
                Err("holds a NUL, which PostgreSQL cannot store; `nul_bytes: strip` removes it".into())
            }
        }
    }

    /// JSON can hold a NUL only as an escape.
    fn text_without_nul(&self, text: &str, kind: &Kind, out: &mut String) -> Result<Reading, String> {
        let is_canonical = match kind {
            &Kind::Integer { bits } => return integer(text, bits, out),
            &Kind::Temporal(kind) => return time::from_text(text, kind, self.zone.as_ref(), out),
            Kind::Json if self.json_strings == JsonStrings::Parse => {
                return json::validate(text).map(|()| self.document(text, out));
            }
            Kind::Json => return Ok(self.document(&serde_json::Value::from(text).to_string(), out)),
            Kind::Bytea => {
                let decoded = match text.strip_prefix("\\x") {
                    Some(digits) => hex::decode(digits).ok(),
                    None => STANDARD.decode(text).ok(),
                };
                return Ok(bytes(&decoded.ok_or("is neither base64 nor \\x hex")?, out));
            }
            &Kind::Span(kind) => return self.times_within(text, kind, out),
            Kind::Array { element, .. } => match **element {
                Kind::Temporal(kind) => return self.times_within(text, kind, out),
                _ => false,
            },
            &Kind::Text { limit, is_padded } => {
                let excess = limit.filter(|&limit| text.len() > limit).and_then(|limit| text.char_indices().nth(limit));
                if excess.is_some_and(|(at, _)| text[at..].contains(|c| c != ' ')) {
                    return Err("is too long".into());
                }
                excess.is_none() && !(is_padded && text.ends_with(' '))
            }
            Kind::Uuid => {
                let is_dash = |at| matches!(at, 8 | 13 | 18 | 23);
                text.len() == 36
                    && text
                        .bytes()
                        .enumerate()
                        .all(|(at, c)| if is_dash(at) { c == b'-' } else { matches!(c, b'0'..=b'9' | b'a'..=b'f') })
            }
            Kind::Other => false,
        };
        out.push_str(text);
        Ok(if is_canonical { Reading::Canonical } else { Reading::Plain })
    }

    fn document(&self, json: &str, out: &mut String) -> Reading {
        static ESCAPED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\\\\)|\\u0000").unwrap());
        match self.nul_bytes {
            NulBytes::Strip => out.push_str(&ESCAPED.replace_all(json, "$1")),
            NulBytes::Reject => out.push_str(json),
        }
        Reading::Plain
    }

    fn array(&self, json: &str, element: &Kind, delimiter: char, out: &mut String) -> Result<(), String> {
        let mut spelled = String::new();
        out.push('{');
        for (at, json) in json::elements(json)?.enumerate() {
            out.extend((at > 0).then_some(delimiter));
            if json.starts_with('[') && !matches!(element, Kind::Json | Kind::Array { .. }) {
                self.array(json, element, delimiter, out)?;
                continue;
            }
            spelled.clear();
            match self.json(json, element, &mut spelled)? {
                None => out.push_str("NULL"),
                Some(Reading::Zoned) => return Err(ZONED_INSIDE.into()),
                Some(_) => _ = write!(out, "\"{}\"", spelled.replace('\\', "\\\\").replace('"', "\\\"")),
            }
        }
        out.push('}');
        Ok(())
    }

    /// Gives each time in the text of an array or range the care that a time alone would get.
    fn times_within(&self, literal: &str, kind: Temporal, out: &mut String) -> Result<Reading, String> {
        static TIME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""([^"]*)"|(\d[^"{}\[\](),]*)"#).unwrap());
        let mut outcome = Ok(Reading::Plain);
        out.push_str(&TIME.replace_all(literal, |found: &Captures| {
            let ((whole, [text]), mut spelled) = (found.extract(), String::new());
            match time::from_text(text.trim(), kind, self.zone.as_ref(), &mut spelled) {
                Ok(Reading::Zoned) => outcome = Err(ZONED_INSIDE.into()),
                Ok(_) => {}
                Err(why) => outcome = Err(why),
            }
            whole.replace(text.trim(), &spelled)
        }));
        outcome
    }
}

fn bytes(bytes: &[u8], out: &mut String) -> Reading {
    out.extend(["\\x", &hex::encode(bytes)]);
    Reading::Canonical
}

fn integer(text: &str, bits: u32, out: &mut String) -> Result<Reading, String> {
    let fits = |number: i128| matches!(number >> (bits - 1), 0 | -1);
    if matches!(text.as_bytes(), [b'1'..=b'9', ..] | [b'0'])
        && text.parse::<i64>().is_ok_and(|number| fits(number.into()))
    {
        out.push_str(text);
        return Ok(Reading::Canonical);
    }
    match scaled(text, 0) {
        Some((number, true)) if fits(number) => _ = write!(out, "{number}"),
        Some((_, true)) => return Err("is out of range".into()),
        Some((_, false)) => return Err("is not a whole number".into()),
        None if !text.contains(|c: char| c.is_ascii_digit()) => return Err("is not a number".into()),
        // Newer servers also read such spellings as 0x1F and 1_000.
        None => {
            out.push_str(text);
            return Ok(Reading::Plain);
        }
    }
    Ok(Reading::Canonical)
}
