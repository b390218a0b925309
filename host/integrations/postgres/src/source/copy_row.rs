//! Decodes one row of COPY's text format.

use headrace_core::Fault;

use super::pgoutput::Cell;

/// `unescaped` holds the values that had a backslash.
pub(crate) fn decode<'a>(
    line: &'a [u8],
    unescaped: &'a mut String,
) -> Result<Vec<Cell<'a>>, Fault> {
    let malformed = |_| Fault::operator("the server sent a row that is not UTF-8 text");
    let line = headrace_core::json::text(line).map_err(malformed)?;
    let line = line.strip_suffix('\n').unwrap_or(line);
    let mut cells = Vec::with_capacity(16);
    let mut escaped = Vec::new();
    let has_backslash = memchr::memchr(b'\\', line.as_bytes()).is_some();
    unescaped.clear();
    let mut start = 0;
    for end in memchr::memchr_iter(b'\t', line.as_bytes()).chain([line.len()]) {
        let field = &line[start..end];
        start = end + 1;
        if has_backslash && field == "\\N" {
            cells.push(Cell::Null);
            continue;
        }
        if has_backslash && field.contains('\\') {
            let from = unescaped.len();
            unescape(field, unescaped);
            escaped.push((cells.len(), from..unescaped.len()));
        }
        cells.push(Cell::Text(field));
    }
    for (column, range) in escaped {
        cells[column] = Cell::Text(&unescaped[range]);
    }
    Ok(cells)
}

/// COPY TO writes no octal or hexadecimal escapes.
fn unescape(mut field: &str, out: &mut String) {
    while let Some((plain, rest)) = field.split_once('\\') {
        out.push_str(plain);
        let mut letters = rest.chars();
        out.extend(letters.next().map(|letter| match letter {
            'b' => '\u{8}',
            'f' => '\u{c}',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\u{b}',
            other => other,
        }));
        field = letters.as_str();
    }
    out.push_str(field);
}
