//! Reads the rows of one table in a cursor's order, for a snapshot or a poll.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use headrace_core::{Fault, FaultKind, Offset};
use postgres_protocol::escape::escape_identifier;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use super::catalog::{Column, Server, Table};
use super::cursor::Cursor;
use super::events::{Event, EventBatch};
use super::layout::{Layout, TableName};
use super::session::{Session, Worker};
use super::{Lsn, PostgresSource, copy_row};
use crate::name::list;

pub(super) struct TableCopy {
    pub layout: Arc<Layout>,
    /// As of the last row that was taken.
    pub cursor: Cursor,
    /// The rows that have come and are not yet taken.
    pub queue: VecDeque<Bytes>,
    /// Whether all rows have come.
    pub has_ended: bool,
    /// For each term of the order, the index of its cell.
    order_cells: Vec<usize>,
    /// How many rows that equal the cursor's last were read before.
    to_skip: u32,
}

/// What the records of a copy say of where they come from.
#[derive(Clone, Copy)]
pub(super) enum CopyOrigin {
    Snapshot {
        lsn: Lsn,
        is_first_table: bool,
        is_last_table: bool,
    },
    Poll,
}

/// The cursor after each record of a batch.
pub(super) struct CursorHistory {
    before: Cursor,
    /// The values of all terms of all records, each followed by a NUL.
    values: String,
    /// For each record, where its values end, and its `repeats`.
    ends: Vec<(usize, u32)>,
}

impl CursorHistory {
    fn values_of(&self, record: usize) -> &str {
        let start = record
            .checked_sub(1)
            .map_or(0, |previous| self.ends[previous].0);
        &self.values[start..self.ends[record].0]
    }

    /// `records` is at least 1.
    pub fn after(&self, records: usize) -> Cursor {
        let values = self.values_of(records - 1).split_terminator('\0');
        Cursor {
            after: values.map(String::from).collect(),
            repeats: self.ends[records - 1].1,
            rows: self.before.rows + records as u64,
            ..self.before.clone()
        }
    }
}

impl PostgresSource {
    /// A copy of the rows after `cursor`, or of all. It reads only the columns that are needed.
    pub(super) fn table_copy(
        &self,
        server: &Server,
        table: &Table,
        mut columns: Vec<Column>,
        cursor: Option<Cursor>,
    ) -> Result<TableCopy, Fault> {
        let cursor = cursor.unwrap_or_else(|| self.new_cursor(table, &columns));
        columns.retain(|Column { name, .. }| {
            let is_shown = !self
                .settings
                .excludes_column(&table.schema, &table.name, name);
            is_shown || table.key.contains(name) || cursor.inputs().any(|input| input == name)
        });
        if let Some(column) = columns.iter().find(|column| !column.may_select) {
            return Err(Fault::setting(
                self.tables_setting(),
                format!(
                    "{0} may not read the column {1} of {2}; leave it out with `exclude_columns`, or run: GRANT SELECT ON {2} TO {0};",
                    server.user, column.name, table.sql
                ),
            ));
        }
        let name = TableName::of(self, server, table);
        let layout = Layout::new(
            name,
            columns,
            &table.key,
            !self.settings.polls(),
            &self.settings,
        );
        Ok(TableCopy::new(Arc::new(layout), cursor))
    }

    /// The order is that of `poll.cursor` and then of the key, or with no key, of a hash.
    pub(super) fn new_cursor(&self, table: &Table, columns: &[Column]) -> Cursor {
        let mut cursor = Cursor::default();
        for name in self.settings.poll.iter().flat_map(|poll| &poll.cursor) {
            cursor.columns.push(name.as_str().into());
        }
        let is_there = |name: &String| columns.iter().any(|column| column.name == *name);
        if !table.key.is_empty() && table.key.iter().all(is_there) {
            let further = Vec::from_iter(
                table
                    .key
                    .iter()
                    .filter(|name| !cursor.columns.contains(name))
                    .cloned(),
            );
            cursor.columns.extend(further);
        } else {
            let names = columns.iter().map(|column| column.name.clone());
            cursor.hashed = names
                .filter(|name| {
                    !self
                        .settings
                        .excludes_column(&table.schema, &table.name, name)
                })
                .collect();
        }
        cursor.sortings = cursor.sortings_in(columns);
        cursor
    }
}

impl TableCopy {
    pub fn new(layout: Arc<Layout>, cursor: Cursor) -> Self {
        let columns = cursor
            .columns
            .iter()
            .filter_map(|name| layout.index_of(name));
        let hash = (!cursor.hashed.is_empty()).then_some(layout.columns.len());
        Self {
            order_cells: columns.chain(hash).collect(),
            to_skip: cursor.repeats,
            layout,
            cursor,
            queue: VecDeque::new(),
            has_ended: false,
        }
    }

    /// The query for its rows that meet `conditions`. `direction` is `ASC` or `DESC`.
    pub fn query(
        &self,
        table: &Table,
        mut conditions: Vec<String>,
        direction: &str,
    ) -> Result<String, Fault> {
        let order = self.cursor.order(&self.layout.name, &self.layout.columns)?;
        conditions.extend(order.unread(&self.cursor));
        conditions.push("true".into());
        let columns = self
            .layout
            .columns
            .iter()
            .map(|column| escape_identifier(&column.name));
        Ok(format!(
            "SELECT {} FROM {} WHERE ({}) ORDER BY {}",
            list(columns.chain(order.hash().map(String::from))),
            table.only(),
            conditions.join(") AND ("),
            order.terms(usize::MAX, direction)
        ))
    }

    /// Waits until `deadline` for rows from the worker that runs its query.
    pub async fn receive(
        &mut self,
        worker: &mut Worker,
        session: &mut Session,
        deadline: Instant,
    ) -> Result<(), Fault> {
        let received = worker.receive(session, &mut self.queue, deadline).await;
        self.has_ended = received.map_err(|error| {
            let was_altered = error.is(&SqlState::UNDEFINED_COLUMN);
            let fault = Fault::from(error);
            Fault {
                kind: if was_altered {
                    FaultKind::Transient
                } else {
                    fault.kind
                },
                message: format!("cannot read {}: {}", self.layout.name, fault.message),
                ..fault
            }
        })?;
        Ok(())
    }

    /// The last row waits until it is known to be the last.
    pub fn has_rows(&self) -> bool {
        self.queue.len() > usize::from(!self.has_ended)
    }

    pub fn is_done(&self) -> bool {
        self.has_ended && self.queue.is_empty()
    }

    /// Moves rows from the queue to the batch, until that is full.
    pub fn take(
        &mut self,
        batch: &mut EventBatch,
        origin: CopyOrigin,
    ) -> Result<CursorHistory, Fault> {
        let mut history = CursorHistory {
            before: self.cursor.clone(),
            values: String::new(),
            ends: Vec::new(),
        };
        let last_before =
            String::from_iter(self.cursor.after.iter().flat_map(|value| [value, "\0"]));
        let cell_count = self.layout.columns.len() + usize::from(!self.cursor.hashed.is_empty());
        let (mut unescaped, mut values) = (String::new(), String::new());
        while self.has_rows()
            && !batch.is_full()
            && let Some(line) = self.queue.pop_front()
        {
            let row = copy_row::decode(&line, &mut unescaped)?;
            if row.len() != cell_count {
                return Err(Fault::operator(
                    "the server sent a row with other columns than were asked for",
                ));
            }
            values.clear();
            for &cell in &self.order_cells {
                values.extend([row[cell].text().unwrap_or_default(), "\0"]);
            }
            let (last, repeats) = match history.ends.last() {
                Some(&(_, repeats)) => (history.values_of(history.ends.len() - 1), repeats),
                None => (last_before.as_str(), self.cursor.repeats),
            };
            let repeats = match (self.cursor.hashed.is_empty(), values == last) {
                (true, _) => 0,
                (false, true) if self.to_skip > 0 => {
                    self.to_skip -= 1;
                    continue;
                }
                (false, true) => repeats + 1,
                (false, false) => 1,
            };
            self.to_skip = 0;
            let number = self.cursor.rows + history.ends.len() as u64;
            let (offset, lsn) = match origin {
                // The first change after the snapshot may commit at `lsn` itself.
                CopyOrigin::Snapshot { lsn, .. } => (Offset(lsn.0 as i64 - 1), lsn),
                CopyOrigin::Poll => (Offset(number as i64), Lsn::NONE),
            };
            let marker = origin.marker(number == 0, self.is_done());
            batch.push(&self.layout, Event::Read { row: &row, marker }, offset, lsn);
            history.values.push_str(&values);
            history.ends.push((history.values.len(), repeats));
        }
        if !history.ends.is_empty() {
            self.cursor = history.after(history.ends.len());
        }
        Ok(history)
    }
}

impl CopyOrigin {
    /// Debezium's word for a row's place in its snapshot.
    fn marker(self, is_first_row: bool, is_last_row: bool) -> &'static str {
        match self {
            Self::Snapshot {
                is_last_table: true,
                ..
            } if is_last_row => "last",
            Self::Snapshot { .. } if is_last_row => "last_in_data_collection",
            Self::Snapshot {
                is_first_table: true,
                ..
            } if is_first_row => "first",
            Self::Snapshot { .. } if is_first_row => "first_in_data_collection",
            Self::Snapshot { .. } | Self::Poll => "true",
        }
    }
}
