//! Writes PostgreSQL's text of a value as JSON, in our own forms or in Debezium's.
//!
//! A writer returns `None` for text that it cannot read. The text is then written as a string, so
//! nothing is lost.

mod array;
pub(super) mod debezium;
mod debezium_default;
mod debezium_text;
pub(super) mod rows;

use headrace_core::schema::quote;

/// Writes a value with `write`, or each element of an array if there is a `delimiter`.
#[inline]
fn write_or_quote(
    text: &str,
    delimiter: Option<char>,
    out: &mut String,
    write: impl Fn(&str, &mut String) -> Option<()>,
) {
    let start = out.len();
    let written = match delimiter {
        Some(delimiter) => array::write(text, delimiter, out, &write),
        None => write(text, out),
    };
    if written.is_none() {
        out.truncate(start);
        quote(text, out);
    }
}

fn boolean(text: &str, out: &mut String) {
    out.push_str(if matches!(text, "t" | "1") {
        "true"
    } else {
        "false"
    });
}

/// `None` unless the text is a number in JSON too.
#[inline]
fn integer(text: &str, out: &mut String) -> Option<()> {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let is_number =
        matches!(digits, [b'0'] | [b'1'..=b'9', ..]) && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| out.push_str(text))
}

/// `None` for NaN and the infinities.
fn float(text: &str, out: &mut String) -> Option<()> {
    let is_number = text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && headrace_core::json::validate(text).is_ok();
    is_number.then(|| out.push_str(text))
}

fn bytes(text: &str, out: &mut String) -> Option<()> {
    headrace_core::to_json::bytes(&hex::decode(text.strip_prefix("\\x")?).ok()?, out);
    Some(())
}

/// The decimal of an amount of money, whichever symbols and separators its locale has.
fn money(text: &str, scale: u32) -> String {
    let digits = String::from_iter(text.chars().filter(char::is_ascii_digit));
    let digits = format!("{digits:0>width$}", width = scale as usize + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
    let sign = if text.contains(['-', '(']) { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    [sign, whole, point, fraction].concat()
}
