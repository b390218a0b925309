//! Reads JSON in place: no tree is built, and no number is converted.
//!
//! An error completes the sentence "the value ...", and never quotes the input.
//!
//! Internal to Headrace: this crate has no stable API. The Rust SDK wraps what plugins may use.

mod layout;
mod plan;
mod scan;

use std::borrow::Cow;

use serde::de::IgnoredAny;

pub use self::layout::Layout;
pub use self::plan::{Cursor, Plan};
use self::scan::{Flaw, Name, Scanned};

/// The deepest that arrays and objects may nest.
pub const MAX_DEPTH: usize = 128;

#[inline]
pub fn text(bytes: &[u8]) -> Result<&str, String> {
    // Only the standard library's check, which is slower, says where it fails.
    simdutf8::basic::from_utf8(bytes)
        .or_else(|_| str::from_utf8(bytes))
        .map_err(|error| format!("is not UTF-8 text, from byte {}", error.valid_up_to()))
}

pub fn validate(json: &str) -> Result<(), String> {
    whole(json, |at| scan::value(json.as_bytes(), at, 0))
}

/// The text that a valid JSON string, given with its quotes, stands for.
#[inline]
pub fn string(json: &str) -> Result<Cow<'_, str>, String> {
    // With no early exit the compiler checks many bytes at a time.
    if json
        .bytes()
        .fold(false, |found, byte| found | (byte == b'\\'))
    {
        serde_json::from_str(json)
            .map(Cow::Owned)
            .map_err(malformed)
    } else {
        Ok(inside(json).into())
    }
}

/// The JSON of each element of an array.
pub fn elements(json: &str) -> Result<impl Iterator<Item = &str>, String> {
    let (bytes, mut elements) = (json.as_bytes(), Vec::new());
    let element = |at| scan::value(bytes, at, 1).inspect(|&end| elements.push(&json[at..end]));
    whole(json, |at| scan::sequence(bytes, at, 0, b"[]", element))?;
    Ok(elements.into_iter())
}

/// Calls `visit` with the name and the JSON of each field of an object.
pub fn fields<'a>(json: &'a str, mut visit: impl FnMut(&str, &'a str)) -> Result<(), String> {
    let bytes = json.as_bytes();
    let field = |at| {
        let (name, start) = scan::name(bytes, at)?;
        let end = scan::value(bytes, start, 1)?;
        visit(&unescaped(json, name)?, &json[start..end]);
        Ok(end)
    };
    whole(json, |at| scan::sequence(bytes, at, 0, b"{}", field))
}

/// The name and the JSON of each field of an object.
pub fn entries(json: &str) -> Result<Vec<(String, &str)>, String> {
    let mut entries = Vec::new();
    fields(json, |name, json| entries.push((name.to_owned(), json)))?;
    Ok(entries)
}

/// The JSON of the fields with these names. One that the object lacks is `null`.
pub fn named<'a, const N: usize>(json: &'a str, names: [&str; N]) -> Result<[&'a str; N], String> {
    let mut found = ["null"; N];
    fields(json, |name, json| {
        if let Some(at) = names.iter().position(|wanted| *wanted == name) {
            found[at] = json;
        }
    })?;
    Ok(found)
}

#[inline(always)]
fn unescaped(json: &str, name: Name) -> Scanned<Cow<'_, str>> {
    match name.has_escapes {
        true => serde_json::from_str(&json[name.start..name.end])
            .map(Cow::Owned)
            .map_err(|_| Flaw::Malformed),
        false => Ok(json[name.start + 1..name.end - 1].into()),
    }
}

#[inline]
fn inside(quoted: &str) -> &str {
    &quoted[1..quoted.len() - 1]
}

/// Demands that there is only space around what `read` scans.
#[inline(always)]
fn whole(json: &str, read: impl FnOnce(usize) -> Scanned) -> Result<(), String> {
    let bytes = json.as_bytes();
    match read(scan::space(bytes, 0)) {
        Ok(end) if scan::space(bytes, end) == bytes.len() => Ok(()),
        outcome => Err(explain(json, outcome.err())),
    }
}

/// The scanner only says no, so serde_json is asked why.
fn explain(json: &str, flaw: Option<Flaw>) -> String {
    if flaw == Some(Flaw::TooDeep) {
        return format!("is JSON nested more than {MAX_DEPTH} levels deep");
    }
    let other = "is JSON of another kind than expected, or has half a surrogate pair in a name";
    serde_json::from_str::<IgnoredAny>(json).map_or_else(malformed, |_| other.into())
}

fn malformed(error: serde_json::Error) -> String {
    format!("is not valid JSON: {error}")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const NAMES: [&str; 5] = [
        r#""k""#,
        r#""\u006b""#,
        r#""seven_b""#,
        r#""seven_bits""#,
        r#""longer than any lead that is remembered at all""#,
    ];

    /// JSON, in which a few characters may then be replaced.
    fn nearly_json() -> impl Strategy<Value = String> {
        let scalar = r#"[ \n]?(true|false|null|-?(0|[1-9][0-9]?)(\.[0-9])?([eE][-+]?[0-9])?|"([a!#é😀\]\x7f]|\\[nt/"\\]|\\u[0-9d][0-9a-f]{3}){0,12}")\t?"#;
        let json = scalar.prop_recursive(3, 12, 3, |inner| {
            (any::<bool>(), prop::collection::vec(inner, 0..4)).prop_map(|(is_array, items)| {
                match is_array {
                    true => format!("[{}]", items.join(",")),
                    false => {
                        format!(
                            "{{{} }}",
                            items
                                .iter()
                                .map(|item| format!(
                                    r#"{} :{item}"#,
                                    NAMES[item.len() % NAMES.len()]
                                ))
                                .collect::<Vec<_>>()
                                .join(",")
                        )
                    }
                }
            })
        });
        let damage = prop::collection::vec(
            (
                any::<prop::sample::Index>(),
                r#"[-+.0e,:"\\{}\[\]\x00\x1f\x0c u]?"#,
            ),
            0..3,
        );
        (json, damage).prop_map(|(mut json, damage)| {
            for (at, with) in damage {
                let at = json.floor_char_boundary(at.index(json.len() + 1));
                json.replace_range(at..json.ceil_char_boundary(at + 1), &with);
            }
            json
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 10_000, failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_scanner_agrees_with_serde_json(json in nearly_json()) {
            prop_assert_eq!(validate(&json).is_ok(), serde_json::from_str::<IgnoredAny>(&json).is_ok());
            let theirs = serde_json::from_str::<Vec<&serde_json::value::RawValue>>(&json).ok();
            prop_assert_eq!(elements(&json).ok().map(Vec::from_iter), theirs.map(|all| all.into_iter().map(|raw| raw.get()).collect()));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1500, failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_layout_reads_each_object_as_if_it_came_alone(first in nearly_json(), second in nearly_json()) {
            let (mut reading, mut checking, mut last) = (Layout::default(), Layout::default(), BTreeMap::new());
            let first = format!(r#"{{"id":1, "seven_bits":{first},"k":{second}}}"#);
            let alike = [first.replace(':', ": "), first.replace("_b", "_c"), first.replace("1,", "1"), first[..9].into(), second];
            for json in alike.iter().flat_map(|json| [&first, &first, json, json]) {
                let (mut alone, mut in_turn) = (Vec::new(), Vec::new());
                let outcome = reading.fields(json, |name, value, is_as_before| {
                    let before = last.insert(in_turn.len(), name.to_owned());
                    assert!(!is_as_before || before.as_deref() == Some(name));
                    in_turn.push((name.to_owned(), value));
                });
                prop_assert_eq!(outcome, fields(json, |name, value| alone.push((name.to_owned(), value))));
                prop_assert_eq!(in_turn, alone);
                prop_assert_eq!(checking.validate(json), validate(json));
            }
        }

        #[test]
        fn a_plan_reads_each_object_as_if_it_came_alone(first in nearly_json(), second in nearly_json(), number in "-?[0-9]{1,20}") {
            let mut plan = Plan::default();
            let turned = format!(r#"{{"k":{second},"id":{number}, "seven_bits":{first}}}"#);
            let first = format!(r#"{{"id":{number}, "seven_bits":{first},"k":{second}}}"#);
            let alike = [first.replace(':', ": "), first.replace('{', ","), first.replace(',', "{"), first[..6].into(), turned, second];
            for json in alike.iter().flat_map(|json| [&first, &first, json, json]) {
                let mut found = Vec::new();
                let outcome = plan.read(json, str::to_owned, |name, cursor| {
                    let value = cursor.integer().map(|number| number.to_string())
                        .or_else(|| cursor.plain_string(8).map(|text| format!("\"{text}\"")))
                        .or_else(|| cursor.value().map(String::from))?;
                    found.push((name.clone(), value));
                    Some(())
                });
                let spelled = |(name, value)| (name, if value == "-0" { "0" } else { value }.to_owned());
                let expected = entries(json).ok().map(|all| Vec::from_iter(all.into_iter().map(spelled)));
                prop_assert_eq!(outcome.map(|()| found), expected);
            }
        }
    }

    #[test]
    fn nesting_is_refused_just_past_the_limit() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(validate(&nested(MAX_DEPTH)), Ok(()));
        assert!(
            validate(&nested(MAX_DEPTH + 1))
                .unwrap_err()
                .contains("128 levels")
        );
        assert_eq!(
            validate(&format!(
                r#"["\"{}", {}[]]"#,
                "[".repeat(500),
                "{},".repeat(500)
            )),
            Ok(())
        );
    }

    #[test]
    fn fields_keep_their_spelling() {
        let mut found = Vec::new();
        fields(
            r#" {"\u0061": 1.50e0 , "b":{"c": [ 1 ]}} "#,
            |name, json| found.push(format!("{name}={json}")),
        )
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
