//! Finds where JSON values end, and accepts exactly what serde_json does when it skips one.
//!
//! Each function starts at the index of what it names, and returns the index that follows it.

use super::MAX_DEPTH;

const ONES: u64 = u64::MAX / 255;
const HIGH_BITS: u64 = ONES << 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flaw {
    Malformed,
    TooDeep,
}

pub(super) type Scanned<T = usize> = Result<T, Flaw>;

/// The name of a field, with its quotes.
#[derive(Clone, Copy)]
pub(super) struct Name {
    pub start: usize,
    pub end: usize,
    pub has_escapes: bool,
}

/// `depth` counts the arrays and objects around it.
#[inline(always)]
pub(super) fn value(json: &[u8], at: usize, depth: usize) -> Scanned {
    match byte(json, at) {
        b'"' => string(json, at).map(|(end, _)| end),
        ..=b'9' => number(json, at),
        _ => other(json, at, depth),
    }
}

fn other(json: &[u8], at: usize, depth: usize) -> Scanned {
    match byte(json, at) {
        b't' | b'n' if matches!(json[at..].first_chunk(), Some(b"true" | b"null")) => Ok(at + 4),
        b'f' if json[at..].starts_with(b"false") => Ok(at + 5),
        b'{' => sequence(json, at, depth, b"{}", |at| {
            value(json, name(json, at)?.1, depth + 1)
        }),
        _ => sequence(json, at, depth, b"[]", |at| value(json, at, depth + 1)),
    }
}

#[inline(always)]
pub(super) fn sequence(
    json: &[u8],
    mut at: usize,
    depth: usize,
    brackets: &[u8; 2],
    mut item: impl FnMut(usize) -> Scanned,
) -> Scanned {
    let mut is_first = true;
    loop {
        match next_item(json, at, brackets, std::mem::take(&mut is_first))? {
            _ if depth >= MAX_DEPTH => return Err(Flaw::TooDeep),
            (start, true) => at = item(start)?,
            (end, false) => return Ok(end),
        }
    }
}

/// Moves to the next item of an array or object, and tells whether there is one; if not, past the
/// closing bracket.
#[inline(always)]
pub(super) fn next_item(
    json: &[u8],
    at: usize,
    &[open, close]: &[u8; 2],
    is_first: bool,
) -> Scanned<(usize, bool)> {
    let at = space(json, at);
    match byte(json, at) {
        b',' if !is_first => Ok((space(json, at + 1), true)),
        found if is_first && found == open => {
            let next = space(json, at + 1);
            Ok(if byte(json, next) == close {
                (next + 1, false)
            } else {
                (next, true)
            })
        }
        found if !is_first && found == close => Ok((at + 1, false)),
        _ => Err(Flaw::Malformed),
    }
}

/// Moves on to the field's value.
#[inline(always)]
pub(super) fn name(json: &[u8], start: usize) -> Scanned<(Name, usize)> {
    let (end, has_escapes) = if byte(json, start) == b'"' {
        string(json, start)?
    } else {
        return Err(Flaw::Malformed);
    };
    let colon = space(json, end);
    if byte(json, colon) == b':' {
        Ok((
            Name {
                start,
                end,
                has_escapes,
            },
            space(json, colon + 1),
        ))
    } else {
        Err(Flaw::Malformed)
    }
}

/// Also tells whether the string has escapes.
#[inline(always)]
fn string(json: &[u8], mut at: usize) -> Scanned<(usize, bool)> {
    let mut has_escapes = false;
    at += 1;
    loop {
        at = plain_text(json, at);
        at += match json[at..] {
            [b'"', ..] => return Ok((at + 1, has_escapes)),
            [
                b'\\',
                b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                ..,
            ] => 2,
            [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return Err(Flaw::Malformed),
        };
        has_escapes = true;
    }
}

/// `None` unless it is a string with no escapes.
#[inline(always)]
pub(super) fn plain_string(json: &[u8], at: usize) -> Option<usize> {
    if byte(json, at) != b'"' {
        return None;
    }
    let end = plain_text(json, at + 1);
    (byte(json, end) == b'"').then_some(end + 1)
}

/// Moves up to the next quote, backslash or control character.
#[inline(always)]
fn plain_text(json: &[u8], at: usize) -> usize {
    let below =
        |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & HIGH_BITS;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    until(json, at, |word| {
        below(word, b' ') | equal(word, b'"') | equal(word, b'\\')
    })
}

/// Also returns the number. `None` unless it has up to 18 digits, no fraction and no exponent.
#[inline(always)]
pub(super) fn integer(json: &[u8], at: usize) -> Option<(i64, usize)> {
    let is_negative = byte(json, at) == b'-';
    let start = at + usize::from(is_negative);
    let (mut end, mut number) = (start, 0_i64);
    while let digit @ b'0'..=b'9' = byte(json, end) {
        number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
        end += 1;
    }
    let most_digits = if byte(json, start) == b'0' { 1 } else { 18 };
    if !(1..=most_digits).contains(&(end - start)) || matches!(byte(json, end), b'.' | b'e' | b'E')
    {
        return None;
    }
    Some((if is_negative { -number } else { number }, end))
}

#[inline(always)]
fn number(json: &[u8], mut at: usize) -> Scanned {
    at += usize::from(byte(json, at) == b'-');
    at = if byte(json, at) == b'0' {
        at + 1
    } else {
        digits(json, at)?
    };
    if byte(json, at) == b'.' {
        at = digits(json, at + 1)?;
    }
    if matches!(byte(json, at), b'e' | b'E') {
        at = digits(
            json,
            at + 1 + usize::from(matches!(byte(json, at + 1), b'+' | b'-')),
        )?;
    }
    Ok(at)
}

#[inline(always)]
fn digits(json: &[u8], at: usize) -> Scanned {
    let mut end = at;
    while byte(json, end).is_ascii_digit() {
        end += 1;
    }
    if end > at {
        Ok(end)
    } else {
        Err(Flaw::Malformed)
    }
}

/// Moves eight bytes at a time, up to the first of which `marks` sets a bit. It must mark a NUL.
#[inline(always)]
fn until(json: &[u8], mut at: usize, marks: impl Fn(u64) -> u64) -> usize {
    loop {
        match marks(word(json, at)) {
            0 => at += 8,
            found => return at + found.trailing_zeros() as usize / 8,
        }
    }
}

#[inline(always)]
pub(super) fn space(json: &[u8], mut at: usize) -> usize {
    while matches!(byte(json, at), b' ' | b'\t' | b'\n' | b'\r') {
        at += 1;
    }
    at
}

/// Past the end there are NULs, which no JSON holds.
#[inline(always)]
fn byte(json: &[u8], at: usize) -> u8 {
    json.get(at).copied().unwrap_or(0)
}

/// The eight bytes from `at`, the first of them lowest.
#[inline(always)]
pub(super) fn word(json: &[u8], at: usize) -> u64 {
    match (
        json.get(at..).and_then(<[u8]>::first_chunk),
        json.last_chunk(),
    ) {
        (Some(&bytes), _) => u64::from_le_bytes(bytes),
        (None, Some(&last)) => {
            u64::from_le_bytes(last).unbounded_shr(8 * (at + 8 - json.len()) as u32)
        }
        (None, None) => json
            .iter()
            .skip(at)
            .rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}
