//! The fast path of an append: from JSON straight to the tuples of a binary COPY, ahead of the
//! write.
//!
//! It takes only batches in which every value is plain, and leaves it to [`Rows`] to say why a
//! record is bad.

use std::sync::Arc;

use bytes::Bytes;
use headrace_core::{Record, Records, Screened};

use super::fields::RecordColumns;
use super::plan::{RowBuilder, TablePlan};
use super::tuple_builder::TupleBuilder;
use super::{Ignored, Routing, Rows};
use crate::evolve::NewColumns;
use crate::target::Target;

/// The size of so many tuples decides how much room is set aside for the rest.
const SAMPLED_TUPLES: usize = 16;

/// The tuples of one batch.
pub(crate) struct Tuples {
    /// Every table that the batch was checked against, even one that got no tuple.
    pub targets: Vec<Arc<Target>>,
    pub tables: Vec<TableTuples>,
    pub screened: Vec<(usize, Screened)>,
}

pub(crate) struct TableTuples {
    pub target: Arc<Target>,
    pub columns: Vec<usize>,
    pub bytes: Bytes,
    /// For each tuple, the index of its record and its end in `bytes`.
    pub ends: Vec<(usize, usize)>,
    pub ignored: Ignored,
}

impl TableTuples {
    /// The fields in the tuple of the record with this index, one for each of `columns`.
    pub fn fields_of(&self, index: usize) -> Option<Vec<Option<&[u8]>>> {
        let at = self.ends.binary_search_by_key(&index, |it| it.0).ok()?;
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before].1);
        let mut rest = &self.bytes[start + size_of::<i16>()..];
        let mut fields = Vec::new();
        for _ in &self.columns {
            let length = i32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
            fields.push(match usize::try_from(length) {
                Ok(length) => Some(rest.split_off(..length)?),
                Err(_) => None,
            });
        }
        Some(fields)
    }
}

struct TupleEncoder<'a, 't> {
    target: &'t Arc<Target>,
    /// About how many tuples there will be, and the most bytes to set aside for them.
    expected_records: usize,
    max_reserved_bytes: usize,
    plan: TablePlan<'a, 't>,
    record_columns: RecordColumns<'a, 't>,
    builder: TupleBuilder<'t>,
    ends: Vec<(usize, usize)>,
    ignored: Ignored,
}

impl Tuples {
    /// `None` unless each record is a tombstone that is skipped, or has a JSON object that is
    /// either plain or bad. Every target must take a binary COPY.
    pub fn encode(records: &Records, routing: &Routing) -> Option<Self> {
        let shares = routing.targets.len().max(1);
        let mut encoders = Vec::from_iter(routing.targets.iter().map(|target| {
            TupleEncoder::new(target, records.len() / shares, records.max_bytes() / shares)
        }));
        let mut screened = Vec::new();
        let mut indices = 0..;
        for (topic, run) in records.topic_runs() {
            let mut encoder = routing.target_of.get(topic).map(|&at| &mut encoders[at]);
            for (record, index) in run.zip(&mut indices) {
                if let Some(encoder) = encoder.as_mut().filter(|_| record.value.is_some()) {
                    if encoder.push(index, &record).is_some() {
                        continue;
                    }
                    if !encoder.record_columns.has_read_value {
                        return None;
                    }
                }
                let mut alone = Rows::encode(&[record], routing);
                if !alone.wanted.iter().all(NewColumns::is_empty) {
                    return None;
                }
                screened.push((index, alone.screened.pop()?.1));
            }
        }
        encoders.retain(|encoder| !encoder.ends.is_empty());
        Some(Self {
            targets: routing.targets.clone(),
            tables: encoders.into_iter().map(TupleEncoder::finish).collect(),
            screened,
        })
    }
}

impl<'a, 't> TupleEncoder<'a, 't> {
    fn new(target: &'t Arc<Target>, records: usize, bytes: usize) -> Self {
        Self {
            target,
            expected_records: records,
            max_reserved_bytes: bytes,
            plan: TablePlan::new(target),
            record_columns: RecordColumns::new(target),
            builder: TupleBuilder::new(target),
            ends: Vec::with_capacity(records),
            ignored: Ignored::new(),
        }
    }

    /// After `None` the record is in `record_columns`, and nothing of it in the tuples.
    #[inline]
    fn push(&mut self, index: usize, record: &Record<'a>) -> Option<()> {
        // The first tuple decides which columns are listed, for which it needs all its values.
        let is_planned = !self.ends.is_empty() && {
            self.builder.begin();
            let (general, row) = (&mut self.record_columns, &mut self.builder);
            self.plan.read(record, general, row).is_some()
        };
        if !is_planned {
            self.push_by_full_rules(record)?;
        }
        let end = self.builder.keep();
        self.ends.push((index, end));
        if self.ends.len() == SAMPLED_TUPLES {
            let expected = end / SAMPLED_TUPLES * self.expected_records;
            self.builder
                .reserve(self.max_reserved_bytes.min(expected + expected / 16));
        }
        Some(())
    }

    fn push_by_full_rules(&mut self, record: &Record<'a>) -> Option<()> {
        self.record_columns.fill(record).ok()?;
        if !self.record_columns.has_read_value {
            return None;
        }
        let values = &self.record_columns.values;
        if self.ends.is_empty() {
            self.builder.list_columns(|column| values[column].is_some());
        }
        self.builder.begin();
        let mut nulls = Vec::new();
        for (column, value) in values.iter().enumerate() {
            if let &Some(value) = value
                && self.builder.value(column, value)?
            {
                nulls.push(column);
            }
        }
        self.builder.finish()?;
        let mut wanted = NewColumns::default();
        let is_null = |column| nulls.contains(&column);
        self.record_columns
            .check_row(false, is_null, &mut wanted, &mut self.ignored)
            .ok()?;
        wanted.is_empty().then_some(())
    }

    fn finish(mut self) -> TableTuples {
        self.plan.add_ignored_to(&mut self.ignored);
        let (columns, bytes) = self.builder.into_tuples();
        TableTuples {
            target: self.target.clone(),
            columns,
            bytes: bytes.into(),
            ends: self.ends,
            ignored: self.ignored,
        }
    }
}
