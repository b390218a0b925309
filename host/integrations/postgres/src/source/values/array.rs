//! Writes the text of an array as a JSON array.

/// PostgreSQL's own limit.
const MAX_DIMENSIONS: usize = 6;

/// `None` for an array that does not count from 1, since JSON has no place for its bounds.
pub(super) fn write(
    mut text: &str,
    delimiter: char,
    out: &mut String,
    element: &dyn Fn(&str, &mut String) -> Option<()>,
) -> Option<()> {
    write_dimension(&mut text, delimiter, MAX_DIMENSIONS, out, element)?;
    text.is_empty().then_some(())
}

fn write_dimension(
    text: &mut &str,
    delimiter: char,
    dimensions_left: usize,
    out: &mut String,
    element: &dyn Fn(&str, &mut String) -> Option<()>,
) -> Option<()> {
    let dimensions_left = dimensions_left.checked_sub(1)?;
    *text = text.strip_prefix('{')?;
    out.push('[');
    let mut is_first = true;
    while !text.starts_with('}') {
        if !std::mem::take(&mut is_first) {
            *text = text.strip_prefix(delimiter)?;
            out.push(',');
        }
        if text.starts_with('{') {
            write_dimension(text, delimiter, dimensions_left, out, element)?;
        } else if text.starts_with('"') {
            super::write_or_quote(&take_quoted(text)?, None, out, element);
        } else {
            let (plain, rest) = text.split_at(text.find([delimiter, '}'])?);
            *text = rest;
            match plain {
                "NULL" => out.push_str("null"),
                _ => super::write_or_quote(plain, None, out, element),
            }
        }
    }
    *text = &text[1..];
    out.push(']');
    Some(())
}

/// Takes a string in double quotes off the front, as arrays and `hstore` have them.
pub(super) fn take_quoted(text: &mut &str) -> Option<String> {
    let mut letters = text.strip_prefix('"')?.chars();
    let mut unquoted = String::new();
    loop {
        match letters.next()? {
            '"' => break,
            '\\' => unquoted.push(letters.next()?),
            letter => unquoted.push(letter),
        }
    }
    *text = letters.as_str();
    Some(unquoted)
}
