//! A schema in Kafka Connect's own types, where a logical type is a plain one with a name.

use std::fmt::Write;

use headrace_core::schema::{TypeName, Unit, quote};
use headrace_core::{Schema, Type};

use super::{Times, payload};
use crate::convert::{in_field, next_member};
use crate::options::Nulls;

pub(super) struct ConnectSchema {
    pub kind: Kind,
    pub is_optional: bool,
    pub name: Option<TypeName>,
    /// As a payload.
    pub default: Option<String>,
}

pub(super) enum Kind {
    /// Only a payload with no schema can have it. It is written as it is.
    Any,
    Boolean,
    Int(u8),
    Float(u8),
    String,
    Bytes,
    /// A decimal with no fixed scale, which Connect has no type for. It may be a number in a record.
    DecimalText,
    /// These four are text in a record, and a count or bytes in a payload.
    Decimal {
        scale: i32,
    },
    Days,
    Time(Unit),
    Timestamp(Unit),
    Array(Box<ConnectSchema>),
    Map(Box<ConnectSchema>),
    Struct(Vec<(String, ConnectSchema)>),
}

impl Kind {
    /// Its word in Connect's JSON.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::Boolean => "boolean",
            Self::Int(..=8) => "int8",
            Self::Int(..=16) => "int16",
            Self::Int(..=32) | Self::Days | Self::Time(Unit::Milli) => "int32",
            Self::Int(_) | Self::Time(_) | Self::Timestamp(_) => "int64",
            Self::Float(..=32) => "float",
            Self::Float(_) => "double",
            Self::String | Self::DecimalText => "string",
            Self::Bytes | Self::Decimal { .. } => "bytes",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Struct(_) => "struct",
        }
    }
}

impl ConnectSchema {
    /// Fails if some object has fields that the schema does not name.
    pub fn of(schema: &Schema, times: Times) -> Result<Self, String> {
        let connect = |name: &str| {
            Some(TypeName::new(format!(
                "org.apache.kafka.connect.data.{name}"
            )))
        };
        let debezium = |name: &str| Some(TypeName::new(format!("io.debezium.{name}")));
        let is_millis = |unit: Unit| unit == Unit::Milli || times == Times::Millis;
        let fine = |unit: Unit, what: &str| debezium(&format!("time.{unit:?}{what}"));
        let (kind, name) = match schema.kind {
            Type::Partial(_) => return Err("has fields of no known type".into()),
            Type::Any => (Kind::Any, None),
            Type::Boolean => (Kind::Boolean, None),
            Type::Int { bits } => (Kind::Int(bits), None),
            Type::Float { bits } => (Kind::Float(bits), None),
            Type::Bytes => (Kind::Bytes, None),
            Type::Decimal {
                precision,
                scale: Some(scale),
            } => {
                let mut name = connect("Decimal").map(|name| name.with("scale", scale));
                if let Some(precision) = precision {
                    name = name.map(|name| name.with("connect.decimal.precision", precision));
                }
                (Kind::Decimal { scale }, name)
            }
            Type::Date => (Kind::Days, connect("Date")),
            Type::Time(unit) if is_millis(unit) => (Kind::Time(Unit::Milli), connect("Time")),
            Type::Time(unit) => (Kind::Time(unit), fine(unit, "Time")),
            Type::Timestamp(unit) if is_millis(unit) => {
                (Kind::Timestamp(Unit::Milli), connect("Timestamp"))
            }
            Type::LocalTimestamp(_) | Type::ZonedTimestamp if times == Times::Millis => {
                (Kind::Timestamp(Unit::Milli), connect("Timestamp"))
            }
            Type::LocalTimestamp(Unit::Milli) => {
                (Kind::Timestamp(Unit::Milli), debezium("time.Timestamp"))
            }
            Type::LocalTimestamp(unit) => (Kind::Timestamp(unit), fine(unit, "Timestamp")),
            Type::Timestamp(_) | Type::ZonedTimestamp => {
                (Kind::String, debezium("time.ZonedTimestamp"))
            }
            Type::ZonedTime => (Kind::String, debezium("time.ZonedTime")),
            Type::Interval(_) => (Kind::String, debezium("time.Interval")),
            Type::Uuid => (Kind::String, debezium("data.Uuid")),
            Type::Json => (Kind::String, debezium("data.Json")),
            Type::Xml => (Kind::String, debezium("data.Xml")),
            Type::Ltree => (Kind::String, debezium("data.Ltree")),
            Type::Decimal { .. } | Type::VariableDecimal => (Kind::DecimalText, None),
            Type::String | Type::Bits(_) | Type::Point | Type::Geometry => (Kind::String, None),
            Type::Array(ref items) => (Kind::Array(Box::new(Self::of(items, times)?)), None),
            Type::Map(ref values) => (Kind::Map(Box::new(Self::of(values, times)?)), None),
            Type::Struct(ref fields) => {
                let mut all = Vec::new();
                for field in fields.iter() {
                    let schema =
                        Self::of(&field.schema, times).map_err(|why| in_field(&field.name, why))?;
                    all.push((field.name.clone(), schema));
                }
                (Kind::Struct(all), None)
            }
        };
        let mut own = Self {
            kind,
            is_optional: schema.is_optional,
            name: name.or_else(|| schema.name.as_deref().cloned()),
            default: None,
        };
        own.default = schema.default.as_deref().and_then(|json| {
            let mut default = String::new();
            payload::write(&own, json, Nulls::Keep, &mut default).ok()?;
            Some(default).filter(|default| default != "null")
        });
        Ok(own)
    }

    pub fn has_any(&self) -> bool {
        match &self.kind {
            Kind::Array(inner) | Kind::Map(inner) => inner.has_any(),
            Kind::Struct(fields) => fields.iter().any(|(_, schema)| schema.has_any()),
            kind => matches!(kind, Kind::Any),
        }
    }

    /// As Connect's JSON converter writes it.
    pub fn to_json(&self) -> String {
        let mut json = String::new();
        self.write(None, &mut json);
        json
    }

    fn write(&self, field: Option<&str>, out: &mut String) {
        _ = write!(out, r#"{{"type":"{}""#, self.kind.word());
        match &self.kind {
            Kind::Array(items) => {
                out.push_str(r#","items":"#);
                items.write(None, out);
            }
            Kind::Map(values) => {
                out.push_str(r#","keys":{"type":"string","optional":false},"values":"#);
                values.write(None, out);
            }
            Kind::Struct(fields) => {
                out.push_str(r#","fields":["#);
                for (name, schema) in fields {
                    next_member(None, out);
                    schema.write(Some(name), out);
                }
                out.push(']');
            }
            _ => {}
        }
        _ = write!(out, r#","optional":{}"#, self.is_optional);
        if let Some(TypeName {
            name,
            version,
            doc,
            parameters,
        }) = &self.name
        {
            write_text("name", Some(name), out);
            version.inspect(|version| _ = write!(out, r#","version":{version}"#));
            write_text("doc", doc.as_deref(), out);
            write_parameters("parameters", parameters, out);
        }
        if let Some(default) = &self.default {
            _ = write!(out, r#","default":{default}"#);
        }
        write_text("field", field, out);
        out.push('}');
    }
}

/// Adds a member to the object at the end of `out`, if there is a text.
pub(super) fn write_text(member: &str, text: Option<&str>, out: &mut String) {
    if let Some(text) = text {
        next_member(Some(member), out);
        quote(text, out);
    }
}

pub(super) fn write_parameters(member: &str, parameters: &[(String, String)], out: &mut String) {
    if !parameters.is_empty() {
        next_member(Some(member), out);
        out.push('{');
        for (name, value) in parameters {
            write_text(name, Some(value), out);
        }
        out.push('}');
    }
}
