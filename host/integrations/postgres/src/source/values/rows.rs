//! Values under `events: rows`, in the forms that [`headrace_core::schema`] describes.

use std::sync::Arc;

use headrace_core::from_text::without_era;
use headrace_core::schema::{SourceColumn, Unit, quote};
use headrace_core::{Schema, Type};

use super::{boolean, bytes, float, integer, money, write_or_quote};
use crate::source::catalog::{DataType, Kind};

pub(in crate::source) fn schema(data_type: &DataType) -> Schema {
    let element = type_of(&data_type.kind);
    let (kind, as_text) = match data_type.delimiter {
        Some(_) => (Type::Array(Arc::new(Schema::optional(element))), "text[]"),
        None => (element, "text"),
    };
    let declaration = if data_type.is_portable {
        &data_type.sql
    } else {
        as_text
    };
    let source = SourceColumn {
        declaration: Some(declaration.into()),
        ..SourceColumn::default()
    };
    Schema {
        source: Some(Arc::new(source)),
        ..Schema::optional(kind)
    }
}

fn type_of(kind: &Kind) -> Type {
    let unit = |digits: u32| {
        if digits <= 3 {
            Unit::Milli
        } else {
            Unit::Micro
        }
    };
    match *kind {
        Kind::Boolean => Type::Boolean,
        Kind::Integer { bits } => Type::Int { bits },
        Kind::Float { bits } => Type::Float { bits },
        Kind::Numeric(Some((precision, scale))) => Type::Decimal {
            precision: Some(precision),
            scale: Some(scale),
        },
        Kind::Numeric(None) => Type::VariableDecimal,
        Kind::Money { scale } => Type::Decimal {
            precision: None,
            scale: Some(scale as i32),
        },
        Kind::Bytes => Type::Bytes,
        Kind::Json => Type::Json,
        Kind::Xml => Type::Xml,
        Kind::Uuid => Type::Uuid,
        Kind::Date => Type::Date,
        Kind::Time { digits } => Type::Time(unit(digits)),
        Kind::ZonedTime => Type::ZonedTime,
        Kind::Timestamp { digits } => Type::LocalTimestamp(unit(digits)),
        Kind::ZonedTimestamp { .. } => Type::Timestamp(Unit::Micro),
        Kind::Interval => Type::Interval(Unit::Micro),
        Kind::Bits { length, varies } => Type::Bits(length.filter(|_| !varies)),
        Kind::Point => Type::Point,
        Kind::Ltree => Type::Ltree,
        Kind::Geometry | Kind::Geography => Type::Geometry,
        Kind::Text | Kind::Enum(_) | Kind::Hstore | Kind::SearchVector | Kind::Other => {
            Type::String
        }
    }
}

#[inline]
pub(in crate::source) fn write(data_type: &DataType, text: &str, out: &mut String) {
    let DataType {
        kind, delimiter, ..
    } = data_type;
    // An inner array would be taken for a JSON document.
    if *kind == Kind::Json && text.starts_with("{{") {
        return quote(text, out);
    }
    write_or_quote(text, *delimiter, out, |text, out| element(kind, text, out));
}

#[inline]
fn element(kind: &Kind, text: &str, out: &mut String) -> Option<()> {
    match *kind {
        Kind::Boolean => boolean(text, out),
        Kind::Integer { .. } => integer(text, out)?,
        Kind::Float { .. } => float(text, out)?,
        Kind::Money { scale } => quote(&money(text, scale), out),
        Kind::Bytes => bytes(text, out)?,
        Kind::Timestamp { .. } | Kind::ZonedTimestamp { .. } => timestamp(text, out)?,
        _ => quote(text, out),
    }
    Some(())
}

/// In ISO 8601. `None` for the infinities.
fn timestamp(text: &str, out: &mut String) -> Option<()> {
    let is_plain = |byte: u8| byte >= b' ' && byte != b'"' && byte != b'\\';
    let (text, is_before_christ) = without_era(text);
    let (date, time) = text
        .split_once(' ')
        .filter(|_| text.bytes().all(is_plain))?;
    let (time, zone) = time
        .strip_suffix("+00")
        .map_or((time, ""), |time| (time, "Z"));
    let end = if is_before_christ { " BC\"" } else { "\"" };
    out.extend(["\"", date, "T", time, zone, end]);
    Some(())
}
