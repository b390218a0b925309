//! What `tests/fuzz` calls. Each function panics if a parser breaks its contract.

use headrace_core::{Path, json};

use crate::PostgresSettings;
use crate::catalog::{Binary, Kind, Temporal};
use crate::encode::TextEncoder;
use crate::mapping::{EpochUnit, Origin};
pub use crate::source::fuzzing::changes;
use crate::value::Value;

/// The input as JSON if it is that, and as a string.
fn as_json(input: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(input);
    let valid = json::validate(&text)
        .ok()
        .map(|()| text.trim_ascii().to_owned());
    valid
        .into_iter()
        .chain([serde_json::Value::from(text).to_string()])
        .collect()
}

fn encoded(json: &str, kind: &Kind, unit: Option<EpochUnit>) -> Option<String> {
    thread_local! {
        static ENCODER: TextEncoder = {
            let settings = serde_json::json!({"time_zone": "Asia/Kolkata", "epoch_unit": "ms"});
            TextEncoder::new(&serde_json::from_value::<PostgresSettings>(settings).unwrap())
        };
    }
    let mut out = String::new();
    ENCODER
        .with(|encoder| encoder.encode(Value::Field(json, None), kind, unit, &mut out))
        .ok()??;
    assert!(!out.contains('\0'), "PostgreSQL takes no NUL");
    Some(out)
}

/// A timestamp that has a binary form must be the instant that jiff reads.
pub fn times(input: &[u8]) {
    use Temporal::{Date, Interval, Time, Timestamp, TimestampTz};
    for json in as_json(input) {
        for temporal in [Date, Time, Timestamp, TimestampTz, Interval] {
            for unit in [None, Some(EpochUnit::Days), Some(EpochUnit::Ns)] {
                encoded(&json, &Kind::Temporal(temporal), unit);
            }
        }
        encoded(&json, &Kind::Span(Timestamp), None);
        let element = Kind::Temporal(Date).into();
        encoded(
            &json,
            &Kind::Array {
                element,
                delimiter: ',',
            },
            None,
        );
    }
    let text = String::from_utf8_lossy(input);
    let mut binary = Vec::new();
    if Binary::TimestampTz.write(&text, &mut binary).is_some()
        && let Ok(instant) = text.parse::<jiff::Timestamp>()
    {
        let since_2000 = instant.as_microsecond() - 946_684_800_000_000;
        assert_eq!(binary, since_2000.to_be_bytes());
    }
}

/// A whole number must be what Rust reads, exactly or as a float.
pub fn numbers(input: &[u8]) {
    for json in as_json(input) {
        let whole = encoded(&json, &Kind::Integer { bits: 64 }, None)
            .and_then(|text| text.parse::<i64>().ok());
        if let Some((ours, theirs)) = whole.zip(json.trim_matches('"').parse::<f64>().ok()) {
            assert_eq!(ours as f64, theirs);
        }
        for kind in [
            Kind::Number,
            Kind::Uuid,
            Kind::Point,
            Kind::Geometry,
            Kind::SparseVector,
        ] {
            encoded(&json, &kind, None);
        }
    }
    Binary::Numeric.write(&String::from_utf8_lossy(input), &mut Vec::new());
}

/// A path must read back from its own spelling.
pub fn paths(input: &[u8]) {
    let text = String::from_utf8_lossy(input).into_owned();
    _ = Origin::try_from(text.clone());
    if let Ok(path) = Path::try_from(text.clone()) {
        assert_eq!(Path::spell(path.steps()), text);
    }
}

#[cfg(test)]
mod tests {
    /// They are the fuzzer's seeds, and all that it has found.
    #[test]
    fn the_kept_inputs_pass() {
        for (target, check) in [
            ("times", super::times as fn(&[u8])),
            ("numbers", super::numbers),
            ("paths", super::paths),
            ("changes", super::changes),
        ] {
            let folder = format!(
                "{}/../../../tests/fuzz/inputs/{target}",
                env!("CARGO_MANIFEST_DIR")
            );
            for file in std::fs::read_dir(folder).unwrap() {
                check(&std::fs::read(file.unwrap().path()).unwrap());
            }
        }
    }
}
