//! Encodes a value as the text that PostgreSQL's parser for the column's type reads.
//!
//! An error completes the sentence "the value ...", and never quotes it.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use headrace_core::settings::ChangeProducer;
use headrace_core::{Datum, Format, Type, json, to_json};
use jiff::tz::TimeZone;
use regex::{Captures, Regex};

use super::number::scaled;
use super::time_spelling::{self, Digits};
use super::{TextForm, binary, geometry, structured, time};
use crate::PostgresSettings;
use crate::catalog::{Kind, Temporal};
use crate::mapping::EpochUnit;
use crate::settings::{JsonStrings, NulBytes};
use crate::value::Value;

const ZONED_INSIDE: &str = "has a time with a zone that cannot be converted inside an array or range; write it in ISO 8601";
const BINARY_KEY: &str =
    "is binary, and not text; if it is the key, set `format.key`, such as to int64 or bytes";

#[derive(Clone)]
pub(crate) struct TextEncoder {
    epoch_unit: Option<EpochUnit>,
    /// The unit of the column at hand, which comes before `epoch_unit`.
    column_unit: Option<EpochUnit>,
    is_from_debezium: bool,
    is_from_dms: bool,
    is_from_maxwell: bool,
    zone: Option<TimeZone>,
    zero_dates_as_null: bool,
    empty_strings_as_null: bool,
    json_strings: JsonStrings,
    nul_bytes: NulBytes,
}

impl TextEncoder {
    pub fn new(settings: &PostgresSettings) -> Self {
        let producers = &settings.transforms.producers;
        Self {
            epoch_unit: settings.epoch_unit,
            column_unit: None,
            is_from_debezium: producers.contains(&ChangeProducer::Debezium),
            is_from_dms: producers.contains(&ChangeProducer::Dms),
            is_from_maxwell: producers.contains(&ChangeProducer::Maxwell),
            zone: TimeZone::get(&settings.time_zone).ok(),
            zero_dates_as_null: settings.zero_dates_as_null,
            empty_strings_as_null: settings.empty_strings_as_null,
            json_strings: settings.json_strings,
            nul_bytes: settings.nul_bytes,
        }
    }

    /// Appends to `out`; `None` is NULL.
    #[inline]
    pub fn encode(
        &self,
        value: Value,
        kind: &Kind,
        column_unit: Option<EpochUnit>,
        out: &mut String,
    ) -> Result<Option<TextForm>, String> {
        match column_unit {
            None => self.value(value, kind, out),
            Some(_) => Self {
                column_unit,
                ..self.clone()
            }
            .value(value, kind, out),
        }
    }

    fn value(
        &self,
        value: Value,
        kind: &Kind,
        out: &mut String,
    ) -> Result<Option<TextForm>, String> {
        let described = value.schema().map(|schema| &schema.kind);
        match (value, kind) {
            (Value::Null, _) => Ok(None),
            (Value::Field(json, _), _) => self.json(json, described, kind, out),
            (Value::Whole(datum), _) => self.whole(datum, kind, out),
            (Value::Milliseconds(count), &Kind::Temporal(kind)) => time::from_number(
                &count.to_string(),
                EpochUnit::Ms,
                kind,
                self.zone.as_ref(),
                out,
            )
            .map(Some),
            (Value::Integer(number) | Value::Milliseconds(number), _) => {
                self.json(&number.to_string(), None, kind, out)
            }
        }
    }

    fn whole(
        &self,
        datum: Datum,
        kind: &Kind,
        out: &mut String,
    ) -> Result<Option<TextForm>, String> {
        let described = datum.schema.map(|schema| &schema.kind);
        let form = match (datum.format, kind) {
            (_, Kind::Bytea) if described != Some(&Type::Bytes) => bytes(datum.bytes, out),
            (Format::Json, _) => {
                return self.json(json::text(datum.bytes)?.trim_ascii(), described, kind, out);
            }
            (Format::Bytes, Kind::Uuid) if datum.bytes.len() == 16 => uuid(datum.bytes, out),
            (_, Kind::Integer { .. } | Kind::Number) if datum.bytes.contains(&0) => {
                return Err(BINARY_KEY.into());
            }
            _ => {
                let text = json::text(datum.bytes)
                    .map_err(|why| format!("{why}; for a binary key, set `format.key`"))?;
                self.text(text, kind, out)?
            }
        };
        Ok(Some(form))
    }

    fn json(
        &self,
        json: &str,
        described: Option<&Type>,
        kind: &Kind,
        out: &mut String,
    ) -> Result<Option<TextForm>, String> {
        let form = match (json.as_bytes()[0], kind) {
            (b'n', _) => return Ok(None),
            (b'"', Kind::Json) if self.json_strings == JsonStrings::Parse => {
                self.text(&json::string(json)?, kind, out)
            }
            (b'"', Kind::Json) if described == Some(&Type::Json) => json::string(json)
                .and_then(|text| json::validate(&text).map(|()| self.document(&text, out))),
            (_, Kind::Json) => Ok(self.document(json, out)),
            (b't' | b'f', Kind::Bits | Kind::Integer { .. } | Kind::Number) => {
                self.text_without_nul(if json == "true" { "1" } else { "0" }, kind, out)
            }
            (b'"', _) if self.stands_for_null(json, kind) => return Ok(None),
            (b'"', _) => match (json::string(json)?, described) {
                (bits, Some(Type::Bits(_))) => self.bits(&bits, kind, out),
                (base64, Some(Type::Bytes)) => self.base64(&base64, kind, out),
                (Cow::Borrowed(text), _) => self.text_without_nul(text, kind, out),
                (Cow::Owned(unescaped), _) => self.text(&unescaped, kind, out),
            },
            (b'[', Kind::Array { element, delimiter }) => {
                let items = if let Some(Type::Array(items)) = described {
                    Some(&items.kind)
                } else {
                    None
                };
                self.array(json, items, element, *delimiter, out)
                    .map(|()| TextForm::Plain)
            }
            (b'[', &Kind::Temporal(temporal)) => {
                self.text(&time_spelling::from_parts(json, temporal)?, kind, out)
            }
            (b'-' | b'0'..=b'9', &Kind::Temporal(kind)) => self.count(json, described, kind, out),
            (b'{', Kind::Integer { .. } | Kind::Number) => {
                self.text_without_nul(&structured::variable_decimal(json)?, kind, out)
            }
            // The number ten would be read as two bits.
            (b'0'..=b'9', Kind::Bits) if self.is_from_maxwell && json.len() > 1 => {
                Err("is a number, as Maxwell writes bits; make the column an integer".into())
            }
            (b'{', Kind::Point) => geometry::point_from_object(json, out).map(|()| TextForm::Plain),
            (b'{', Kind::Geometry) => {
                geometry::shape_from_object(json, out).map(|()| TextForm::Plain)
            }
            (b'{', Kind::SparseVector) => {
                structured::sparse_vector(json, out).map(|()| TextForm::Plain)
            }
            (_, Kind::Bytea) => Err("is not a string of base64 or \\x hex".into()),
            (_, Kind::Temporal(_)) => Err(format!(
                "is neither a string nor a number{}",
                structured::advice_on_object(json)
            )),
            _ => self.text_without_nul(json, kind, out),
        };
        form.map(Some)
    }

    /// `string` has its quotes.
    fn stands_for_null(&self, string: &str, kind: &Kind) -> bool {
        match kind {
            Kind::Text { .. } | Kind::Bytea => false,
            _ if string == "\"\"" => self.empty_strings_as_null,
            Kind::Temporal(_) => {
                self.zero_dates_as_null && time_spelling::is_zero_date(string.trim_matches('"'))
            }
            _ => false,
        }
    }

    fn count(
        &self,
        number: &str,
        described: Option<&Type>,
        kind: Temporal,
        out: &mut String,
    ) -> Result<TextForm, String> {
        let unit = match (described, self.column_unit) {
            (Some(&Type::Timestamp(unit)), _) => unit.into(),
            (_, Some(unit)) => unit,
            _ => time::assumed_unit(number, kind, self.epoch_unit, self.is_from_debezium)?,
        };
        time::from_number(number, unit, kind, self.zone.as_ref(), out)
    }

    fn time(&self, text: &str, kind: Temporal, out: &mut String) -> Result<TextForm, String> {
        if binary::is_plain_time(text, kind) {
            out.push_str(text);
            return Ok(TextForm::Plain);
        }
        let has_unit = self.epoch_unit.or(self.column_unit).is_some();
        if kind == Temporal::Interval && has_unit && text.parse::<i64>().is_ok() {
            return self.count(text, None, kind, out);
        }
        match time_spelling::digits(text).filter(|_| kind.has_date()) {
            Some(Digits::Count) => self.count(text, None, kind, out),
            Some(Digits::Compact(text)) => time::from_text(&text, kind, self.zone.as_ref(), out),
            None => time::from_text(text, kind, self.zone.as_ref(), out),
        }
    }

    /// For a value whose schema says that it is a string of bits.
    fn bits(&self, bits: &str, kind: &Kind, out: &mut String) -> Result<TextForm, String> {
        match kind {
            // A transform may have put something else there.
            _ if bits.contains(|bit| !matches!(bit, '0' | '1')) => self.text(bits, kind, out),
            Kind::Integer { .. } | Kind::Number | Kind::Boolean => {
                self.text(&structured::bits_as_number(bits)?, kind, out)
            }
            Kind::Bytea => Ok(bytes(&structured::bits_as_bytes(bits), out)),
            Kind::Temporal(_) => Err("is a string of bits".into()),
            _ => self.text(bits, kind, out),
        }
    }

    /// For a value whose schema says that it is bytes.
    fn base64(&self, base64: &str, kind: &Kind, out: &mut String) -> Result<TextForm, String> {
        match (kind, STANDARD.decode(base64)) {
            (Kind::Bytea, Ok(decoded)) => Ok(bytes(&decoded, out)),
            (Kind::Geometry, Ok(wkb)) => {
                geometry::shape_from_wkb(wkb, None, out).map(|()| TextForm::Plain)
            }
            (
                Kind::Integer { .. }
                | Kind::Number
                | Kind::Boolean
                | Kind::Bits
                | Kind::Temporal(_),
                Ok(_),
            ) => Err("is bytes; if they have a logical type, see `format.logical_types`".into()),
            _ => self.text(base64, kind, out),
        }
    }

    /// Without its schema, one of Debezium's decimals or strings of bits cannot be read.
    fn refuse_packed(&self, text: &str) -> Result<(), String> {
        if self.is_from_debezium && text.parse::<f64>().is_err() && STANDARD.decode(text).is_ok() {
            return Err(
                "is base64, as Debezium writes decimals and bits; use a format with schemas, \
                        or set the source's decimal.handling.mode to string"
                    .into(),
            );
        }
        Ok(())
    }

    fn text(&self, text: &str, kind: &Kind, out: &mut String) -> Result<TextForm, String> {
        match (text.contains('\0'), self.nul_bytes) {
            (false, _) => self.text_without_nul(text, kind, out),
            (true, NulBytes::Strip) => self.text_without_nul(&text.replace('\0', ""), kind, out),
            (true, NulBytes::Reject) => Err(
                "holds a NUL, which PostgreSQL cannot store; `nul_bytes: strip` removes it".into(),
            ),
        }
    }

    /// JSON can hold a NUL only as an escape.
    fn text_without_nul(
        &self,
        text: &str,
        kind: &Kind,
        out: &mut String,
    ) -> Result<TextForm, String> {
        let is_canonical = match kind {
            Kind::Integer { .. }
            | Kind::Number
            | Kind::Boolean
            | Kind::Uuid
            | Kind::Temporal(_)
                if text.is_empty() =>
            {
                return Err(
                    "is an empty string; `empty_strings_as_null: true` stores NULL for it".into(),
                );
            }
            &Kind::Integer { bits } => {
                return self
                    .refuse_packed(text)
                    .and_then(|()| integer(text, bits, out));
            }
            Kind::Number | Kind::Bits if !text.is_empty() => {
                self.refuse_packed(text).map(|()| false)?
            }
            &Kind::Temporal(kind) => return self.time(text, kind, out),
            Kind::Geometry => {
                return geometry::shape_from_text(text, out).map(|()| TextForm::Plain);
            }
            Kind::Point => {
                geometry::point_from_text(text, out);
                return Ok(TextForm::Plain);
            }
            Kind::Json if self.json_strings == JsonStrings::Parse => {
                return json::validate(text).map(|()| self.document(text, out));
            }
            Kind::Json => return Ok(self.document(&serde_json::Value::from(text).to_string(), out)),
            Kind::Bytea => {
                // DMS writes bytes as 0x and hex.
                let of_dms = || text.strip_prefix("0x").filter(|_| self.is_from_dms);
                let decoded = match text.strip_prefix("\\x").or_else(of_dms) {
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
            &Kind::Text { is_padded, .. } => {
                let kept = kind.fitted(text).ok_or("is too long")?;
                kept.len() == text.len() && !(is_padded && text.ends_with(' '))
            }
            Kind::Uuid => {
                // No text of a UUID ends like that.
                let packed = text.ends_with("==").then(|| STANDARD.decode(text).ok());
                if let Some(packed) = packed.flatten().filter(|packed| packed.len() == 16) {
                    return Ok(uuid(&packed, out));
                }
                let is_dash = |at| matches!(at, 8 | 13 | 18 | 23);
                text.len() == 36
                    && text.bytes().enumerate().all(|(at, c)| {
                        if is_dash(at) {
                            c == b'-'
                        } else {
                            matches!(c, b'0'..=b'9' | b'a'..=b'f')
                        }
                    })
            }
            Kind::Hstore if text.starts_with('{') && json::validate(text).is_ok() => {
                return self.hstore(text, out);
            }
            Kind::Number
            | Kind::Boolean
            | Kind::Bits
            | Kind::Hstore
            | Kind::SparseVector
            | Kind::Other => false,
        };
        out.push_str(text);
        Ok(if is_canonical {
            TextForm::Canonical
        } else {
            TextForm::Plain
        })
    }

    fn document(&self, json: &str, out: &mut String) -> TextForm {
        static ESCAPED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\\\\)|\\u0000").unwrap());
        match self.nul_bytes {
            NulBytes::Strip => out.push_str(&ESCAPED.replace_all(json, "$1")),
            NulBytes::Reject => out.push_str(json),
        }
        TextForm::Plain
    }

    fn array(
        &self,
        json: &str,
        items: Option<&Type>,
        element: &Kind,
        delimiter: char,
        out: &mut String,
    ) -> Result<(), String> {
        let mut encoded = String::new();
        out.push('{');
        for (at, json) in json::elements(json)?.enumerate() {
            out.extend((at > 0).then_some(delimiter));
            let is_element = match element {
                Kind::Json | Kind::Array { .. } => true,
                // With no unit, numbers in an array can only be the parts of one time.
                Kind::Temporal(_) if self.epoch_unit.or(self.column_unit).is_none() => json[1..]
                    .trim_ascii_start()
                    .starts_with(|first: char| first.is_ascii_digit()),
                _ => false,
            };
            if json.starts_with('[') && !is_element {
                self.array(json, items, element, delimiter, out)?;
                continue;
            }
            encoded.clear();
            match self.json(json, items, element, &mut encoded)? {
                None => out.push_str("NULL"),
                Some(TextForm::Zoned) => return Err(ZONED_INSIDE.into()),
                Some(_) => quote(&encoded, out),
            }
        }
        out.push('}');
        Ok(())
    }

    fn hstore(&self, object: &str, out: &mut String) -> Result<TextForm, String> {
        for (at, (name, json)) in json::entries(object)?.iter().enumerate() {
            let (mut key, mut value) = (String::new(), String::new());
            self.text(name, &Kind::TEXT, &mut key)?;
            out.extend((at > 0).then_some(','));
            quote(&key, out);
            out.push_str("=>");
            match self.json(json, None, &Kind::TEXT, &mut value)? {
                Some(_) => quote(&value, out),
                None => out.push_str("NULL"),
            }
        }
        Ok(TextForm::Plain)
    }

    /// Encodes each time inside the text of an array or range as it would be encoded alone.
    fn times_within(
        &self,
        literal: &str,
        kind: Temporal,
        out: &mut String,
    ) -> Result<TextForm, String> {
        static TIME: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#""([^"]*)"|(\d[^"{}\[\](),]*)"#).unwrap());
        let mut outcome = Ok(TextForm::Plain);
        out.push_str(&TIME.replace_all(literal, |found: &Captures| {
            let ((whole, [text]), mut encoded) = (found.extract(), String::new());
            match time::from_text(text.trim(), kind, self.zone.as_ref(), &mut encoded) {
                Ok(TextForm::Zoned) => outcome = Err(ZONED_INSIDE.into()),
                Ok(_) => {}
                Err(why) => outcome = Err(why),
            }
            whole.replace(text.trim(), &encoded)
        }));
        outcome
    }
}

/// As inside an array or `hstore`.
fn quote(text: &str, out: &mut String) {
    out.extend(["\"", &text.replace('\\', "\\\\").replace('"', "\\\""), "\""]);
}

fn bytes(bytes: &[u8], out: &mut String) -> TextForm {
    out.extend(["\\x", &hex::encode(bytes)]);
    TextForm::Canonical
}

fn uuid(bytes: &[u8], out: &mut String) -> TextForm {
    out.push_str(&to_json::uuid_text(bytes));
    TextForm::Canonical
}

fn integer(text: &str, bits: u32, out: &mut String) -> Result<TextForm, String> {
    let fits = |number: i128| matches!(number >> (bits - 1), 0 | -1);
    if matches!(text.as_bytes(), [b'1'..=b'9', ..] | [b'0'])
        && text.parse::<i64>().is_ok_and(|number| fits(number.into()))
    {
        out.push_str(text);
        return Ok(TextForm::Canonical);
    }
    match scaled(text, 0) {
        Some((number, true)) if fits(number) => _ = write!(out, "{number}"),
        Some((_, true)) => return Err("is out of range".into()),
        Some((_, false)) => return Err("is not a whole number".into()),
        None if !text.contains(|c: char| c.is_ascii_digit()) => {
            return Err("is not a number".into());
        }
        // Newer servers also read such forms as 0x1F and 1_000.
        None => {
            out.push_str(text);
            return Ok(TextForm::Plain);
        }
    }
    Ok(TextForm::Canonical)
}
