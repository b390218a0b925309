//! Values under `events: debezium`, with the types and names that Debezium 3 gives them.
//!
//! Each is written as Connect's JSON has it, so its schema has only Connect's plain types, and
//! names for the logical ones.

use std::sync::Arc;

use headrace_core::schema::{Field, TypeName, quote};
use headrace_core::{Schema, Type, from_text, to_json};

pub(in crate::source) use super::debezium_default::{column_default, placeholder, zero};
use super::debezium_text as text_of;
use super::{boolean, bytes, float, integer, money, write_or_quote};
use crate::source::catalog::{DataType, Kind};
use crate::source::settings::{DebeziumSettings, Decimals, Intervals, Times, UnknownTypes};

/// How one column's values, or their elements, are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::source) enum Form {
    Boolean,
    Integer,
    Float,
    Text,
    Bytes,
    /// The bytes of its text.
    TextBytes,
    /// A decimal, with its scale if it has one. Money is made a decimal first.
    Decimal {
        scale: Option<i32>,
        mode: Decimals,
        is_money: bool,
    },
    Days,
    /// A count of the unit that has this many nanoseconds.
    Time(i64),
    Timestamp(i64),
    ZonedTime,
    ZonedTimestamp {
        digits: u32,
    },
    Interval(Intervals),
    Bits,
    Point,
    Hstore,
    Geometry,
}

const MILLI: i64 = 1_000_000;
const MICRO: i64 = 1000;
const INT32: Type = Type::Int { bits: 32 };
pub(in crate::source) const INT64: Type = Type::Int { bits: 64 };
const DOUBLE: Type = Type::Float { bits: 64 };

pub(in crate::source) fn of_debezium(name: &str) -> TypeName {
    TypeName::new(format!("io.debezium.{name}"))
}

fn of_connect(name: &str) -> TypeName {
    TypeName::new(format!("org.apache.kafka.connect.data.{name}"))
}

pub(in crate::source) fn structure<'a>(
    fields: impl IntoIterator<Item = (&'a str, Schema)>,
) -> Type {
    let field = |(name, schema): (&str, Schema)| Field {
        name: name.into(),
        schema: Arc::new(schema),
    };
    Type::Struct(Arc::new(fields.into_iter().map(field).collect()))
}

fn documented(kind: Type, name: &str, doc: &str) -> Schema {
    Schema::optional(kind).named(TypeName {
        doc: Some(doc.into()),
        ..of_debezium(name)
    })
}

/// `None` for a column that is left out. The schema is optional.
pub(in crate::source) fn describe(
    data_type: &DataType,
    settings: &DebeziumSettings,
) -> Option<(Form, Schema)> {
    let is_array = data_type.delimiter.is_some();
    let is_unknown = match data_type.kind {
        Kind::Other => true,
        Kind::Interval | Kind::Point | Kind::Bits { .. } | Kind::Hstore | Kind::SearchVector => {
            is_array
        }
        _ => false,
    };
    if is_unknown {
        return match settings.unknown_types {
            UnknownTypes::String => Some((Form::Text, Schema::optional(Type::String))),
            UnknownTypes::Bytes => Some((Form::TextBytes, Schema::optional(Type::Bytes))),
            UnknownTypes::Omit => None,
        };
    }
    let (form, schema) = describe_element(&data_type.kind, settings);
    if !is_array {
        return Some((form, schema));
    }
    let items = Schema {
        is_optional: !matches!(data_type.kind, Kind::Enum(_)),
        ..schema
    };
    Some((form, Schema::optional(Type::Array(Arc::new(items)))))
}

fn describe_element(kind: &Kind, settings: &DebeziumSettings) -> (Form, Schema) {
    let plain = Schema::optional;
    let named = |kind: Type, name: &str| plain(kind).named(of_debezium(name));
    let connect = |kind: Type, name: &str| plain(kind).named(of_connect(name));
    let text = |name: &str| (Form::Text, named(Type::String, name));
    let srid = ("srid", plain(INT32));
    let is_connect = settings.times == Times::Connect;
    match *kind {
        Kind::Boolean
        | Kind::Bits {
            length: Some(1), ..
        } => (Form::Boolean, plain(Type::Boolean)),
        Kind::Integer { bits } => (Form::Integer, plain(Type::Int { bits })),
        Kind::Float { bits } => (Form::Float, plain(Type::Float { bits })),
        Kind::Numeric(size) => decimal(
            size.map(|it| it.0),
            size.map(|it| it.1),
            false,
            settings.decimals,
        ),
        Kind::Money { scale } => decimal(None, Some(scale as i32), true, settings.decimals),
        Kind::Text | Kind::Other => (Form::Text, plain(Type::String)),
        Kind::Bytes => (Form::Bytes, plain(Type::Bytes)),
        Kind::Json => text("data.Json"),
        Kind::Xml => text("data.Xml"),
        Kind::Uuid => text("data.Uuid"),
        Kind::Ltree => text("data.Ltree"),
        Kind::SearchVector => text("data.Tsvector"),
        Kind::Hstore => (Form::Hstore, named(Type::String, "data.Json")),
        Kind::Enum(ref labels) => {
            let name = of_debezium("data.Enum").with("allowed", labels.join(","));
            (Form::Text, plain(Type::String).named(name))
        }
        Kind::Date if is_connect => (Form::Days, connect(INT32, "Date")),
        Kind::Date => (Form::Days, named(INT32, "time.Date")),
        Kind::Time { .. } if is_connect => (Form::Time(MILLI), connect(INT32, "Time")),
        Kind::Time { digits: ..=3 } if settings.times == Times::Adaptive => {
            (Form::Time(MILLI), named(INT32, "time.Time"))
        }
        Kind::Time { .. } => (Form::Time(MICRO), named(INT64, "time.MicroTime")),
        Kind::ZonedTime => (Form::ZonedTime, named(Type::String, "time.ZonedTime")),
        Kind::Timestamp { .. } if is_connect => {
            (Form::Timestamp(MILLI), connect(INT64, "Timestamp"))
        }
        Kind::Timestamp { digits: ..=3 } => {
            (Form::Timestamp(MILLI), named(INT64, "time.Timestamp"))
        }
        Kind::Timestamp { .. } => (Form::Timestamp(MICRO), named(INT64, "time.MicroTimestamp")),
        Kind::ZonedTimestamp { digits } => (
            Form::ZonedTimestamp { digits },
            named(Type::String, "time.ZonedTimestamp"),
        ),
        Kind::Interval => {
            let schema = match settings.intervals {
                Intervals::Numeric => named(INT64, "time.MicroDuration"),
                Intervals::String => named(Type::String, "time.Interval"),
            };
            (Form::Interval(settings.intervals), schema)
        }
        Kind::Bits { length, .. } => {
            let name = of_debezium("data.Bits").with("length", length.unwrap_or(i32::MAX as u32));
            (Form::Bits, plain(Type::Bytes).named(name))
        }
        Kind::Point => {
            let coordinate = |name| (name, Schema::required(DOUBLE));
            let fields = structure([
                coordinate("x"),
                coordinate("y"),
                ("wkb", plain(Type::Bytes)),
                srid,
            ]);
            (
                Form::Point,
                documented(fields, "data.geometry.Point", "Geometry (POINT)"),
            )
        }
        Kind::Geometry | Kind::Geography => {
            let name = if *kind == Kind::Geometry {
                "Geometry"
            } else {
                "Geography"
            };
            let fields = structure([("wkb", Schema::required(Type::Bytes)), srid]);
            (
                Form::Geometry,
                documented(fields, &format!("data.geometry.{name}"), name),
            )
        }
    }
}

fn decimal(
    precision: Option<u32>,
    scale: Option<i32>,
    is_money: bool,
    mode: Decimals,
) -> (Form, Schema) {
    let schema = match (mode, scale) {
        (Decimals::String, _) => Schema::optional(Type::String),
        (Decimals::Double, _) => Schema::optional(DOUBLE),
        (Decimals::Precise, Some(scale)) => {
            let mut name = of_connect("Decimal").with("scale", scale);
            if let Some(precision) = precision {
                name = name.with("connect.decimal.precision", precision);
            }
            Schema::optional(Type::Bytes).named(name)
        }
        (Decimals::Precise, None) => {
            let fields = structure([
                ("scale", Schema::required(INT32)),
                ("value", Schema::required(Type::Bytes)),
            ]);
            documented(
                fields,
                "data.VariableScaleDecimal",
                "Variable scaled decimal",
            )
        }
    };
    (
        Form::Decimal {
            scale,
            mode,
            is_money,
        },
        schema,
    )
}

/// `delimiter` is that of an array that is written as one.
#[inline]
pub(in crate::source) fn write(form: Form, delimiter: Option<char>, text: &str, out: &mut String) {
    write_or_quote(text, delimiter, out, |text, out| element(form, text, out));
}

#[inline]
pub(super) fn element(form: Form, text: &str, out: &mut String) -> Option<()> {
    match form {
        Form::Boolean => boolean(text, out),
        Form::Integer => integer(text, out)?,
        Form::Float => double(text, out)?,
        Form::Text => quote(text, out),
        Form::Bytes => bytes(text, out)?,
        Form::TextBytes => to_json::bytes(text.as_bytes(), out),
        Form::Decimal {
            scale,
            mode,
            is_money: true,
        } => write_decimal(&money(text, scale? as u32), scale, mode, out)?,
        Form::Decimal { scale, mode, .. } => write_decimal(text, scale, mode, out)?,
        Form::Days => to_json::integer(text_of::days(text)?, out),
        Form::Time(unit) => to_json::integer(from_text::nanos_of_day(text)? / unit, out),
        Form::Timestamp(unit) => to_json::integer(text_of::timestamp(text, unit)?, out),
        Form::ZonedTime => text_of::zoned_time(text, out)?,
        Form::ZonedTimestamp { digits } => text_of::zoned_timestamp(text, digits, out)?,
        Form::Interval(mode) => text_of::interval(text, mode, out)?,
        Form::Bits => text_of::bits(text, out),
        Form::Point => text_of::point(text, out)?,
        Form::Hstore => text_of::hstore(text, out)?,
        Form::Geometry => text_of::geometry(text, out)?,
    }
    Some(())
}

/// As Java writes one, with a point even if it is whole.
pub(super) fn double(text: &str, out: &mut String) -> Option<()> {
    float(text, out)?;
    if text.ends_with(|last: char| last.is_ascii_digit()) && !text.contains(['.', 'e', 'E']) {
        out.push_str(".0");
    }
    Some(())
}

fn write_decimal(text: &str, scale: Option<i32>, mode: Decimals, out: &mut String) -> Option<()> {
    match (mode, text, scale) {
        (Decimals::String, "NaN", _) => quote("NAN", out),
        (Decimals::String, "Infinity", _) => quote("POSITIVE_INFINITY", out),
        (Decimals::String, "-Infinity", _) => quote("NEGATIVE_INFINITY", out),
        // Only a default can have fewer digits than its column.
        (Decimals::String, _, Some(scale @ 1..)) => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            quote(&format!("{whole}.{fraction:0<0$}", scale as usize), out)
        }
        (Decimals::String, ..) => quote(text, out),
        (Decimals::Double, ..) => to_json::float(text.parse::<f64>().ok()?, out),
        (Decimals::Precise, "NaN" | "Infinity" | "-Infinity", _) => out.push_str("null"),
        (Decimals::Precise, _, Some(scale)) => {
            from_text::unscaled(text, scale, |it| to_json::bytes(it, out))?
        }
        (Decimals::Precise, _, None) => {
            // Debezium drops the zeros at the end of a fraction.
            let text = if text.contains('.') {
                text.trim_end_matches('0').trim_end_matches('.')
            } else {
                text
            };
            let scale = from_text::scale(text);
            out.push_str(r#"{"scale":"#);
            to_json::integer(scale.into(), out);
            out.push_str(r#","value":"#);
            from_text::unscaled(text, scale, |it| to_json::bytes(it, out))?;
            out.push('}');
        }
    }
    Some(())
}
