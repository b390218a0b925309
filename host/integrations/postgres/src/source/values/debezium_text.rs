//! Debezium's forms of the values whose text must be taken apart.

use std::fmt::Write;

use headrace_core::from_text::{self, MICROS_IN_A_DAY, without_era};
use headrace_core::schema::{Unit, quote};
use headrace_core::to_json;

use super::array::take_quoted;
use super::debezium::double;
use crate::source::settings::Intervals;

/// Debezium counts a month as 365.25 / 12 days.
const MICROS_IN_A_MONTH: i128 = 2_629_800_000_000;
/// In the type of a shape's extended WKB, it says that an SRID follows.
const HAS_SRID: u32 = 0x2000_0000;

pub(super) fn days(text: &str) -> Option<i64> {
    match text {
        "infinity" => Some(-2_147_472_692),
        "-infinity" => Some(-2_147_472_691),
        _ => from_text::days(text),
    }
}

/// `unit` is in nanoseconds.
pub(super) fn timestamp(text: &str, unit: i64) -> Option<i64> {
    let nanos = match text {
        "infinity" => 9_223_372_036_825_200_000_000,
        "-infinity" => -9_223_372_036_832_400_000_000,
        _ => from_text::nanos(text)?,
    };
    nanos.div_euclid(unit.into()).try_into().ok()
}

/// In UTC.
pub(super) fn zoned_time(text: &str, out: &mut String) -> Option<()> {
    let (time, offset) = text.split_at(text.find(['+', '-'])?);
    let mut seconds = 0;
    for (part, factor) in offset[1..].split(':').zip([3600, 60, 1]) {
        seconds += i64::from(part.parse::<u8>().ok()?) * factor;
    }
    let east = if offset.starts_with('-') {
        -seconds
    } else {
        seconds
    };
    let micros = from_text::nanos_of_day(time)? / 1000 - east * 1_000_000;
    to_json::time(micros.rem_euclid(MICROS_IN_A_DAY), Unit::Micro, out);
    out.insert(out.len() - 1, 'Z');
    Some(())
}

/// With as many digits after the point as the column has. `None` for the infinities.
#[inline]
pub(super) fn zoned_timestamp(text: &str, digits: u32, out: &mut String) -> Option<()> {
    let (text, is_before_christ) = without_era(text);
    let text = text.strip_suffix("+00")?;
    if !text
        .bytes()
        .all(|byte| matches!(byte, b'0'..=b':' | b' ' | b'-' | b'.'))
    {
        return None;
    }
    let (date, time) = text.split_once(' ')?;
    let (year, day) = date.split_at_checked(date.len().checked_sub("-01-01".len())?)?;
    out.push('"');
    match year.len() {
        _ if is_before_christ && year == "0001" => out.push_str("0000"),
        _ if is_before_christ => {
            _ = write!(out, "-{:04}", year.parse::<u32>().ok()?.checked_sub(1)?)
        }
        ..=4 => out.push_str(year),
        _ => out.extend(["+", year]),
    }
    out.extend([day, "T", time]);
    let zeros = &".000000"[..if digits > 0 { digits as usize + 1 } else { 0 }];
    out.push_str(
        zeros
            .get(time.len().checked_sub("00:00:00".len())?..)
            .unwrap_or_default(),
    );
    out.push_str("Z\"");
    Some(())
}

/// `text` is in ISO 8601, as in `P1Y-2DT0.5S`.
pub(super) fn interval(text: &str, mode: Intervals, out: &mut String) -> Option<()> {
    let text = text.strip_prefix('P')?;
    let (mut date, mut time) = text.split_once('T').unwrap_or((text, ""));
    let take = |rest: &mut &str, unit: char| {
        let (count, after) = rest.split_once(unit).unwrap_or(("0", rest));
        let count = count.to_owned();
        *rest = after;
        count
    };
    let [years, months, days] = ['Y', 'M', 'D'].map(|unit| take(&mut date, unit));
    let [hours, minutes, seconds] = ['H', 'M', 'S'].map(|unit| take(&mut time, unit));
    let count = |text: &str| text.parse::<i64>().ok().map(i128::from);
    let seconds_in_micros = (seconds.parse::<f64>().ok()? * 1e6).round() as i64;
    let micros = (count(&years)? * 12 + count(&months)?) * MICROS_IN_A_MONTH
        + count(&days)? * i128::from(MICROS_IN_A_DAY)
        + (count(&hours)? * 60 + count(&minutes)?) * 60_000_000
        + i128::from(seconds_in_micros);
    match mode {
        Intervals::Numeric => to_json::integer(micros.try_into().ok()?, out),
        Intervals::String => quote(
            &format!("P{years}Y{months}M{days}DT{hours}H{minutes}M{seconds}S"),
            out,
        ),
    }
    Some(())
}

/// As a little-endian number with no leading zeros.
pub(super) fn bits(text: &str, out: &mut String) {
    let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1);
    let significant = text.trim_start_matches('0').as_bytes();
    to_json::bytes(&Vec::from_iter(significant.rchunks(8).map(byte)), out);
}

pub(super) fn point(text: &str, out: &mut String) -> Option<()> {
    const LITTLE_ENDIAN_POINT: [u8; 5] = [1, 1, 0, 0, 0];
    let (x, y) = text.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    let mut wkb = Vec::from(LITTLE_ENDIAN_POINT);
    for (label, coordinate) in [(r#"{"x":"#, x), (r#","y":"#, y)] {
        wkb.extend(coordinate.parse::<f64>().ok()?.to_le_bytes());
        out.push_str(label);
        double(coordinate, out).unwrap_or_else(|| quote(coordinate, out));
    }
    out.push_str(r#","wkb":"#);
    to_json::bytes(&wkb, out);
    out.push_str(r#","srid":null}"#);
    Some(())
}

/// As a string that holds a JSON object.
pub(super) fn hstore(mut text: &str, out: &mut String) -> Option<()> {
    let mut object = String::from("{");
    while !text.is_empty() {
        quote(&take_quoted(&mut text)?, &mut object);
        object.push(':');
        text = text.strip_prefix("=>")?;
        match text.strip_prefix("NULL") {
            Some(rest) => {
                object.push_str("null");
                text = rest;
            }
            None => quote(&take_quoted(&mut text)?, &mut object),
        }
        if let Some(rest) = text.strip_prefix(", ") {
            object.push(',');
            text = rest;
        }
    }
    object.push('}');
    quote(&object, out);
    Some(())
}

/// `text` is extended WKB, in hex.
pub(super) fn geometry(text: &str, out: &mut String) -> Option<()> {
    let wkb = hex::decode(text).ok()?;
    let read = if *wkb.first()? == 1 {
        u32::from_le_bytes
    } else {
        u32::from_be_bytes
    };
    let number = |at: usize| Some(read(*wkb.get(at..)?.first_chunk()?));
    out.push_str(r#"{"wkb":"#);
    to_json::bytes(&wkb, out);
    out.push_str(r#","srid":"#);
    match number(1)? & HAS_SRID {
        0 => out.push_str("null"),
        _ => to_json::integer(number(5)?.into(), out),
    }
    out.push('}');
    Some(())
}
