//! Writes typed values as JSON that loses nothing, in the forms that [`crate::schema`] describes.

use std::fmt::{Debug, Display, Write};

use base64::prelude::{BASE64_STANDARD, Engine};

use jiff::Timestamp;
use jiff::tz::Offset;
use num_bigint::BigInt;

use crate::schema::Unit;

const DAY: i64 = 86_400;
/// After this many days the calendar repeats, 400 years on.
const ERA: i64 = 146_097;
/// PostgreSQL's own limit is 131072 digits before the point and 16383 after it.
const MAX_DECIMAL_BYTES: usize = 64 << 10;
const MAX_SCALE: u32 = 131_072;
/// The counts that producers send for infinity and for minus infinity, in whichever unit: those of
/// PostgreSQL's JDBC driver, and the limits of a long.
const INFINITE_COUNTS: [[i64; 2]; 2] = [
    [9_223_372_036_825_200_000, -9_223_372_036_832_400_000],
    [i64::MAX, i64::MIN],
];
/// The same for days: those of Debezium's stream and of its snapshot, and the limits of an int.
const INFINITE_DAYS: [[i64; 2]; 3] = [
    [-2_147_472_692, -2_147_472_691],
    [-622_191_234, -625_821_272],
    [i32::MAX as i64, i32::MIN as i64],
];

pub fn plain(value: impl Display, out: &mut String) {
    _ = write!(out, "{value}");
}

#[inline]
pub fn integer(value: i64, out: &mut String) {
    out.push_str(itoa::Buffer::new().format(value));
}

/// `value` is not negative.
fn padded(lead: char, value: i64, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.push(lead);
    (digits.len()..width).for_each(|_| out.push('0'));
    out.push_str(digits);
}

pub fn float(value: impl Into<f64> + Debug + Copy, out: &mut String) {
    match value.into() {
        f64::INFINITY => out.push_str("\"Infinity\""),
        f64::NEG_INFINITY => out.push_str("\"-Infinity\""),
        wide if wide.is_nan() => out.push_str("\"NaN\""),
        _ => _ = write!(out, "{value:?}"),
    }
}

pub fn bytes(bytes: &[u8], out: &mut String) {
    out.push('"');
    BASE64_STANDARD.encode_string(bytes, out);
    out.push('"');
}

/// The usual text of these 16 bytes, without quotes.
pub fn uuid_text(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16]
        .map(|part| hex::encode(&bytes[part]))
        .join("-")
}

/// `unscaled` is big-endian two's complement.
pub fn decimal(unscaled: &[u8], scale: i32, out: &mut String) -> Result<(), String> {
    if unscaled.is_empty() || unscaled.len() > MAX_DECIMAL_BYTES || scale.unsigned_abs() > MAX_SCALE
    {
        return Err("is a decimal with no digits, or with more than PostgreSQL holds".into());
    }
    let (first, places, mut buffer) = (
        unscaled[0] as i8,
        scale.unsigned_abs() as usize,
        itoa::Buffer::new(),
    );
    let long;
    let digits = if unscaled.len() <= 8 {
        let number = unscaled[1..]
            .iter()
            .fold(i64::from(first), |number, &byte| {
                number << 8 | i64::from(byte)
            });
        buffer.format(number.unsigned_abs())
    } else {
        long = BigInt::from_signed_bytes_be(unscaled)
            .magnitude()
            .to_string();
        &long
    };
    out.push_str(if first < 0 { "\"-" } else { "\"" });
    match digits.len().checked_sub(places) {
        _ if scale <= 0 => out.extend([digits, &"0".repeat(places)]),
        Some(whole @ 1..) => out.extend([&digits[..whole], ".", &digits[whole..]]),
        _ => out.extend(["0.", &"0".repeat(places - digits.len()), digits]),
    }
    out.push('"');
    Ok(())
}

fn infinity_among(pairs: &[[i64; 2]], value: i64) -> Option<&'static str> {
    pairs.iter().find_map(|&[positive, negative]| match value {
        _ if value == positive => Some("infinity"),
        _ if value == negative => Some("-infinity"),
        _ => None,
    })
}

/// `infinity` or `-infinity`, if this count since 1970 stands for one.
pub fn infinite_count(count: i64) -> Option<&'static str> {
    infinity_among(&INFINITE_COUNTS, count)
}

/// As [`infinite_count`], for days.
pub fn infinite_day(days: i64) -> Option<&'static str> {
    infinity_among(&INFINITE_DAYS, days)
}

/// Returns what must follow the rest of the time.
fn calendar(days: i64, out: &mut String) -> &'static str {
    let day = Offset::UTC.to_datetime(
        Timestamp::from_second(days.rem_euclid(ERA) * DAY).expect("it is before 2370"),
    );
    let year = i64::from(day.year()) + 400 * days.div_euclid(ERA);
    padded('"', if year > 0 { year } else { 1 - year }, 4, out);
    padded('-', day.month().into(), 2, out);
    padded('-', day.day().into(), 2, out);
    if year > 0 { "\"" } else { " BC\"" }
}

fn fraction(nanoseconds: i64, out: &mut String) {
    if nanoseconds != 0 {
        padded('.', nanoseconds, 9, out);
        out.truncate(out.trim_end_matches('0').len());
    }
}

fn clock(lead: char, seconds: i64, nanoseconds: i64, out: &mut String) {
    padded(lead, seconds / 3600, 2, out);
    padded(':', seconds / 60 % 60, 2, out);
    padded(':', seconds % 60, 2, out);
    fraction(nanoseconds, out);
}

/// Seconds and nanoseconds.
fn split(count: i64, unit: Unit) -> (i64, i64) {
    let second = unit.in_a_second();
    (
        count.div_euclid(second),
        count.rem_euclid(second) * (Unit::Nano.in_a_second() / second),
    )
}

pub fn day(days: i64, out: &mut String) {
    match infinite_day(days) {
        Some(infinity) => out.extend(["\"", infinity, "\""]),
        None => {
            let end = calendar(days, out);
            out.push_str(end);
        }
    }
}

/// MySQL's times may be negative, or longer than a day. They are written in the same way.
pub fn time(count: i64, unit: Unit, out: &mut String) {
    let (seconds, nanoseconds) = split(count.saturating_abs(), unit);
    let lead = if count < 0 {
        out.push('"');
        '-'
    } else {
        '"'
    };
    clock(lead, seconds, nanoseconds, out);
    out.push('"');
}

/// `zone` is `Z` or nothing.
pub fn timestamp(count: i64, unit: Unit, zone: &str, out: &mut String) {
    match infinite_count(count) {
        Some(infinity) => out.extend(["\"", infinity, "\""]),
        None => {
            let (seconds, nanoseconds) = split(count, unit);
            moment(seconds, nanoseconds, zone, out);
        }
    }
}

pub fn moment(seconds: i64, nanoseconds: i64, zone: &str, out: &mut String) {
    let end = calendar(seconds.div_euclid(DAY), out);
    clock('T', seconds.rem_euclid(DAY), nanoseconds, out);
    out.extend([zone, end]);
}

/// In ISO 8601.
pub fn duration(nanoseconds: i128, out: &mut String) {
    let (sign, size) = (
        if nanoseconds < 0 { "-" } else { "" },
        nanoseconds.unsigned_abs(),
    );
    let seconds = size / 1_000_000_000;
    _ = write!(
        out,
        "\"PT{sign}{}H{sign}{}M{sign}{}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    );
    fraction((size % 1_000_000_000) as i64, out);
    out.push_str("S\"");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled<T>(to_json: impl FnOnce(&mut String) -> T) -> String {
        let mut out = String::new();
        to_json(&mut out);
        serde_json::from_str(&out).unwrap()
    }

    #[test]
    fn a_decimal_keeps_its_scale_and_sign() {
        for (unscaled, scale, text) in [
            (-12345, 2, "-123.45"),
            (5, 3, "0.005"),
            (-50, 2, "-0.50"),
            (0, 1, "0.0"),
            (7, -2, "700"),
            (128, 0, "128"),
            (i64::MIN.into(), 1, "-922337203685477580.8"),
            (-1_i128 << 64, 1, "-1844674407370955161.6"),
        ] {
            assert_eq!(
                spelled(|out| decimal(&BigInt::from(unscaled).to_signed_bytes_be(), scale, out)),
                text
            );
        }
        assert!(decimal(&[1], i32::MIN, &mut String::new()).is_err());
    }

    #[test]
    fn times_reach_as_far_as_postgresqls() {
        assert_eq!(
            spelled(|out| timestamp(-1, Unit::Micro, "", out)),
            "1969-12-31T23:59:59.999999"
        );
        assert_eq!(
            spelled(|out| timestamp(253_402_300_800_000, Unit::Milli, "Z", out)),
            "10000-01-01T00:00:00Z"
        );
        assert_eq!(spelled(|out| day(-719_163, out)), "0001-12-31 BC");
        assert_eq!(
            spelled(|out| timestamp(i64::MAX, Unit::Nano, "", out)),
            "infinity"
        );
        assert_eq!(
            spelled(|out| timestamp(i64::MIN, Unit::Micro, "Z", out)),
            "-infinity"
        );
        assert_eq!(
            spelled(|out| time(-3_020_399_500, Unit::Milli, out)),
            "-838:59:59.5"
        );
        assert_eq!(
            spelled(|out| time(86_400_000, Unit::Milli, out)),
            "24:00:00"
        );
        assert_eq!(
            spelled(|out| duration(-3_600_500_000_000, out)),
            "PT-1H-0M-0.5S"
        );
    }
}
