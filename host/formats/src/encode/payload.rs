//! Writes a record's JSON as the payload of Connect's JSON, and holds it to its schema.

use headrace_core::schema::{Unit, quote};
use headrace_core::{from_text, json, to_json};

use super::connect_schema::{ConnectSchema, Kind};
use crate::convert::{in_field, next_member};
use crate::options::Nulls;

/// `json` is valid, and has no space around it.
pub(super) fn write(
    schema: &ConnectSchema,
    json: &str,
    nulls: Nulls,
    out: &mut String,
) -> Result<(), String> {
    let unfit = || {
        format!(
            "does not fit its type, which is {}",
            schema
                .name
                .as_ref()
                .map_or(schema.kind.word(), |it| &it.name)
        )
    };
    match (&schema.kind, json.as_bytes()[0]) {
        (_, b'n') => out.push_str(match &schema.default {
            Some(default) if nulls == Nulls::Default => default,
            _ if schema.is_optional => "null",
            _ => return Err("is null or missing, and not optional".into()),
        }),
        (Kind::Boolean, b't' | b'f')
        | (Kind::String | Kind::Bytes, b'"')
        | (Kind::Float(_), b'-' | b'0'..=b'9') => {
            out.push_str(json);
        }
        (Kind::Float(_), b'"')
            if matches!(json, r#""NaN""# | r#""Infinity""# | r#""-Infinity""#) =>
        {
            out.push_str(json)
        }
        (&Kind::Int(bits), _)
            if json
                .parse::<i64>()
                .is_ok_and(|it| matches!(it >> (bits.clamp(8, 64) - 1), 0 | -1)) =>
        {
            out.push_str(json);
        }
        (Kind::Any, _) | (Kind::DecimalText, b'"') => out.push_str(json),
        (Kind::DecimalText, b'-' | b'0'..=b'9') => quote(json, out),
        (&Kind::Decimal { scale }, b'"' | b'-' | b'0'..=b'9') => {
            let written = from_text::unscaled(json.trim_matches('"'), scale, |bytes| {
                to_json::bytes(bytes, out)
            });
            written.ok_or_else(unfit)?;
        }
        (Kind::Days | Kind::Time(_) | Kind::Timestamp(_), b'"') => {
            to_json::integer(
                count(&schema.kind, &json::string(json)?).ok_or_else(unfit)?,
                out,
            );
        }
        (Kind::Array(items), b'[') => {
            out.push('[');
            for item in json::elements(json)? {
                next_member(None, out);
                write(items, item, nulls, out)?;
            }
            out.push(']');
        }
        (Kind::Map(values), b'{') => {
            out.push('{');
            for (name, value) in json::entries(json)? {
                next_member(Some(&name), out);
                write(values, value, nulls, out)?;
            }
            out.push('}');
        }
        (Kind::Struct(fields), b'{') => {
            out.push('{');
            for ((name, schema), value) in fields.iter().zip(values_of(fields, json)?) {
                next_member(Some(name), out);
                write(schema, value, nulls, out).map_err(|why| in_field(name, why))?;
            }
            out.push('}');
        }
        _ => return Err(unfit()),
    }
    Ok(())
}

/// The JSON of each of these fields in `object`, which may have no others.
pub(super) fn values_of<'a>(
    fields: &[(String, ConnectSchema)],
    object: &'a str,
) -> Result<Vec<&'a str>, String> {
    let (mut values, mut next, mut has_other) = (vec!["null"; fields.len()], 0, false);
    json::fields(object, |name, value| {
        match (next..fields.len())
            .chain(0..next)
            .find(|&at| fields[at].0 == name)
        {
            Some(at) => (values[at], next) = (value, at + 1),
            None => has_other = true,
        }
    })?;
    if has_other {
        return Err("has a field that its schema lacks".into());
    }
    Ok(values)
}

/// The infinities are the limits of an int or a long, as our decoders take them.
fn count(kind: &Kind, text: &str) -> Option<i64> {
    let nanos_in = |unit: Unit| Unit::Nano.in_a_second() / unit.in_a_second();
    match (kind, text) {
        (Kind::Days, "infinity") => Some(i32::MAX.into()),
        (Kind::Days, "-infinity") => Some(i32::MIN.into()),
        (Kind::Days, _) => i32::try_from(from_text::days(text)?).ok().map(i64::from),
        (&Kind::Time(unit), _) => Some(from_text::nanos_of_day(text)? / nanos_in(unit)),
        (Kind::Timestamp(_), "infinity") => Some(i64::MAX),
        (Kind::Timestamp(_), "-infinity") => Some(i64::MIN),
        (&Kind::Timestamp(unit), _) => {
            let with_offset = || Some(text.parse::<jiff::Timestamp>().ok()?.as_nanosecond());
            let nanos = from_text::nanos(text).or_else(with_offset)?;
            nanos.div_euclid(nanos_in(unit).into()).try_into().ok()
        }
        _ => None,
    }
}
