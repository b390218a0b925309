//! The fast path from a record to a row: one pass over the JSON, which checks it and encodes each
//! field for its column.
//!
//! It gives up on any record that is bad or unusual. [`RecordColumns`] has the full rules, and the
//! reason why a record is bad.

use std::sync::Arc;

use headrace_core::json::{self, Cursor};
use headrace_core::{Format, Record, Schema};

use super::Ignored;
use super::envelope::Envelope;
use super::fields::{FieldUse, RecordColumns, count};
use crate::catalog::Kind;
use crate::settings::UnknownFields;
use crate::target::Target;
use crate::value::Value;

/// The plan is no longer tried once it has given up on this many records, and on most of all.
pub(super) const MANY_MISSES: usize = 16;

/// Takes the values of one row, in any order and each column at most once. After a `None` the row is
/// abandoned.
pub(super) trait RowBuilder {
    /// The number fits a column of so many bits.
    fn integer(&mut self, column: usize, bits: u32, number: i64) -> Option<()>;

    /// The text fits the column, and holds no NUL.
    fn text(&mut self, column: usize, text: &str) -> Option<()>;

    /// Takes any value, and tells whether it became NULL.
    fn value(&mut self, column: usize, value: Value) -> Option<bool>;

    /// The other columns have no value.
    fn finish(&mut self) -> Option<()>;
}

/// What is done with the field of one name.
struct Step<'a> {
    action: Action,
    schema: Option<&'a Arc<Schema>>,
}

#[derive(Clone, Copy)]
enum Action {
    Integer {
        column: usize,
        bits: u32,
    },
    Text {
        column: usize,
        max_bytes: usize,
    },
    Other {
        column: usize,
    },
    /// The record's key may have a value that takes its place.
    Hold {
        column: usize,
    },
    Skip,
    /// Skips it, and counts it under this index of `unknown`.
    Count(usize),
    GiveUp,
}

pub(super) struct TablePlan<'a, 't> {
    target: &'t Target,
    fields: json::Plan<Step<'a>>,
    /// That of the last record, from which the steps have theirs.
    schema: Option<&'a Arc<Schema>>,
    /// The columns that `columns` or the record's key may fill. They are encoded last.
    late_columns: Vec<usize>,
    required_columns: Vec<usize>,
    /// How many records it has tried, and how many of them it gave up on.
    tries: usize,
    misses: usize,
    /// For each column, the last try that had a value for it, and the last in which that was NULL.
    filled_in: Vec<usize>,
    null_in: Vec<usize>,
    /// The fields that no column takes, and in how many finished rows they were.
    unknown: Vec<(String, u64)>,
    /// Those of the record at hand.
    unknown_now: Vec<usize>,
}

impl<'a, 't> TablePlan<'a, 't> {
    pub fn new(target: &'t Target) -> Self {
        let columns = 0..target.table.columns.len();
        let is_late = |column: &usize| {
            target.mapped.iter().any(|(mapped, _)| mapped == column)
                || target.settings.takes_record_key() && target.key.contains(column)
        };
        Self {
            target,
            fields: json::Plan::default(),
            schema: None,
            late_columns: columns.clone().filter(is_late).collect(),
            required_columns: columns
                .clone()
                .filter(|&column| target.needs_value(column))
                .collect(),
            tries: 0,
            misses: 0,
            filled_in: vec![0; columns.len()],
            null_in: vec![0; columns.len()],
            unknown: Vec::new(),
            unknown_now: Vec::new(),
        }
    }

    /// `Some` means that the value is a valid JSON object, and that `row` has got just what
    /// `full_rules` would have found.
    #[inline]
    pub fn read(
        &mut self,
        record: &Record<'a>,
        full_rules: &mut RecordColumns<'a, 't>,
        row: &mut impl RowBuilder,
    ) -> Option<()> {
        let value = record.value.filter(|value| value.format == Format::Json)?;
        let mostly_misses = self.misses >= MANY_MISSES && 2 * self.misses > self.tries;
        if mostly_misses || !self.target.computed.is_empty() {
            return None;
        }
        if value.schema.map(Arc::as_ptr) != self.schema.map(Arc::as_ptr) {
            self.schema = value.schema;
            for (at, (name, step)) in self.fields.steps().enumerate() {
                step.schema = value.schema.and_then(|schema| schema.field_near(name, at));
            }
        }
        self.tries += 1;
        let outcome = self.build_row(json::text(value.bytes).ok()?, record, full_rules, row);
        self.misses += usize::from(outcome.is_none());
        outcome
    }

    #[inline]
    fn build_row(
        &mut self,
        json: &'a str,
        record: &Record<'a>,
        full_rules: &mut RecordColumns<'a, 't>,
        row: &mut impl RowBuilder,
    ) -> Option<()> {
        let Self {
            target,
            fields,
            schema,
            late_columns,
            filled_in,
            null_in,
            unknown,
            unknown_now,
            ..
        } = self;
        let now = self.tries;
        unknown_now.clear();
        for &column in &*late_columns {
            full_rules.values[column] = None;
        }
        let mut held = Vec::new();
        let mut fills_a_column = false;
        let choose = |name: &str| Step {
            action: action(target, name, full_rules.find(name), late_columns, unknown),
            schema: schema.and_then(|schema| schema.field(name)),
        };
        fields.read(json, choose, |step, cursor: &mut Cursor<'a>| {
            let mut claim = |column: usize| {
                fills_a_column = true;
                // Two fields for one column are left to the full rules.
                (std::mem::replace(&mut filled_in[column], now) != now).then_some(())
            };
            let column = match step.action {
                Action::Integer { column, bits } => {
                    claim(column)?;
                    if let Some(number) = cursor.integer() {
                        let fits = matches!(number >> (bits - 1), 0 | -1);
                        return if fits {
                            row.integer(column, bits, number)
                        } else {
                            None
                        };
                    }
                    column
                }
                Action::Text { column, max_bytes } => {
                    claim(column)?;
                    if let Some(text) = cursor.plain_string(max_bytes) {
                        return row.text(column, text);
                    }
                    column
                }
                Action::Other { column } => {
                    claim(column)?;
                    column
                }
                Action::Hold { column } => {
                    claim(column)?;
                    held.push((column, Value::Field(cursor.value()?, step.schema)));
                    return Some(());
                }
                Action::Skip => return cursor.value().map(drop),
                Action::Count(index) => {
                    unknown_now.push(index);
                    return cursor.value().map(drop);
                }
                Action::GiveUp => return None,
            };
            if row.value(column, Value::Field(cursor.value()?, step.schema))? {
                null_in[column] = now;
            }
            Some(())
        })?;

        if !late_columns.is_empty() {
            for (column, value) in held {
                full_rules.values[column] = Some(value);
            }
            full_rules.take_mapped(record);
            if target.settings.takes_record_key() {
                full_rules.take_key(record).ok()?;
            }
            for &column in &*late_columns {
                filled_in[column] = 0;
                if let Some(value) = full_rules.values[column] {
                    filled_in[column] = now;
                    fills_a_column = true;
                    if row.value(column, value)? {
                        null_in[column] = now;
                    }
                }
            }
        }
        let has_value = |&column: &usize| filled_in[column] == now && null_in[column] != now;
        if !fills_a_column || !self.required_columns.iter().all(has_value) {
            return None;
        }
        row.finish()?;
        for &index in &*unknown_now {
            unknown[index].1 += 1;
        }
        Some(())
    }

    /// Adds the fields that were left out of its rows.
    pub fn add_ignored_to(&self, ignored: &mut Ignored) {
        for (name, rows) in self.unknown.iter().filter(|(_, rows)| *rows > 0) {
            count(ignored, name, *rows);
        }
    }
}

fn action(
    target: &Target,
    name: &str,
    field_use: FieldUse,
    late_columns: &[usize],
    unknown: &mut Vec<(String, u64)>,
) -> Action {
    match field_use {
        FieldUse::Exact(column) | FieldUse::Loose(column) => {
            match target.table.columns[column].r#type.kind {
                _ if late_columns.contains(&column) => Action::Hold { column },
                Kind::Integer { bits } => Action::Integer { column, bits },
                // The limit counts characters, which are no more than the bytes.
                Kind::Text { limit, .. } => Action::Text {
                    column,
                    max_bytes: limit.unwrap_or(usize::MAX),
                },
                _ => Action::Other { column },
            }
        }
        FieldUse::Taken => Action::Skip,
        FieldUse::Unknown if target.settings.unknown_fields == UnknownFields::Ignore => {
            if target.keeps_whole_value() {
                Action::Skip
            } else if Envelope::may_hold_row(name) {
                Action::GiveUp
            } else {
                unknown.push((name.into(), 0));
                Action::Count(unknown.len() - 1)
            }
        }
        FieldUse::Unknown | FieldUse::Flattened => Action::GiveUp,
    }
}
