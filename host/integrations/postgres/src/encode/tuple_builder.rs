//! Writes the tuples of a binary COPY, from values that come in any order.

use std::ops::Range;

use headrace_core::Type;

use super::TextForm;
use super::binary::{NULL_LENGTH, field};
use super::plan::RowBuilder;
use crate::catalog::{Binary, Column, Kind};
use crate::target::Target;
use crate::value::Value;

/// A column that the COPY lists.
struct ListedColumn {
    column: usize,
    binary: Binary,
    /// The field for a record that has no value. COPY has no way to ask for a default in one row, so
    /// there is none if the default is not a constant.
    otherwise: Option<Vec<u8>>,
}

impl ListedColumn {
    fn new(at: usize, column: &Column, is_filled: bool) -> Option<Self> {
        let binary = column.r#type.binary.filter(|_| !column.is_generated)?;
        let mut constant = Vec::new();
        let otherwise = match (&column.default, column.constant_default()) {
            (None, _) => Some(NULL_LENGTH.into()),
            (_, Some(text)) if field(&mut constant, |out| binary.write(text, out)).is_some() => {
                Some(constant)
            }
            _ if is_filled => None,
            _ => return None,
        };
        Some(Self {
            column: at,
            binary,
            otherwise,
        })
    }
}

pub(super) struct TupleBuilder<'t> {
    target: &'t Target,
    listed: Vec<ListedColumn>,
    /// For each column of the table, its index in `listed`.
    places: Vec<Option<usize>>,
    bytes: Vec<u8>,
    /// Where the last tuple that is to be kept ends.
    kept: usize,
    /// How many of the open tuple's fields came in the order of `listed`. They are in place.
    in_order: usize,
    /// For each field after those, its index in `listed` and its start in `bytes`.
    out_of_order: Vec<(usize, usize)>,
    /// These three only save allocations.
    moved: Vec<u8>,
    moved_fields: Vec<Range<usize>>,
    text: String,
}

impl<'t> TupleBuilder<'t> {
    pub fn new(target: &'t Target) -> Self {
        Self {
            target,
            listed: Vec::new(),
            places: Vec::new(),
            bytes: Vec::new(),
            kept: 0,
            in_order: 0,
            out_of_order: Vec::new(),
            moved: Vec::new(),
            moved_fields: Vec::new(),
            text: String::new(),
        }
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes);
    }

    /// Chooses the columns of all the tuples, by those that the first one fills.
    pub fn list_columns(&mut self, is_filled: impl Fn(usize) -> bool) {
        self.listed.clear();
        self.places.clear();
        for (at, column) in self.target.table.columns.iter().enumerate() {
            let listed = ListedColumn::new(at, column, is_filled(at));
            self.places.push(listed.as_ref().map(|_| self.listed.len()));
            self.listed.extend(listed);
        }
    }

    /// Opens a tuple. The one before is dropped, unless it was kept.
    #[inline]
    pub fn begin(&mut self) {
        self.bytes.truncate(self.kept);
        self.bytes
            .extend_from_slice(&(self.listed.len() as i16).to_be_bytes());
        self.in_order = 0;
        self.out_of_order.clear();
    }

    /// Keeps the finished tuple, and returns its end.
    #[inline]
    pub fn keep(&mut self) -> usize {
        self.kept = self.bytes.len();
        self.kept
    }

    /// The listed columns, and the tuples that were kept.
    pub fn into_tuples(mut self) -> (Vec<usize>, Vec<u8>) {
        self.bytes.truncate(self.kept);
        (self.listed.iter().map(|it| it.column).collect(), self.bytes)
    }

    /// Notes that this column's field comes next, and returns its index in `listed`.
    #[inline(always)]
    fn open_field(&mut self, column: usize) -> Option<usize> {
        let place = self.places[column]?;
        if place == self.in_order && self.out_of_order.is_empty() {
            self.in_order += 1;
        } else {
            self.out_of_order.push((place, self.bytes.len()));
        }
        Some(place)
    }

    #[inline(never)]
    fn value_by_way_of_text(
        &mut self,
        column: usize,
        binary: Binary,
        value: Value,
    ) -> Option<bool> {
        let target = self.target;
        let (kind, unit) = (
            &target.table.columns[column].r#type.kind,
            target.epoch_units[column],
        );
        self.text.clear();
        let form = target
            .text_encoder
            .encode(value, kind, unit, &mut self.text)
            .ok()?;
        match form {
            None => self.bytes.extend_from_slice(&NULL_LENGTH),
            Some(TextForm::Zoned) => return None,
            Some(_) => field(&mut self.bytes, |out| binary.write(&self.text, out))?,
        }
        Some(form.is_none())
    }

    /// Puts the fields that came out of order in their places, and fills the gaps.
    fn rearrange(&mut self) -> Option<()> {
        let first = self.out_of_order.first();
        let start = first.map_or(self.bytes.len(), |&(_, start)| start);
        self.moved.clear();
        self.moved.extend_from_slice(&self.bytes[start..]);
        self.bytes.truncate(start);
        self.moved_fields.clear();
        self.moved_fields.resize(self.listed.len(), 0..0);
        let mut end = self.moved.len();
        for &(place, from) in self.out_of_order.iter().rev() {
            self.moved_fields[place] = from - start..end;
            end = from - start;
        }
        let fields = self.listed.iter().zip(&self.moved_fields);
        for (listed, moved) in fields.skip(self.in_order) {
            self.bytes.extend_from_slice(if moved.is_empty() {
                listed.otherwise.as_ref()?
            } else {
                &self.moved[moved.clone()]
            });
        }
        Some(())
    }
}

impl RowBuilder for TupleBuilder<'_> {
    #[inline(always)]
    fn integer(&mut self, column: usize, bits: u32, number: i64) -> Option<()> {
        self.open_field(column)?;
        let mut field = [0; 12];
        field[..4].copy_from_slice(&(bits / 8).to_be_bytes());
        field[4..].copy_from_slice(&(number << (64 - bits)).to_be_bytes());
        // A copy of a fixed size is quicker, so what is too much is cut off afterwards.
        let end = self.bytes.len() + 4 + bits as usize / 8;
        self.bytes.extend_from_slice(&field);
        self.bytes.truncate(end);
        Some(())
    }

    #[inline(always)]
    fn text(&mut self, column: usize, text: &str) -> Option<()> {
        self.open_field(column)?;
        let length = i32::try_from(text.len()).ok()?;
        self.bytes.extend_from_slice(&length.to_be_bytes());
        self.bytes.extend_from_slice(text.as_bytes());
        Some(())
    }

    #[inline(always)]
    fn value(&mut self, column: usize, value: Value) -> Option<bool> {
        let place = self.open_field(column)?;
        let binary = self.listed[place].binary;
        if let Some(text) = unchanged_text(value, binary, self.target, column)
            && field(&mut self.bytes, |out| binary.write(text, out)).is_some()
        {
            return Some(false);
        }
        self.value_by_way_of_text(column, binary, value)
    }

    #[inline(always)]
    fn finish(&mut self) -> Option<()> {
        if self.in_order == self.listed.len() {
            return Some(());
        }
        self.rearrange()
    }
}

/// The text of a value that the [`TextEncoder`](super::TextEncoder) would leave as it is, provided that
/// [`Binary::write`] takes it.
#[inline(always)]
fn unchanged_text<'a>(
    value: Value<'a>,
    binary: Binary,
    target: &Target,
    column: usize,
) -> Option<&'a str> {
    let Value::Field(json, schema) = value else {
        return None;
    };
    // Their text may look like a number, and is none.
    if schema.is_some_and(|schema| matches!(schema.kind, Type::Bits(_) | Type::Bytes)) {
        return None;
    }
    let inside = json.strip_prefix('"').map(|rest| &rest[..rest.len() - 1]);
    match binary {
        Binary::Text => match target.table.columns[column].r#type.kind {
            Kind::Text { limit, .. } => inside.filter(|text| {
                limit.is_none_or(|limit| text.len() <= limit) && !text.contains('\\')
            }),
            _ => None,
        },
        Binary::Jsonb | Binary::Bytea => None,
        // None of the others takes a backslash, or the word null.
        _ => Some(inside.unwrap_or(json)),
    }
}
