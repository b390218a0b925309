//! Reads dates, times and decimals from their text, for formats that hold them as counts and bytes.
//!
//! Each function takes the form that [`crate::to_json`] writes, and SQL's ISO form, which has a
//! space in place of the `T`.

use num_bigint::BigInt;

pub const MICROS_IN_A_DAY: i64 = 86_400_000_000;

fn number(digits: &str) -> Option<i64> {
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    digits.bytes().try_fold(0, |number, byte| {
        byte.is_ascii_digit()
            .then(|| number * 10 + i64::from(byte - b'0'))
    })
}

/// Takes the ` BC` off the end, and tells whether there was one.
pub fn without_era(text: &str) -> (&str, bool) {
    text.strip_suffix(" BC")
        .map_or((text, false), |text| (text, true))
}

/// Years go up to 5,874,897 in SQL, which is beyond the range of the calendar libraries.
fn days_in_era(date: &str, is_before_christ: bool) -> Option<i64> {
    const DAYS_IN_400_YEARS: i64 = 146_097;
    let (year, rest) = date.split_at_checked(date.len().checked_sub("-01-01".len())?)?;
    let year = number(year).filter(|&year| year < 10_000_000)?;
    let year = if is_before_christ { 1 - year } else { year };
    let month = number(rest.strip_prefix('-')?.get(..2)?)?;
    let day = number(rest.get(3..)?.strip_prefix('-')?)?;
    let alike = jiff::civil::Date::new(year.rem_euclid(400) as i16, month as i8, day as i8).ok()?;
    let since_1970 = alike.duration_since(jiff::civil::date(1970, 1, 1));
    Some(since_1970.as_secs() / 86_400 + year.div_euclid(400) * DAYS_IN_400_YEARS)
}

/// The days since 1970 of a date such as `2024-02-29`.
pub fn days(text: &str) -> Option<i64> {
    let (date, is_before_christ) = without_era(text);
    days_in_era(date, is_before_christ)
}

/// The nanoseconds in a time such as `01:02:03.5`.
pub fn nanos_of_day(text: &str) -> Option<i64> {
    let (clock, fraction) = text.split_at_checked(8)?;
    let &[_, _, b':', _, _, b':', _, _] = clock.as_bytes() else {
        return None;
    };
    let part = |at: usize| number(clock.get(at..at + 2)?);
    let seconds = part(0)? * 3600 + part(3)? * 60 + part(6)?;
    let nanos = match fraction.strip_prefix('.') {
        Some(digits) => number(digits)? * 10_i64.pow(9_u32.checked_sub(digits.len() as u32)?),
        None if fraction.is_empty() => 0,
        None => return None,
    };
    Some(seconds * 1_000_000_000 + nanos)
}

/// The nanoseconds since 1970 of a timestamp that is in UTC, or has no zone.
pub fn nanos(text: &str) -> Option<i128> {
    let (text, is_before_christ) = without_era(text);
    let (date, time) = text.split_once([' ', 'T'])?;
    let time = time
        .strip_suffix('Z')
        .or(time.strip_suffix("+00"))
        .unwrap_or(time);
    let day = i128::from(days_in_era(date, is_before_christ)?) * i128::from(MICROS_IN_A_DAY);
    Some(day * 1000 + i128::from(nanos_of_day(time)?))
}

/// The number of digits after the point.
pub fn scale(decimal: &str) -> i32 {
    decimal
        .split_once('.')
        .map_or(0, |(_, fraction)| fraction.len() as i32)
}

/// Hands `take` the decimal times ten to the power of `scale`, in big-endian two's complement.
/// `None` unless that is a whole number.
pub fn unscaled<T>(decimal: &str, scale: i32, take: impl FnOnce(&[u8]) -> T) -> Option<T> {
    let (is_negative, digits) = decimal
        .strip_prefix('-')
        .map_or((false, decimal), |it| (true, it));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if digits.len() <= 18 && fraction.len() as i32 == scale {
        let size = number(whole)? * 10_i64.pow(scale as u32)
            + if scale > 0 { number(fraction)? } else { 0 };
        let number = if is_negative { -size } else { size };
        let sign_bits = number.leading_zeros().max(number.leading_ones());
        return Some(take(&number.to_be_bytes()[(sign_bits as usize - 1) / 8..]));
    }
    let mut digits = [whole, fraction].concat();
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) || scale.unsigned_abs() > 1 << 17 {
        return None;
    }
    let surplus = fraction.len() as i32 - scale;
    for _ in surplus..0 {
        digits.push('0');
    }
    for _ in 0..surplus {
        if digits != "0" && digits.pop() != Some('0') {
            return None;
        }
    }
    let size: BigInt = digits.parse().ok()?;
    let number = if is_negative { -size } else { size };
    Some(take(&number.to_signed_bytes_be()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::schema::Unit;
    use crate::to_json;

    fn written(write: impl FnOnce(&mut String)) -> String {
        let mut json = String::new();
        write(&mut json);
        json.trim_matches('"').into()
    }

    #[test]
    fn what_would_lose_digits_is_refused() {
        let bytes = |text, scale| unscaled(text, scale, <[u8]>::to_vec);
        assert_eq!(bytes("1.50", 1), Some(vec![15]));
        assert_eq!(bytes("1.5", 2), Some(vec![0, 150]));
        assert_eq!(bytes("1200", -2), Some(vec![12]));
        assert_eq!(bytes("0", -2), Some(vec![0]));
        assert_eq!(
            [bytes("1.55", 1), bytes("NaN", 0), bytes("1e3", 0)],
            [None, None, None]
        );
        assert_eq!([days("2023-02-29"), days("infinity")], [None, None]);
        assert_eq!(nanos("2024-01-01 00:00:00+02"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_written_reads_back(day in -2_000_000..100_000_000_i64, micros in -(1_i64 << 58)..1 << 62, number: i128, shift in 0..127, scale in 0..30) {
            prop_assert_eq!(days(&written(|out| to_json::day(day, out))), Some(day));
            let timestamp = written(|out| to_json::timestamp(micros, Unit::Micro, "Z", out));
            prop_assert_eq!(nanos(&timestamp), Some(i128::from(micros) * 1000));
            let bytes = BigInt::from(number >> shift).to_signed_bytes_be();
            let decimal = written(|out| to_json::decimal(&bytes, scale, out).unwrap());
            prop_assert_eq!(unscaled(&decimal, scale, <[u8]>::to_vec), Some(bytes));
        }
    }
}
