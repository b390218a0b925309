//! Change capture: makes batches of the stream's changes and of snapshots, each with its position.
//!
//! If tables are still to be copied, a new snapshot is taken at some place in the WAL. The stream is
//! read up to that place, with only the changes to rows that the sink already has. Then the other
//! rows are copied from the snapshot, and then the stream goes on. So each row arrives once, however
//! often a snapshot is interrupted.
//!
//! All that it asks of PostgreSQL is in [`Database`], so that the simulation can stand in for it.

mod changes;
mod large_values;
mod scope;
#[cfg(test)]
mod simulation;

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use headrace_core::{Batch, Fault, PollRequest, SnapshotProgress, Split};
use tokio::time::Instant;

use super::Lsn;
use super::cursor::Cursor;
use super::events::EventBatch;
use super::layout::Layout;
use super::pgoutput::{Cell, Relation, Transaction};
use super::position::{CapturePosition, Copying, StreamPlace};
use super::table_copy::{CopyOrigin, TableCopy};

/// While the tables are idle, the position is stored this often, so that the slot can move on.
const IDLE_CHECKPOINT: Duration = Duration::from_secs(10);

/// Some of a row's values. `None` is NULL.
pub(super) type Values = Vec<Option<String>>;

#[async_trait]
pub(super) trait Database: Send {
    /// Waits until `deadline` for messages of the stream, and adds them to `queue`.
    async fn receive_changes(
        &mut self,
        queue: &mut VecDeque<Bytes>,
        deadline: Instant,
    ) -> Result<(), Fault>;

    /// `None` if the connector does not read this table.
    async fn layout(&mut self, relation: &Relation) -> Result<Option<StreamedTable>, Fault>;

    /// Compares rows with the cursor's last. Each has its values of [`Cursor::inputs`].
    async fn compare(
        &mut self,
        layout: &Layout,
        cursor: &Cursor,
        rows: &[Values],
    ) -> Result<Vec<Ordering>, Fault>;

    /// These columns of the row that has this one's key now, once `transaction` shows in the table.
    /// `None` if there is no such row, and no values if the table cannot be asked.
    async fn read_values(
        &mut self,
        table: u32,
        layout: &Layout,
        row: &[Cell<'_>],
        columns: &[usize],
        transaction: u32,
    ) -> Result<Option<Values>, Fault>;

    /// Asks the snapshot for a table's rows after `cursor`, or for all.
    async fn begin_copy(&mut self, table: u32, cursor: Option<Cursor>) -> Result<TableCopy, Fault>;

    /// Waits until `deadline` for those rows.
    async fn receive_rows(&mut self, copy: &mut TableCopy, deadline: Instant) -> Result<(), Fault>;

    fn end_snapshot(&mut self);
}

/// One of the connector's tables, as the stream describes it or one of its partitions.
#[derive(Clone)]
pub(super) struct StreamedTable {
    pub oid: u32,
    pub layout: Arc<Layout>,
}

/// A table that is still to be copied, in whole or in part.
#[derive(Clone, Copy)]
pub(super) struct PendingTable {
    pub oid: u32,
    pub publication_entry: u32,
    pub estimated_rows: u64,
}

pub(super) struct CaptureOptions {
    pub connector: Arc<str>,
    pub split: Split,
    /// Otherwise the sink may have rows beyond the stored position.
    pub is_exactly_once: bool,
    /// Whether a tombstone follows the record of a delete.
    pub adds_tombstones: bool,
    pub drops_truncations: bool,
    /// Whether only the last state of each row matters to the sink.
    pub is_for_a_copy: bool,
    /// The transactions that commit from here on are not read.
    pub end: Lsn,
}

pub(super) struct Capture<D> {
    pub database: D,
    options: CaptureOptions,
    /// After all that was read, which may be further than the last batch says.
    position: CapturePosition,
    /// The table that is `copying` comes first.
    pending: VecDeque<PendingTable>,
    /// The snapshot has all transactions that commit before this.
    snapshot_at: Lsn,
    copy: Option<TableCopy>,
    rows_copied: u64,
    queue: VecDeque<Bytes>,
    layouts: HashMap<u32, Option<StreamedTable>, foldhash::fast::RandomState>,
    /// The one that is being read, and how many of its changes have come.
    transaction: Option<(Transaction, u64)>,
    previous_commit: Lsn,
    /// How some rows of the table that is `copying` compare with its cursor.
    compared: HashMap<Values, Ordering>,
    /// The tables and keys of rows that were not sent, since their large values could not be read.
    /// Each has been deleted or has got another key, by a change that is still to come.
    vanished: HashSet<(u32, Values)>,
    /// The place that the last batch ended at, and when one with no records may follow.
    sent: Option<(StreamPlace, Instant)>,
    /// Whether the server waits for its whole stream to be confirmed, as it does to shut down.
    pub server_wants_reply: bool,
}

impl<D: Database> Capture<D> {
    /// The stream begins at `position`.
    pub fn new(
        database: D,
        options: CaptureOptions,
        position: CapturePosition,
        mut pending: Vec<PendingTable>,
        snapshot_at: Lsn,
    ) -> Self {
        let copying = position.copying.as_ref().map(|copying| copying.table);
        pending.sort_by_key(|table| Some(table.oid) != copying);
        Self {
            database,
            options,
            position,
            pending: pending.into(),
            snapshot_at,
            copy: None,
            rows_copied: 0,
            queue: VecDeque::new(),
            layouts: HashMap::default(),
            transaction: None,
            previous_commit: Lsn::NONE,
            compared: HashMap::new(),
            vanished: HashSet::new(),
            sent: None,
            server_wants_reply: false,
        }
    }

    /// Waits until `deadline` for something to read.
    pub async fn poll(
        &mut self,
        request: &PollRequest<'_>,
        deadline: Instant,
    ) -> Result<Option<Batch>, Fault> {
        if self.is_at_limit() && !self.pending.is_empty() {
            return self.read_snapshot(request, deadline).await;
        }
        if self.has_ended() {
            tokio::time::sleep_until(deadline).await;
            return Ok(None);
        }
        self.read_changes(request, deadline).await
    }

    /// Whether a batch has been made that ends at [`CaptureOptions::end`].
    pub fn has_ended(&self) -> bool {
        self.pending.is_empty()
            && self.is_at_limit()
            && self
                .sent
                .is_some_and(|(sent, _)| sent == self.position.place)
    }

    pub fn read_up_to(&self) -> Lsn {
        self.position.place.lsn
    }

    pub fn snapshot_progress(&self) -> Option<SnapshotProgress> {
        let current = self.pending.front()?;
        let of_current = self
            .position
            .copying
            .as_ref()
            .map_or(0, |it| it.cursor.rows);
        let estimated: u64 = self.pending.iter().map(|table| table.estimated_rows).sum();
        Some(SnapshotProgress {
            tables_left: self.pending.len() as u64,
            rows_read: self.rows_copied + of_current,
            rows_left: estimated - of_current.min(current.estimated_rows),
        })
    }

    /// The stream is read no further for now.
    fn limit(&self) -> Lsn {
        if self.pending.is_empty() {
            self.options.end
        } else {
            self.snapshot_at
        }
    }

    fn is_at_limit(&self) -> bool {
        let place = self.position.place;
        self.transaction.is_none()
            && place == StreamPlace::before(place.lsn)
            && place.lsn >= self.limit()
    }

    /// Whether the sink has no row that the position does not account for.
    fn knows_sinks_rows(&self) -> bool {
        self.options.is_exactly_once && !self.position.is_copying_again
    }

    fn note_sent(&mut self) {
        self.sent = Some((self.position.place, Instant::now() + IDLE_CHECKPOINT));
    }

    async fn read_snapshot(
        &mut self,
        request: &PollRequest<'_>,
        deadline: Instant,
    ) -> Result<Option<Batch>, Fault> {
        let PendingTable {
            oid: table,
            publication_entry,
            ..
        } = self.pending[0];
        let copy = match &mut self.copy {
            Some(copy) => copy,
            none => {
                let cursor = self.position.copying.as_ref().map(|it| it.cursor.clone());
                none.insert(self.database.begin_copy(table, cursor).await?)
            }
        };
        if !copy.has_ended && copy.queue.len() <= request.max_records {
            let deadline = if copy.has_rows() {
                Instant::now()
            } else {
                deadline
            };
            self.database.receive_rows(copy, deadline).await?;
        }
        let origin = CopyOrigin::Snapshot {
            lsn: self.snapshot_at,
            is_first_table: self.position.copied.is_empty(),
            is_last_table: self.pending.len() == 1,
        };
        let mut batch = EventBatch::new(request, copy.queue.len());
        let history = copy.take(&mut batch, origin)?;

        let before = self.position.clone();
        let with_cursor = move |cursor| CapturePosition {
            copying: Some(Copying {
                table,
                publication_entry,
                cursor,
            }),
            ..before.clone()
        };
        if copy.is_done() {
            let rows = copy.cursor.rows;
            tracing::info!(connector = %self.options.connector, rows, "read the snapshot of {}", copy.layout.name);
            self.rows_copied += rows;
            self.finish_table();
        } else if batch.records() > 0 {
            self.position = with_cursor(copy.cursor.clone());
        } else {
            return Ok(None);
        }
        self.note_sent();
        let within = move |records| {
            let cursor = history.after(records);
            let id = cursor.last_row_id(table);
            (with_cursor(cursor).encode(), id)
        };
        Ok(Some(batch.finish(
            &self.options.split,
            self.position.encode(),
            within,
        )))
    }

    fn finish_table(&mut self) {
        self.copy = None;
        self.position.copying = None;
        if let Some(table) = self.pending.pop_front() {
            Arc::make_mut(&mut self.position.copied).insert(table.oid, table.publication_entry);
        }
        if self.pending.is_empty() {
            self.position.is_copying_again = false;
            self.database.end_snapshot();
        }
    }
}
