//! The names that Kafka Connect and Debezium give to types, in whichever schema language they
//! appear.

use std::sync::Arc;

use headrace_core::schema::{SourceColumn, Unit};
use headrace_core::{Schema, Type};
use serde_json::Value;

use crate::convert::convert;
use crate::options::{DecodeOptions, LogicalTypes, Nulls};

/// One of Connect's own types.
pub(crate) fn primitive(name: &str) -> Option<Type> {
    Some(match name {
        "boolean" => Type::Boolean,
        "int8" => Type::Int { bits: 8 },
        "int16" => Type::Int { bits: 16 },
        "int32" => Type::Int { bits: 32 },
        "int64" => Type::Int { bits: 64 },
        "float" | "float32" => Type::Float { bits: 32 },
        "double" | "float64" => Type::Float { bits: 64 },
        "string" => Type::String,
        "bytes" => Type::Bytes,
        _ => return None,
    })
}

/// A parameter may be a number or the text of one.
pub(crate) fn number<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    value
        .as_i64()
        .or_else(|| value.as_str()?.parse().ok())?
        .try_into()
        .ok()
}

/// The schema of a value of the type `base` that carries this logical name and these parameters.
pub(crate) fn describe(
    base: Type,
    name: &str,
    parameters: &Value,
    options: DecodeOptions,
) -> Schema {
    let of_connect = name
        .strip_prefix("org.apache.kafka.connect.data.")
        .and_then(|name| connect(name, parameters));
    let of_debezium = name
        .strip_prefix("io.debezium.")
        .filter(|_| options.logical_types >= LogicalTypes::Debezium);
    let kind = of_connect
        .or_else(|| debezium(of_debezium?, parameters))
        .unwrap_or(base);
    let source = parameters["__debezium.source.column.type"]
        .as_str()
        .map(|type_name| SourceColumn {
            type_name: type_name.to_lowercase(),
            length: number(&parameters["__debezium.source.column.length"]),
            scale: number(&parameters["__debezium.source.column.scale"]),
            declaration: None,
        });
    Schema {
        source: source.map(Arc::new),
        ..Schema::required(kind)
    }
}

/// `default` is written as a value of the schema would be.
pub(crate) fn with_default(schema: Schema, default: &Value) -> Schema {
    let mut json = String::new();
    let is_usable = !default.is_null()
        && convert(&schema, &default.to_string(), Nulls::Keep, &mut json).is_ok();
    Schema {
        default: is_usable.then(|| json.into()),
        ..schema
    }
}

fn connect(name: &str, parameters: &Value) -> Option<Type> {
    Some(match name {
        "Decimal" => Type::Decimal {
            precision: number(&parameters["connect.decimal.precision"]),
            scale: number(&parameters["scale"]),
        },
        "Date" => Type::Date,
        "Time" => Type::Time(Unit::Milli),
        "Timestamp" => Type::Timestamp(Unit::Milli),
        _ => return None,
    })
}

fn debezium(name: &str, parameters: &Value) -> Option<Type> {
    Some(match name {
        "time.Date" | "time.IsoDate" => Type::Date,
        "time.Time" => Type::Time(Unit::Milli),
        "time.MicroTime" | "time.IsoTime" => Type::Time(Unit::Micro),
        "time.NanoTime" => Type::Time(Unit::Nano),
        "time.Timestamp" => Type::LocalTimestamp(Unit::Milli),
        "time.MicroTimestamp" | "time.IsoTimestamp" => Type::LocalTimestamp(Unit::Micro),
        "time.NanoTimestamp" => Type::LocalTimestamp(Unit::Nano),
        "time.ZonedTimestamp" => Type::ZonedTimestamp,
        "time.ZonedTime" => Type::ZonedTime,
        "time.MicroDuration" | "time.Interval" => Type::Interval(Unit::Micro),
        "time.NanoDuration" => Type::Interval(Unit::Nano),
        "data.VariableScaleDecimal" => Type::VariableDecimal,
        "data.Uuid" => Type::Uuid,
        "data.Json" => Type::Json,
        "data.Xml" => Type::Xml,
        "data.Ltree" => Type::Ltree,
        "data.Bits" => {
            Type::Bits(number(&parameters["length"]).filter(|&length| length < i32::MAX as u32))
        }
        "data.geometry.Point" => Type::Point,
        "data.geometry.Geometry" | "data.geometry.Geography" => Type::Geometry,
        _ => return None,
    })
}
