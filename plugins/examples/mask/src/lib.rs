//! Replaces the JSON fields named in `config.fields` with "***", and leaves every other byte as it was.
//!
//! `address.street` names a field inside `address`, or inside each element if that is an array.

use std::borrow::Cow;
use std::fmt;

use headrace_sdk::{Record, Result};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    fields: Vec<String>,
}

fn mask(mut record: Record, config: &Config) -> Result<Record> {
    let Some(json) = record.value.text()? else { return Ok(record) };
    if !json.trim_start().starts_with(['{', '[']) {
        return Err("the value is not a JSON object or array, so it cannot be masked".into());
    }
    let mut secrets = Vec::new();
    find(json, &config.fields, &mut secrets)?;
    if !secrets.is_empty() {
        let (mut masked, mut rest) = (String::with_capacity(json.len() + 8), json);
        for secret in secrets {
            let start = secret.as_ptr().addr() - rest.as_ptr().addr();
            masked.extend([&rest[..start], r#""***""#]);
            rest = &rest[start + secret.len()..];
        }
        record.value.replace(masked + rest);
    }
    Ok(record)
}

headrace_sdk::transform!(mask, Config);

/// Collects, in their order, the slices of `json` that `paths` lead to.
fn find<'a>(json: &'a str, paths: &[impl AsRef<str>], found: &mut Vec<&'a str>) -> serde_json::Result<()> {
    let mut reader = serde_json::Deserializer::from_str(json);
    match json.trim_start().as_bytes().first() {
        Some(b'{') => reader.deserialize_map(Fields { paths, found })?,
        Some(b'[') => {
            Vec::<&RawValue>::deserialize(&mut reader)?.iter().try_for_each(|item| find(item.get(), paths, found))?
        }
        _ => return Ok(()),
    }
    reader.end()
}

struct Fields<'a, 'b, P> {
    paths: &'b [P],
    found: &'b mut Vec<&'a str>,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a, P: AsRef<str>> Visitor<'a> for Fields<'a, '_, P> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(Name(name)) = map.next_key()? {
            let rests = || self.paths.iter().filter_map(|path| path.as_ref().strip_prefix(&*name));
            if rests().next().is_none() {
                map.next_value::<serde::de::IgnoredAny>()?;
                continue;
            }
            let value = map.next_value::<&RawValue>()?.get();
            if rests().any(str::is_empty) {
                self.found.push(value);
            } else {
                let inner: Vec<&str> = rests().filter_map(|rest| rest.strip_prefix('.')).collect();
                find(value, &inner, self.found).map_err(serde::de::Error::custom)?;
            }
        }
        Ok(())
    }
}
