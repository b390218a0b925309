//! Writes one of Connect's schemas as an Avro schema, and its payload as Avro's binary encoding.
//!
//! The schema has the `connect.*` properties with which Confluent's converter reads it back.

use std::collections::HashMap;
use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use headrace_core::json;
use headrace_core::schema::{TypeName, quote, quoted};

use super::connect_schema::{ConnectSchema, Kind, write_parameters, write_text};
use super::payload::values_of;
use crate::convert::{in_field, next_member};

const UNNAMED: &str = "io.confluent.connect.avro.ConnectDefault";
/// Avro demands a precision, and this is what Confluent's converter gives a decimal that has none.
const DEFAULT_PRECISION: &str = "64";

pub(super) fn schema(schema: &ConnectSchema) -> Result<String, String> {
    let mut json = String::new();
    SchemaWriter::default().write(schema, &mut json)?;
    Ok(json)
}

/// Avro's names have only ASCII letters, digits and `_`, and begin with no digit.
fn valid_name(name: &str) -> String {
    let valid = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    if valid.starts_with(|first: char| !first.is_ascii_digit()) {
        valid
    } else {
        format!("_{valid}")
    }
}

/// The default of a union is of its first type.
fn has_null_first(schema: &ConnectSchema) -> bool {
    default_of(schema).is_none()
}

/// In Avro's JSON. Only plain values have one.
fn default_of(schema: &ConnectSchema) -> Option<String> {
    let default = schema.default.as_deref()?;
    match schema.kind.word() {
        "bytes" => Some(quoted(&String::from_iter(
            bytes_in(default).ok()?.into_iter().map(char::from),
        ))),
        "float" | "double" if default.starts_with('"') => None,
        "array" | "map" | "struct" => None,
        _ => Some(default.into()),
    }
}

#[derive(Default)]
struct SchemaWriter {
    /// By a record's full name, its fields in Connect's JSON.
    records: HashMap<String, String>,
}

impl SchemaWriter {
    fn write(&mut self, schema: &ConnectSchema, out: &mut String) -> Result<(), String> {
        let (before, after) = match schema.is_optional {
            false => ("", ""),
            true if has_null_first(schema) => (r#"["null","#, "]"),
            true => ("[", r#","null"]"#),
        };
        out.push_str(before);
        self.write_type(schema, out)?;
        out.push_str(after);
        Ok(())
    }

    fn write_type(&mut self, schema: &ConnectSchema, out: &mut String) -> Result<(), String> {
        let word = schema.kind.word();

        let avro = match word {
            "int8" | "int16" | "int32" => "int",
            "int64" => "long",
            "struct" => "record",
            other => other,
        };
        let start = out.len();
        _ = write!(out, r#"{{"type":"{avro}""#);
        let plain_end = out.len();
        match &schema.kind {
            Kind::Array(items) => {
                out.push_str(r#","items":"#);
                self.write(items, out)?;
            }
            Kind::Map(values) => {
                out.push_str(r#","values":"#);
                self.write(values, out)?;
            }
            Kind::Struct(fields) => {
                let (name, is_new) = self.name_for(schema, fields);
                if !is_new {
                    out.truncate(start);
                    quote(&name, out);
                    return Ok(());
                }
                let (namespace, name) = name.rsplit_once('.').unwrap_or(("", &name));
                _ = write!(out, r#","name":"{name}","namespace":"{namespace}""#);
                self.write_fields(fields, out)?;
            }
            _ => {}
        }
        write_properties(schema, out);
        if out.len() == plain_end {
            out.truncate(start);
            quote(avro, out);
        } else {
            out.push('}');
        }
        Ok(())
    }

    /// A name may be defined only once, so a second record of that name with other fields gets a
    /// number. Also returns whether it is still to be defined.
    fn name_for(
        &mut self,
        schema: &ConnectSchema,
        fields: &[(String, ConnectSchema)],
    ) -> (String, bool) {
        let given = schema.name.as_ref().map_or(UNNAMED, |it| &it.name);
        let base = Vec::from_iter(given.split('.').map(valid_name)).join(".");
        let fields = String::from_iter(
            fields
                .iter()
                .map(|(name, schema)| quoted(name) + &schema.to_json()),
        );
        let mut name = base.clone();
        for number in 2.. {
            match self.records.get(&name) {
                Some(known) if *known == fields => return (name, false),
                Some(_) => name = format!("{base}{number}"),
                None => break,
            }
        }
        self.records.insert(name.clone(), fields);
        (name, true)
    }

    fn write_fields(
        &mut self,
        fields: &[(String, ConnectSchema)],
        out: &mut String,
    ) -> Result<(), String> {
        let mut names = HashMap::new();
        out.push_str(r#","fields":["#);
        for (name, schema) in fields {
            let valid = valid_name(name);
            next_member(None, out);
            _ = write!(out, r#"{{"name":"{valid}","type":"#);
            if let Some(other) = names.insert(valid, name) {
                return Err(format!(
                    "has the fields `{other}` and `{name}`, which have the same name in Avro; rename one"
                ));
            }
            self.write(schema, out).map_err(|why| in_field(name, why))?;
            if let Some(default) = default_of(schema).or(schema.is_optional.then(|| "null".into()))
            {
                _ = write!(out, r#","default":{default}"#);
            }
            out.push('}');
        }
        out.push(']');
        Ok(())
    }
}

/// In the order of Confluent's converter, since a registry tells schemas apart by that too.
fn write_properties(schema: &ConnectSchema, out: &mut String) {
    let unnamed = TypeName::default();
    let TypeName {
        name,
        version,
        doc,
        parameters,
    } = schema.name.as_ref().unwrap_or(&unnamed);
    let parameter = |wanted: &str| {
        parameters
            .iter()
            .find(|(name, _)| name == wanted)
            .map(|(_, value)| value.as_str())
    };
    let logical_type = match name.strip_prefix("org.apache.kafka.connect.data.") {
        Some("Date") => Some("date"),
        Some("Time") => Some("time-millis"),
        Some("Timestamp") => Some("timestamp-millis"),
        Some("Decimal") => Some("decimal"),
        _ => None,
    };
    if logical_type == Some("decimal") {
        let precision = parameter("connect.decimal.precision").unwrap_or(DEFAULT_PRECISION);
        _ = write!(
            out,
            r#","scale":{},"precision":{precision}"#,
            parameter("scale").unwrap_or("0")
        );
    }
    write_text("connect.doc", doc.as_deref(), out);
    if let Some(version) = version {
        _ = write!(out, r#","connect.version":{version}"#);
    }
    write_parameters("connect.parameters", parameters, out);
    if let Some(default) = default_of(schema) {
        _ = write!(out, r#","connect.default":{default}"#);
    }
    write_text(
        "connect.name",
        schema.name.as_ref().map(|_| name.as_str()),
        out,
    );
    write_text(
        "connect.type",
        Some(schema.kind.word()).filter(|word| matches!(*word, "int8" | "int16")),
        out,
    );
    write_text("logicalType", logical_type, out);
}

fn long(number: i64, out: &mut Vec<u8>) {
    let mut zigzag = (number << 1 ^ number >> 63) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn bytes(bytes: &[u8], out: &mut Vec<u8>) {
    long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

fn bytes_in(json: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD
        .decode(&*json::string(json)?)
        .or(Err("is not the base64 that its type calls for".into()))
}

/// `payload` has been held to the schema.
pub(super) fn write(
    schema: &ConnectSchema,
    payload: &str,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    if schema.is_optional {
        let is_null = payload == "null";
        long((is_null != has_null_first(schema)).into(), out);
        if is_null {
            return Ok(());
        }
    }
    let unfit = || format!("does not fit its type, which is {}", schema.kind.word());
    match &schema.kind {
        Kind::Any => return Err(unfit()),
        Kind::Boolean => out.push((payload == "true").into()),
        Kind::Int(_) | Kind::Days | Kind::Time(_) | Kind::Timestamp(_) => {
            long(payload.parse().map_err(|_| unfit())?, out)
        }
        Kind::Float(..=32) => out.extend(
            payload
                .trim_matches('"')
                .parse::<f32>()
                .map_err(|_| unfit())?
                .to_le_bytes(),
        ),
        Kind::Float(_) => out.extend(
            payload
                .trim_matches('"')
                .parse::<f64>()
                .map_err(|_| unfit())?
                .to_le_bytes(),
        ),
        Kind::String | Kind::DecimalText => bytes(json::string(payload)?.as_bytes(), out),
        Kind::Bytes | Kind::Decimal { .. } => bytes(&bytes_in(payload)?, out),
        Kind::Array(items) => {
            let elements = Vec::from_iter(json::elements(payload)?);
            block(&elements, out, |element, out| write(items, element, out))?;
        }
        Kind::Map(values) => block(&json::entries(payload)?, out, |(name, value), out| {
            bytes(name.as_bytes(), out);
            write(values, value, out)
        })?,
        Kind::Struct(fields) => {
            for ((name, schema), value) in fields.iter().zip(values_of(fields, payload)?) {
                write(schema, value, out).map_err(|why| in_field(name, why))?;
            }
        }
    }
    Ok(())
}

fn block<T>(
    items: &[T],
    out: &mut Vec<u8>,
    write: impl Fn(&T, &mut Vec<u8>) -> Result<(), String>,
) -> Result<(), String> {
    if !items.is_empty() {
        long(items.len() as i64, out);
        items.iter().try_for_each(|item| write(item, out))?;
    }
    long(0, out);
    Ok(())
}
