//! The binary form of the commonest types, which the server loads faster than text.
//!
//! Only values in their usual text form are converted. Any other is left to the server's parser, to
//! accept or refuse.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;

use crate::catalog::{Binary, Temporal};

pub(super) const NULL_LENGTH: [u8; 4] = (-1_i32).to_be_bytes();
/// From 1970 to 2000.
const EPOCH_SECONDS: i64 = 946_684_800;
const DAY: i64 = 86_400_000_000;
const JSONB_VERSION: u8 = 1;
const NUMERIC_NEGATIVE: u16 = 0x4000;
const NUMERIC_MAX_DIGITS: usize = 1000;
const MAX_OFFSET_HOURS: i32 = 15;

impl Binary {
    /// Appends the value that the server would read from `text`, or returns `None` and leaves `out`
    /// with part of a value.
    #[inline(always)]
    pub fn write(self, text: &str, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Boolean => out.push(text.parse::<bool>().ok()?.into()),
            Self::Int2 => out.extend_from_slice(&text.parse::<i16>().ok()?.to_be_bytes()),
            Self::Int4 => out.extend_from_slice(&text.parse::<i32>().ok()?.to_be_bytes()),
            Self::Int8 => out.extend_from_slice(&text.parse::<i64>().ok()?.to_be_bytes()),
            Self::Float4 => out.extend_from_slice(&float(text, f32::is_normal)?.to_be_bytes()),
            Self::Float8 => out.extend_from_slice(&float(text, f64::is_normal)?.to_be_bytes()),
            Self::Numeric => numeric(text, out)?,
            Self::Text => out.extend_from_slice(text.as_bytes()),
            Self::Jsonb => {
                out.push(JSONB_VERSION);
                out.extend_from_slice(text.as_bytes());
            }
            Self::Bytea => out.extend_from_slice(&hex::decode(text.strip_prefix("\\x")?).ok()?),
            Self::Uuid => out.extend_from_slice(&uuid(text)?),
            Self::Date => out.extend_from_slice(&days(text)?.to_be_bytes()),
            Self::Timestamp => out.extend_from_slice(&local_microseconds(text)?.to_be_bytes()),
            Self::TimestampTz => out.extend_from_slice(&microseconds(text)?.to_be_bytes()),
        }
        Some(())
    }
}

/// Appends what `write` writes, with its length in front.
#[inline(always)]
pub(super) fn field(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    let start = out.len();
    out.extend_from_slice(&NULL_LENGTH);
    let length = write(out).and_then(|()| i32::try_from(out.len() - start - 4).ok());
    match length {
        Some(length) => out[start..start + 4].copy_from_slice(&length.to_be_bytes()),
        None => out.truncate(start),
    }
    length.map(drop)
}

/// Whether a time is in the usual form, which the server cannot misread.
pub(super) fn is_plain_time(text: &str, kind: Temporal) -> bool {
    match kind {
        Temporal::Date => days(text).is_some(),
        Temporal::Timestamp => local_microseconds(text).is_some(),
        Temporal::TimestampTz => microseconds(text).is_some(),
        Temporal::Time | Temporal::Interval => false,
    }
}

/// Since 2000, as are the two below.
fn days(text: &str) -> Option<i32> {
    Some((since_epoch(day(text.as_bytes())?.into())? / DAY) as i32)
}

fn local_microseconds(text: &str) -> Option<i64> {
    match day_and_time(text.as_bytes())? {
        (local, []) => since_epoch(local),
        _ => None,
    }
}

fn microseconds(text: &str) -> Option<i64> {
    let (local, zone) = day_and_time(text.as_bytes())?;
    Some(since_epoch(local)? - i64::from(offset_minutes(zone)?) * 60_000_000)
}

/// In microseconds. The last two days of 9999 are out of jiff's range.
fn since_epoch(time: DateTime) -> Option<i64> {
    Some(Offset::UTC.to_timestamp(time).ok()?.as_microsecond() - EPOCH_SECONDS * 1_000_000)
}

/// The server refuses a number that Rust would round to zero or infinity.
fn float<F: std::str::FromStr + Copy>(text: &str, is_normal: fn(F) -> bool) -> Option<F> {
    text.parse()
        .ok()
        .filter(|&number| is_normal(number) || text.bytes().all(|byte| b"-0.".contains(&byte)))
}

/// A header, and then digits in base 10,000 that are aligned at the point.
fn numeric(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (sign, unsigned) = text
        .strip_prefix('-')
        .map_or((0, text), |unsigned| (NUMERIC_NEGATIVE, unsigned));
    let (whole, fraction) = unsigned
        .as_bytes()
        .split_at(unsigned.bytes().take_while(u8::is_ascii_digit).count());
    let fraction = if fraction.is_empty() {
        fraction
    } else {
        fraction.strip_prefix(b".")?
    };
    if whole.is_empty() || unsigned.len() > NUMERIC_MAX_DIGITS {
        return None;
    }
    let (before, after) = (
        whole.len().div_ceil(4) as u16,
        fraction.len().div_ceil(4) as u16,
    );
    out.extend_from_slice(
        [before + after, before - 1, sign, fraction.len() as u16]
            .map(u16::to_be_bytes)
            .as_flattened(),
    );
    for group in whole.rchunks(4).rev() {
        out.extend_from_slice(&(decimal(group)? as u16).to_be_bytes());
    }
    for group in fraction.chunks(4) {
        out.extend_from_slice(
            &(decimal(group)? as u16 * 10_u16.pow(4 - group.len() as u32)).to_be_bytes(),
        );
    }
    Some(())
}

fn uuid(text: &str) -> Option<[u8; 16]> {
    let (mut bytes, mut groups) = ([0; 16], text.split('-'));
    for place in [0..4, 4..6, 6..8, 8..10, 10..16] {
        hex::decode_to_slice(groups.next()?, &mut bytes[place]).ok()?;
    }
    groups.next().is_none().then_some(bytes)
}

/// Takes at most nine digits.
fn decimal(digits: &[u8]) -> Option<i32> {
    digits.iter().try_fold(0, |number, digit| {
        digit
            .is_ascii_digit()
            .then(|| number * 10 + i32::from(digit - b'0'))
    })
}

fn day(text: &[u8]) -> Option<Date> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else {
        return None;
    };
    let year = decimal(&text[..4]).filter(|&year| year > 0)?;
    Date::new(
        year as i16,
        decimal(&text[5..7])? as i8,
        decimal(&text[8..])? as i8,
    )
    .ok()
}

/// Also returns what follows the time. The server rounds past six decimals in a way of its own.
fn day_and_time(text: &[u8]) -> Option<(DateTime, &[u8])> {
    let (date, rest) = text.split_at_checked(10)?;
    let &[
        b'T' | b' ',
        h0,
        h1,
        b':',
        m0,
        m1,
        b':',
        s0,
        s1,
        ref rest @ ..,
    ] = rest
    else {
        return None;
    };
    let (fraction, rest) = match rest.strip_prefix(b".") {
        Some(rest) => {
            Some(rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count()))
                .filter(|(digits, _)| (1..=6).contains(&digits.len()))?
        }
        None => (&[][..], rest),
    };
    let [hour, minute, second] =
        [[h0, h1], [m0, m1], [s0, s1]].map(|pair| decimal(&pair).map(|number| number as i8));
    let time = Time::new(
        hour?,
        minute?,
        second?,
        decimal(fraction)? * 10_i32.pow(9 - fraction.len() as u32),
    )
    .ok()?;
    Some((day(date)?.to_datetime(time), rest))
}

fn offset_minutes(zone: &[u8]) -> Option<i32> {
    let (sign, hours, minutes) = match *zone {
        [b'Z'] => return Some(0),
        [sign @ (b'+' | b'-'), h0, h1] => (sign, [h0, h1], *b"00"),
        [sign @ (b'+' | b'-'), h0, h1, b':', m0, m1] => (sign, [h0, h1], [m0, m1]),
        _ => return None,
    };
    let hours = decimal(&hours).filter(|&hours| hours <= MAX_OFFSET_HOURS)?;
    let minutes = 60 * hours + decimal(&minutes).filter(|&minutes| minutes < 60)?;
    Some(if sign == b'-' { -minutes } else { minutes })
}
