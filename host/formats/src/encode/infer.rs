//! Makes a whole schema for JSON that has none, or has outgrown its own.

use std::sync::Arc;

use headrace_core::schema::Field;
use headrace_core::{Schema, Type, json};

use crate::convert::in_field;

/// It keeps what `known` says, except that a null makes its field optional. The other types follow
/// from the values, and are optional.
pub(super) fn complete(known: Option<&Arc<Schema>>, json: &str) -> Result<Arc<Schema>, String> {
    let known = known.filter(|known| known.kind != Type::Any);
    let kind =
        match (known.map(|known| &known.kind), json.as_bytes()[0]) {
            (None | Some(Type::Struct(_) | Type::Partial(_)), b'{') => structure(known, json)?,
            (Some(Type::Partial(_)), b'n') => structure(known, "{}")?,
            (None, b'[') => Type::Array(items(None, json)?),
            (Some(Type::Array(known)), b'[') => Type::Array(items(Some(known), json)?),
            (Some(kind), _) => kind.clone(),
            (None, b't' | b'f') => Type::Boolean,
            (None, b'"' | b'n') => Type::String,
            (None, _) if json.parse::<i64>().is_ok() => Type::Int { bits: 64 },
            (None, _) if is_exact_as_double(json) => Type::Float { bits: 64 },
            (None, _) => return Err(
                "is a number with more digits than a double holds; make it a string with `cast`"
                    .into(),
            ),
        };
    Ok(Arc::new(match known {
        Some(known) => Schema {
            kind,
            is_optional: known.is_optional || json == "null",
            ..Schema::clone(known)
        },
        None => Schema::optional(kind),
    }))
}

fn is_exact_as_double(number: &str) -> bool {
    let digits = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa
            .replace(['-', '.'], "")
            .trim_matches('0')
            .to_owned()
    };
    number
        .parse::<f64>()
        .is_ok_and(|double| digits(&format!("{double:e}")) == digits(number))
}

/// The known fields come first, so that their order does not depend on the record.
fn structure(known: Option<&Arc<Schema>>, object: &str) -> Result<Type, String> {
    let mut given = json::entries(object)?;
    let mut fields = Vec::new();
    let mut add = |name: &str, schema: Option<&Arc<Schema>>, json: &str| {
        let schema = complete(schema, json).map_err(|why| in_field(name, why))?;
        fields.push(Field {
            name: name.into(),
            schema,
        });
        Ok::<_, String>(())
    };
    for field in known.map_or(&[][..], |known| known.fields()) {
        let value = given.extract_if(.., |(name, _)| *name == field.name).last();
        add(
            &field.name,
            Some(&field.schema),
            value.map_or("null", |(_, json)| json),
        )?;
    }
    for (at, (name, json)) in given.iter().enumerate() {
        if given[at + 1..].iter().all(|(later, _)| later != name) {
            add(name, None, json)?;
        }
    }
    Ok(Type::Struct(Arc::new(fields)))
}

/// Each element adds to what those before it have shown.
fn items(known: Option<&Arc<Schema>>, array: &str) -> Result<Arc<Schema>, String> {
    let mut schema = known.cloned();
    let mut has_null = false;
    for element in json::elements(array)? {
        if element == "null" {
            has_null = true;
            continue;
        }
        let is_guessed_integer = known.is_none()
            && schema
                .as_ref()
                .is_some_and(|it| matches!(it.kind, Type::Int { .. }));
        schema = Some(complete(
            schema.as_ref().filter(|_| !is_guessed_integer),
            element,
        )?);
    }
    match schema {
        Some(schema) if !has_null && schema.kind != Type::Any => Ok(schema),
        schema => complete(schema.as_ref(), "null"),
    }
}
