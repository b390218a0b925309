//! Reads JSON in place: no tree is built, and no number is converted.
//!
//! An error completes the sentence "the value ...", and never quotes the input.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The deepest that arrays and objects may nest.
pub const MAX_DEPTH: usize = 128;

pub fn text(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|error| format!("is not UTF-8 text, from byte {}", error.valid_up_to()))
}

pub fn validate(json: &str) -> Result<(), String> {
    if too_deep(json.as_bytes()) {
        return Err(format!("is JSON nested more than {MAX_DEPTH} levels deep"));
    }
    serde_json::from_str::<IgnoredAny>(json).map(drop).map_err(malformed)
}

fn too_deep(json: &[u8]) -> bool {
    if memchr::memchr2_iter(b'[', b'{', json).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut quoted, mut bytes) = (0_usize, false, json.iter());
    while let Some(byte) = bytes.next().filter(|_| depth <= MAX_DEPTH) {
        match byte {
            b'"' => quoted = !quoted,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' if !quoted => depth += 1,
            b']' | b'}' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    depth > MAX_DEPTH
}

fn malformed(error: serde_json::Error) -> String {
    if error.is_data() { "is JSON of another kind than expected".into() } else { format!("is not valid JSON: {error}") }
}

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize)]
struct Unescaped<'a>(#[serde(borrow)] Cow<'a, str>);

/// The text that a JSON string, given with its quotes, stands for.
pub fn string(json: &str) -> Result<Cow<'_, str>, String> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if !plain.contains('\\') => Ok(plain.into()),
        _ => serde_json::from_str(json).map(|Unescaped(text)| text).map_err(malformed),
    }
}

/// The JSON of each element of an array.
pub fn elements(json: &str) -> Result<impl Iterator<Item = &str>, String> {
    let elements: Vec<&RawValue> = serde_json::from_str(json).map_err(malformed)?;
    Ok(elements.into_iter().map(RawValue::get))
}

/// Calls `visit` with the name and the JSON of each field of an object.
pub fn fields<'a>(json: &'a str, visit: impl FnMut(&str, &'a str)) -> Result<(), String> {
    struct Fields<F>(F);

    impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for Fields<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((Unescaped(name), value)) = map.next_entry::<_, &RawValue>()? {
                (self.0)(&name, value.get());
            }
            Ok(())
        }
    }

    let mut reader = serde_json::Deserializer::from_str(json);
    reader.deserialize_map(Fields(visit)).and_then(|()| reader.end()).map_err(malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_is_refused_just_past_the_limit() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(validate(&nested(MAX_DEPTH)), Ok(()));
        assert!(validate(&nested(MAX_DEPTH + 1)).unwrap_err().contains("128 levels"));
        assert_eq!(validate(&format!(r#"["\"{}", {}[]]"#, "[".repeat(500), "{},".repeat(500))), Ok(()));
    }

    #[test]
    fn fields_keep_their_spelling() {
        let mut found = Vec::new();
        fields(r#" {"\u0061": 1.50e0 , "b":{"c": [ 1 ]}} "#, |name, json| found.push(format!("{name}={json}")))
            .unwrap();
        assert_eq!(found, ["a=1.50e0", r#"b={"c": [ 1 ]}"#]);
    }

    #[test]
    fn errors_do_not_quote_the_input() {
        for json in [r#""PRIVATE""#, "PRIVATE", r#"{"a":PRIVATE}"#] {
            assert!(!fields(json, |_, _| {}).unwrap_err().contains("PRIVATE"));
        }
    }
}
