//! Inserts by COPY: in its binary format if every value is plain, and else as text, for the server's own parser.

use bytes::Bytes;
use tokio_postgres::error::DbError;

use super::Writer;
use crate::encode::{Cell, Reading};
use crate::error::Failure;
use crate::name::list;
use crate::settings::Mode;

/// Small enough that the server parses one chunk while the next is made.
const CHUNK_BYTES: usize = 64 << 10;
/// The signature, no flags and no extension.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: [u8; 2] = (-1_i16).to_be_bytes();
const NULL_LENGTH: i32 = -1;

impl Writer<'_> {
    /// The columns to list, if COPY can write these rows.
    pub(super) fn copyable(self, indices: &[usize]) -> Option<Vec<usize>> {
        let table = &self.target.table;
        if self.target.mode != Mode::Insert || table.has_row_security || table.has_rules {
            return None;
        }
        let mut filled = vec![0; table.columns.len()];
        for &index in indices {
            if self.rows.rows[index].deletes {
                return None;
            }
            for (count, &cell) in filled.iter_mut().zip(self.rows.cells(index)) {
                if cell.reading() == Some(Reading::Zoned) {
                    return None;
                }
                *count += usize::from(cell != Cell::Missing);
            }
        }
        let listed: Vec<_> = (0..filled.len()).filter(|&column| filled[column] > 0).collect();
        // COPY has no way to ask for a default in one row.
        listed
            .iter()
            .all(|&column| filled[column] == indices.len() || table.columns[column].default.is_none())
            .then_some(listed)
    }

    pub(super) async fn copy(self, indices: &[usize], columns: &[usize]) -> Result<(), Failure> {
        let table = &self.target.table;
        let names = list(columns.iter().map(|&column| &table.columns[column].name));
        let sql = format!("COPY {} ({names}) FROM STDIN", table.sql());
        match self.as_binary(indices, columns) {
            Some(chunks) => self.session.copy(&format!("{sql} (FORMAT binary)"), chunks.into_iter()).await,
            None => self.session.copy(&sql, self.as_text(indices, columns)).await,
        }
    }

    /// `None` if any value needs the server's parser.
    fn as_binary(self, indices: &[usize], columns: &[usize]) -> Option<Vec<Bytes>> {
        let form = |&column: &usize| Some((column, self.target.table.columns[column].r#type.binary?));
        let forms: Vec<_> = columns.iter().map(form).collect::<Option<_>>()?;
        let (mut chunks, mut chunk) = (Vec::new(), chunk_for(indices.len()));
        chunk.extend(BINARY_HEADER);
        for (at, &index) in indices.iter().enumerate() {
            if chunk.len() >= CHUNK_BYTES {
                chunks.push(std::mem::replace(&mut chunk, chunk_for(indices.len() - at)).into());
            }
            let cells = self.rows.cells(index);
            chunk.extend((forms.len() as i16).to_be_bytes());
            for &(column, form) in &forms {
                chunk.extend(NULL_LENGTH.to_be_bytes());
                if let Some(text) = self.rows.text(cells[column]) {
                    let start = chunk.len();
                    form.write(text, &mut chunk)?;
                    let length = i32::try_from(chunk.len() - start).ok()?;
                    chunk[start - 4..start].copy_from_slice(&length.to_be_bytes());
                }
            }
        }
        chunk.extend(BINARY_TRAILER);
        chunks.push(chunk.into());
        Some(chunks)
    }

    fn as_text(self, indices: &[usize], columns: &[usize]) -> impl Iterator<Item = Bytes> {
        let mut indices = indices.iter();
        std::iter::from_fn(move || {
            let mut chunk = chunk_for(indices.len());
            while chunk.len() < CHUNK_BYTES
                && let Some(&index) = indices.next()
            {
                let cells = self.rows.cells(index);
                for &column in columns {
                    escape(self.rows.text(cells[column]), &mut chunk);
                    chunk.push(b'\t');
                }
                chunk.pop();
                chunk.push(b'\n');
            }
            (!chunk.is_empty()).then(|| Bytes::from(chunk))
        })
    }

    /// The line, from 1, and the column at which a COPY failed, if the server says so in English and beyond doubt.
    pub fn place_in_copy(self, error: &DbError) -> Option<(usize, Option<usize>)> {
        let table = &self.target.table;
        let lead = format!("COPY {}, line ", table.name.as_str());
        // The context quotes the row, which may hold the same words.
        let (_, rest) = error.where_()?.split_once(&lead).filter(|(_, rest)| !rest.contains(&lead))?;
        let (line, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let named = rest.strip_prefix(", column ").unwrap_or_default();
        // Only the text format goes on to quote the value.
        let ends_the_name = |rest: &str| rest.is_empty() || rest.starts_with(": ");
        let column =
            table.columns.iter().position(|column| named.strip_prefix(column.name.as_str()).is_some_and(ends_the_name));
        Some((line.parse().ok().filter(|&line| line > 0)?, column))
    }
}

fn chunk_for(rows: usize) -> Vec<u8> {
    Vec::with_capacity(CHUNK_BYTES.min(256 * rows) + 1024)
}

fn escape(text: Option<&str>, out: &mut Vec<u8>) {
    let Some(text) = text else { return out.extend(b"\\N") };
    // With no early exit the compiler checks many bytes at a time.
    if !text.bytes().fold(false, |found, byte| found | (byte == b'\\') | (byte <= b'\r')) {
        return out.extend(text.as_bytes());
    }
    for byte in text.bytes() {
        match byte {
            b'\\' => out.extend(b"\\\\"),
            b'\t' => out.extend(b"\\t"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            _ => out.push(byte),
        }
    }
}
