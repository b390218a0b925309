//! Replaces the JSON fields named in `config.fields` with "***", and leaves every other byte as it
//! was.
//!
//! `address.street` names a field inside `address`, or inside each element if that is an array.

use headrace_sdk::{Record, Result, json};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    fields: Vec<String>,
}

fn mask(mut record: Record, config: &Config) -> Result<Record> {
    let Some(json) = record.value.text()? else {
        return Ok(record);
    };
    if !json.trim_start().starts_with(['{', '[']) {
        return Err("the value is not a JSON object or array, so it cannot be masked".into());
    }
    let (mut masked, mut rest) = (String::with_capacity(json.len() + 8), json);
    find(json, &config.fields, &mut |secret| {
        let start = secret.as_ptr().addr() - rest.as_ptr().addr();
        masked.push_str(&rest[..start]);
        masked.push_str(r#""***""#);
        rest = &rest[start + secret.len()..];
    })?;
    if !masked.is_empty() {
        record.value.replace(masked + rest);
    }
    Ok(record)
}

headrace_sdk::transform!(mask, Config);

/// Reports, in their order, the slices of `json` that `paths` lead to.
fn find<'a>(
    json: &'a str,
    paths: &[impl AsRef<str>],
    found: &mut impl FnMut(&'a str),
) -> Result<()> {
    match json.trim_start().as_bytes().first() {
        Some(b'[') => json::elements(json)?.try_for_each(|element| find(element, paths, found)),
        Some(b'{') => {
            let mut outcome = Ok(());
            json::fields(json, |name, value| {
                let is_on_a_path = paths.iter().any(|it| after(it.as_ref(), name).is_some());
                if is_on_a_path && outcome.is_ok() {
                    outcome = find_in_field(name, value, paths, found);
                }
            })?;
            outcome
        }
        _ => Ok(()),
    }
}

/// As [`find`], for a field whose name begins one of the paths.
#[inline(never)]
fn find_in_field<'a>(
    name: &str,
    value: &'a str,
    paths: &[impl AsRef<str>],
    found: &mut impl FnMut(&'a str),
) -> Result<()> {
    let rests = || paths.iter().filter_map(|path| after(path.as_ref(), name));
    if rests().any(str::is_empty) {
        found(value);
        return Ok(());
    }
    let inner = Vec::from_iter(rests().map(|rest| &rest[1..]));
    find(value, &inner, found)
}

/// What follows `name` in a path that begins with it: nothing, or a dot and more.
#[inline(always)]
fn after<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    // Most names fail this test, which is quicker than comparing them.
    if path.len() != name.len() && path.as_bytes().get(name.len()) != Some(&b'.') {
        return None;
    }
    path.strip_prefix(name)
}
