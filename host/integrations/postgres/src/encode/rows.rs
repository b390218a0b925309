//! Turns records into rows of text, once, so that a write can be repeated around bad ones at little
//! cost.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_core::{Cause, Encoded, Format, Record, Screened, to_json};

use super::fields::{RecordColumns, count};
use super::plan::{RowBuilder, TablePlan};
use super::{Cell, Ignored, Routing, TextForm};
use crate::catalog::Kind;
use crate::evolve::NewColumns;
use crate::target::Target;
use crate::value::Value;

#[derive(Clone, Copy, Default)]
pub(crate) struct Row {
    pub target: usize,
    pub deletes: bool,
    /// It deletes by a part of the key, or for a truncation by none of it.
    pub deletes_many: bool,
    first_cell: usize,
}

/// One row for each record. That of a screened record is not to be used.
#[derive(Default)]
pub(crate) struct Rows {
    pub targets: Vec<Arc<Target>>,
    pub rows: Vec<Row>,
    pub screened: Vec<(usize, Screened)>,
    /// For each target, the columns that `add_column` wants. While there are any, the rows lack
    /// their values.
    pub wanted: Vec<NewColumns>,
    /// For each target.
    pub ignored: Vec<Ignored>,
    /// For each row, those of its columns and then those of its target's `inputs`.
    cells: Vec<Cell>,
    text: String,
    /// Where the results of computed columns begin in `text`.
    encoded_bytes: usize,
    /// Whether a record's value was not read to its end as a JSON object, and so may be invalid.
    has_unread_value: bool,
}

impl Rows {
    /// The memory that a row takes, however few of the columns its record fills.
    pub fn bytes_per_row(columns: usize) -> usize {
        columns * size_of::<Cell>()
    }

    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&*self.cells) + size_of_val(&*self.rows)
    }

    /// The rows of one batch, for [`Self::join`]. `None` unless every value is a valid JSON object,
    /// and the tables need no new columns.
    pub fn encode_ahead(records: &[Record], routing: &Routing) -> Option<Self> {
        let mut values = records.iter().filter_map(|record| record.value);
        if !values.all(|it| it.format == Format::Json && it.bytes.starts_with(b"{")) {
            return None;
        }
        let mut rows = Self::encode(records, routing);
        rows.text.shrink_to_fit();
        let is_complete = !rows.has_unread_value && rows.wanted.iter().all(NewColumns::is_empty);
        is_complete.then_some(rows)
    }

    /// The rows of several batches as one. `None` unless each has rows, for these very targets.
    pub fn join(encoded: &[(usize, &Encoded)], routing: &Routing) -> Option<Self> {
        let parts = encoded.iter().map(|(_, part)| part.data.downcast_ref());
        let parts: Vec<&Self> = parts.collect::<Option<_>>()?;
        if parts.is_empty() {
            return None;
        }
        let mut all = Self::for_targets(&routing.targets);
        all.rows.reserve(parts.iter().map(|it| it.rows.len()).sum());
        all.cells
            .reserve(parts.iter().map(|it| it.cells.len()).sum());
        all.text.reserve(parts.iter().map(|it| it.text.len()).sum());
        for part in parts {
            let targets = part.targets.iter().map(|target| routing.position(target));
            all.append(part, &targets.collect::<Option<Vec<_>>>()?);
        }
        all.encoded_bytes = all.text.len();
        Some(all)
    }

    /// `targets` has our index for each of the part's targets.
    fn append(&mut self, part: &Self, targets: &[usize]) {
        let (rows_before, cells_before) = (self.rows.len(), self.cells.len());
        let text_before = end_of(&self.text);
        self.text.push_str(&part.text);
        self.cells.extend(part.cells.iter().map(|&cell| match cell {
            Cell::Text { start, end, form } => Cell::Text {
                start: text_before + start,
                end: text_before + end,
                form,
            },
            other => other,
        }));
        self.rows.extend(part.rows.iter().map(|&row| Row {
            // A screened row may have no target.
            target: targets.get(row.target).copied().unwrap_or(0),
            first_cell: cells_before + row.first_cell,
            ..row
        }));
        for (index, screened) in &part.screened {
            self.screened.push((rows_before + index, screened.clone()));
        }
        for (&target, ignored) in targets.iter().zip(&part.ignored) {
            for (name, &times) in ignored {
                count(&mut self.ignored[target], name, times);
            }
        }
    }

    fn for_targets(targets: &[Arc<Target>]) -> Self {
        Self {
            wanted: targets.iter().map(|_| NewColumns::default()).collect(),
            ignored: vec![BTreeMap::new(); targets.len()],
            targets: targets.into(),
            ..Self::default()
        }
    }

    pub fn encode(records: &[Record], routing: &Routing) -> Self {
        let Routing {
            targets,
            target_of,
            unnameable,
        } = routing;
        let mut all = Self {
            rows: Vec::with_capacity(records.len()),
            cells: Vec::with_capacity(
                records.len()
                    * targets
                        .first()
                        .map_or(0, |target| target.table.columns.len()),
            ),
            text: String::with_capacity(records.iter().map(Record::size).sum()),
            ..Self::for_targets(targets)
        };
        let mut record_columns: Vec<_> = targets
            .iter()
            .map(|target| RecordColumns::new(target))
            .collect();
        let mut plans = Vec::from_iter(targets.iter().map(|target| TablePlan::new(target)));
        for run in records.chunk_by(Record::has_topic_of) {
            let target = target_of.get(run[0].topic).copied();
            for record in run {
                let mut row = Row {
                    target: target.unwrap_or(0),
                    deletes: record.value.is_none(),
                    deletes_many: false,
                    first_cell: all.cells.len(),
                };
                let screened = match target {
                    Some(at) if targets[at].settings.truncates_for(record) => {
                        row.deletes_many = true;
                        let cells = targets[at].table.columns.len() + targets[at].inputs.len();
                        all.cells.resize(row.first_cell + cells, Cell::Missing);
                        None
                    }
                    Some(at) if row.deletes && !targets[at].settings.deletes() => {
                        Some(Screened::Skipped)
                    }
                    None if row.deletes => Some(Screened::Skipped),
                    None => Some(Screened::Bad(match unnameable.get(record.topic) {
                        Some(why) => {
                            Cause::new("a transform gave it a topic that cannot name a table")
                                .quoting(why)
                        }
                        None => Cause::new(
                            "no table can be created from it: it lacks fields, its key or its version",
                        ),
                    })),
                    Some(at) => {
                        let full_rules = &mut record_columns[at];
                        if all.push_by_plan(&targets[at], record, &mut plans[at], full_rules) {
                            None
                        } else {
                            let pushed = all.push(&mut row, record, full_rules);
                            all.has_unread_value |= !row.deletes && !full_rules.has_read_value;
                            pushed.err().map(Screened::Bad)
                        }
                    }
                };
                all.screened
                    .extend(screened.map(|screened| (all.rows.len(), screened)));
                all.rows.push(row);
            }
        }
        for (plan, ignored) in plans.iter().zip(&mut all.ignored) {
            plan.add_ignored_to(ignored);
        }
        all.encoded_bytes = all.text.len();
        all
    }

    /// Adds the cells of a row, or nothing if the plan gives up.
    #[inline]
    fn push_by_plan<'a, 't>(
        &mut self,
        target: &'t Target,
        record: &Record<'a>,
        plan: &mut TablePlan<'a, 't>,
        full_rules: &mut RecordColumns<'a, 't>,
    ) -> bool {
        let (first_cell, text_before) = (self.cells.len(), self.text.len());
        self.cells
            .resize(first_cell + target.table.columns.len(), Cell::Missing);
        let mut row = CellBuilder {
            target,
            cells: &mut self.cells[first_cell..],
            text: &mut self.text,
        };
        let is_built = plan.read(record, full_rules, &mut row).is_some();
        if !is_built {
            self.cells.truncate(first_cell);
            self.text.truncate(text_before);
        }
        is_built
    }

    fn push<'a>(
        &mut self,
        row: &mut Row,
        record: &Record<'a>,
        record_columns: &mut RecordColumns<'a, '_>,
    ) -> Result<(), Cause> {
        let target = &*self.targets[row.target];
        record_columns.fill(record)?;
        let mut push = |value: Option<Value>, kind: &Kind, unit| {
            let start = end_of(&self.text);
            let encoded =
                value.map(|it| target.text_encoder.encode(it, kind, unit, &mut self.text));
            self.cells.push(match encoded.transpose()? {
                None => Cell::Missing,
                Some(None) => Cell::Null,
                Some(Some(form)) => Cell::Text {
                    start,
                    end: end_of(&self.text),
                    form,
                },
            });
            Ok::<_, String>(())
        };
        let columns = &target.table.columns;
        for (at, (column, &value)) in columns.iter().zip(&record_columns.values).enumerate() {
            push(value, &column.r#type.kind, target.epoch_units[at]).map_err(|why| {
                Cause::new(format!(
                    "the value for column {} ({}) {why}",
                    column.name, column.r#type.sql
                ))
            })?;
        }
        for computed in &target.computed {
            for &value in &record_columns.inputs[computed.inputs.clone()] {
                push(value, &Kind::TEXT, None).map_err(|why| {
                    let name = &columns[computed.column].name;
                    Cause::new(format!("a field for the SQL of column {name} {why}"))
                })?;
            }
        }
        let cells = &self.cells[row.first_cell..];
        row.deletes_many = row.deletes && target.key.iter().any(|&at| cells[at] == Cell::Missing);
        let is_null =
            |column: usize| cells[column] == Cell::Null && target.computation(column).is_none();
        record_columns.check_row(
            row.deletes,
            is_null,
            &mut self.wanted[row.target],
            &mut self.ignored[row.target],
        )
    }

    /// One cell for each of the `inputs` of the row's target.
    pub fn inputs(&self, index: usize) -> &[Cell] {
        let row = self.rows[index];
        let target = &self.targets[row.target];
        &self.cells[row.first_cell + target.table.columns.len()..][..target.inputs.len()]
    }

    /// A cell with the result of a computed column. `None` if there is no room for it.
    pub fn add_computed(&mut self, text: &str) -> Option<Cell> {
        let start = end_of(&self.text);
        let end = start.checked_add(text.len().try_into().ok()?)?;
        self.text.push_str(text);
        let form = TextForm::Plain;
        Some(Cell::Text { start, end, form })
    }

    /// Frees the results of computed columns. Their cells must be set again before they are read.
    pub fn forget_computed(&mut self) {
        self.text.truncate(self.encoded_bytes);
    }

    pub fn set(&mut self, index: usize, column: usize, cell: Cell) {
        self.cells[self.rows[index].first_cell + column] = cell;
    }

    /// One cell for each column of the row's target.
    pub fn cells(&self, index: usize) -> &[Cell] {
        let row = self.rows[index];
        &self.cells[row.first_cell..][..self.targets[row.target].table.columns.len()]
    }

    pub fn text(&self, cell: Cell) -> Option<&str> {
        if let Cell::Text { start, end, .. } = cell {
            Some(&self.text[start as usize..end as usize])
        } else {
            None
        }
    }
}

/// The cells of one row, which all begin as missing.
struct CellBuilder<'r> {
    target: &'r Target,
    cells: &'r mut [Cell],
    text: &'r mut String,
}

impl CellBuilder<'_> {
    /// The cell's text is all that was added since `start`.
    #[inline(always)]
    fn set(&mut self, column: usize, start: u32, form: TextForm) {
        let end = end_of(self.text);
        self.cells[column] = Cell::Text { start, end, form };
    }
}

impl RowBuilder for CellBuilder<'_> {
    #[inline(always)]
    fn integer(&mut self, column: usize, _: u32, number: i64) -> Option<()> {
        let start = end_of(self.text);
        to_json::integer(number, self.text);
        self.set(column, start, TextForm::Canonical);
        Some(())
    }

    #[inline(always)]
    fn text(&mut self, column: usize, text: &str) -> Option<()> {
        let start = end_of(self.text);
        self.text.push_str(text);
        let kind = &self.target.table.columns[column].r#type.kind;
        let is_padded = text.ends_with(' ')
            && matches!(
                kind,
                Kind::Text {
                    is_padded: true,
                    ..
                }
            );
        let form = if is_padded {
            TextForm::Plain
        } else {
            TextForm::Canonical
        };
        self.set(column, start, form);
        Some(())
    }

    #[inline]
    fn value(&mut self, column: usize, value: Value) -> Option<bool> {
        let (target, start) = (self.target, end_of(self.text));
        let kind = &target.table.columns[column].r#type.kind;
        let form = target
            .text_encoder
            .encode(value, kind, target.epoch_units[column], self.text)
            .ok()?;
        match form {
            Some(form) => self.set(column, start, form),
            None => self.cells[column] = Cell::Null,
        }
        Some(form.is_none())
    }

    fn finish(&mut self) -> Option<()> {
        Some(())
    }
}

#[inline]
fn end_of(text: &str) -> u32 {
    text.len()
        .try_into()
        .expect("one write is less than 4 GiB of text")
}
