//! What Debezium writes where it has no value: a column's default, a zero, or a placeholder.

use std::sync::LazyLock;

use headrace_core::schema::quoted;
use headrace_core::{Type, to_json};
use regex::Regex;

use super::debezium::{Form, element};
use crate::name::joined;
use crate::source::catalog::{DataType, Kind};

const PLACEHOLDER: &str = "__debezium_unavailable_value";
/// The version 3 UUID of the placeholder's bytes.
const UUID_PLACEHOLDER: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

fn written(form: Form, text: &str) -> Option<String> {
    let mut json = String::new();
    element(form, text, &mut json)?;
    Some(json).filter(|json| json != "null")
}

/// The text of the value that stands for nothing.
fn zero_text(form: Form) -> &'static str {
    match form {
        Form::Boolean | Form::Integer | Form::Float | Form::Decimal { .. } => "0",
        Form::Text | Form::TextBytes | Form::Bits | Form::Hstore => "",
        Form::Bytes => "\\x",
        Form::Days => "1970-01-01",
        Form::Time(_) => "00:00:00",
        Form::ZonedTime => "00:00:00+00",
        Form::Timestamp(_) | Form::ZonedTimestamp { .. } => "1970-01-01 00:00:00+00",
        Form::Interval(_) => "PT0S",
        Form::Point => "(0,0)",
        // An empty collection.
        Form::Geometry => "010700000000000000",
    }
}

/// The JSON for a NOT NULL column that a delete does not tell the value of.
pub(in crate::source) fn zero(form: Form, kind: &Type) -> Option<String> {
    match (form, kind) {
        (_, Type::Array(_)) => Some("[]".into()),
        (Form::ZonedTimestamp { .. }, _) => {
            written(Form::ZonedTimestamp { digits: 0 }, zero_text(form))
        }
        _ => written(form, zero_text(form)),
    }
}

/// The JSON of the default in a column's schema. `sql` is the default in the catalog. A constant is
/// itself, a function's result is a zero, and any other expression has none.
pub(in crate::source) fn column_default(
    sql: &str,
    data_type: &DataType,
    form: Form,
    kind: &Type,
) -> Option<String> {
    static CONSTANT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)^(?:'((?:[^']|'')*)'(?:::[^']+)?|([0-9.]+|true|false))$").unwrap()
    });
    static FUNCTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)^\(?(?:[\w.]+\(.*\)|CURRENT_\w+|LOCALTIME\w*)").unwrap());
    if matches!(kind, Type::Array(_) | Type::Struct(_)) {
        return None;
    }
    if let Some(constant) = CONSTANT.captures(sql) {
        return match constant.extract::<1>().1 {
            ["true"] if form == Form::Boolean => written(form, "t"),
            [text] => written(form, &text.replace("''", "'")),
        };
    }
    if !FUNCTION.is_match(sql) {
        return None;
    }
    match data_type.kind {
        Kind::Uuid => written(form, &to_json::uuid_text(&[0; 16])),
        Kind::Json => written(form, "{}"),
        _ => written(form, zero_text(form)),
    }
}

/// The JSON for a large value that an update left alone. `None` if Debezium has none for the type.
pub(in crate::source) fn placeholder(
    data_type: &DataType,
    form: Form,
    kind: &Type,
) -> Option<String> {
    let is_array = matches!(kind, Type::Array(_));
    let element = match form {
        Form::Text if data_type.kind == Kind::Uuid => quoted(UUID_PLACEHOLDER),
        Form::Text => quoted(PLACEHOLDER),
        Form::Bytes | Form::TextBytes => written(Form::TextBytes, PLACEHOLDER)?,
        Form::Hstore => quoted(&format!(r#"{{"{PLACEHOLDER}":"{PLACEHOLDER}"}}"#)),
        Form::Integer if is_array => joined(PLACEHOLDER.bytes(), ","),
        _ => return None,
    };
    Some(if is_array {
        format!("[{element}]")
    } else {
        element
    })
}
