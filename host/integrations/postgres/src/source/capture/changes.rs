//! Makes records of the stream's messages.

use std::time::Duration;

use headrace_core::{Batch, Fault, Offset, PollRequest};
use tokio::time::Instant;

use super::scope::RowScope;
use super::{Capture, Database, StreamedTable};
use crate::source::Lsn;
use crate::source::events::{Event, EventBatch};
use crate::source::layout::Layout;
use crate::source::pgoutput::{self, Cell, Message, RowChange, Transaction};
use crate::source::position::StreamPlace;

/// The numbers of the records that one change to a row can become. Positions store them.
const DELETE_PART: u32 = 0;
const TOMBSTONE_PART: u32 = 1;
const WRITE_PART: u32 = 2;

/// A change may need a query, and the engine settles and acknowledges nothing during a poll.
const MAX_FILL_TIME: Duration = Duration::from_millis(100);

/// A batch of changes that is being filled.
struct ChangeBatch {
    events: EventBatch,
    /// After each record, the place and the `repeats` of the cursor.
    places: Vec<(StreamPlace, u32)>,
    begun: Instant,
}

impl ChangeBatch {
    fn is_due(&self) -> bool {
        self.events.is_full() || !self.places.is_empty() && self.begun.elapsed() > MAX_FILL_TIME
    }
}

fn out_of_order() -> Fault {
    Fault::operator("the server sent its changes in an order that pgoutput does not have")
}

impl<D: Database> Capture<D> {
    pub(super) async fn read_changes(
        &mut self,
        request: &PollRequest<'_>,
        deadline: Instant,
    ) -> Result<Option<Batch>, Fault> {
        if self.queue.is_empty() && !self.is_at_limit() {
            self.database
                .receive_changes(&mut self.queue, deadline)
                .await?;
        }
        let mut batch = ChangeBatch {
            events: EventBatch::new(request, self.queue.len()),
            places: Vec::new(),
            begun: Instant::now(),
        };
        if let Some((transaction, _)) = self.transaction {
            batch.events.enter(transaction, self.previous_commit);
        }
        while !self.is_at_limit()
            && let Some(data) = self.queue.pop_front()
        {
            if !self.take(pgoutput::decode(&data)?, &mut batch).await? {
                self.queue.push_front(data);
                break;
            }
        }

        let is_worth_storing = self.sent.is_none_or(|(sent, due)| {
            let is_due = due <= Instant::now() || self.is_at_limit() || self.server_wants_reply;
            sent != self.position.place && is_due
        });
        if batch.places.is_empty() && !is_worth_storing {
            return Ok(None);
        }
        let is_first_and_empty = self.sent.is_none() && batch.places.is_empty();
        self.note_sent();
        if is_first_and_empty {
            // The first move shows that the connector works, so it must not wait.
            self.sent = Some((self.position.place, Instant::now()));
        }
        let (position, places) = (self.position.clone(), batch.places);
        let within = move |records: usize| {
            let mut position = position.clone();
            let (place, repeats) = places[records - 1];
            position.place = place;
            position
                .copying
                .iter_mut()
                .for_each(|it| it.cursor.repeats = repeats);
            (
                position.encode(),
                format!("{} {} {}", place.lsn, place.change, place.part),
            )
        };
        Ok(Some(batch.events.finish(
            &self.options.split,
            self.position.encode(),
            within,
        )))
    }

    /// Returns false if the message must wait for a later batch.
    async fn take(&mut self, message: Message<'_>, batch: &mut ChangeBatch) -> Result<bool, Fault> {
        match message {
            Message::Keepalive { sent, wants_reply } => {
                self.server_wants_reply = wants_reply;
                if self.transaction.is_none() {
                    self.pass(sent.min(self.limit()));
                }
            }
            Message::Begin(transaction) => {
                if self.transaction.is_some() || transaction.commit < self.position.place.lsn {
                    return Err(out_of_order());
                }
                let is_resumed = StreamPlace::before(transaction.commit) < self.position.place;
                if transaction.commit >= self.limit() && !is_resumed {
                    self.pass(self.limit());
                    return Ok(false);
                }
                self.transaction = Some((transaction, 0));
                batch.events.enter(transaction, self.previous_commit);
            }
            Message::Commit { end } => {
                self.transaction.take().ok_or_else(out_of_order)?;
                self.previous_commit = end;
                self.pass(end);
            }
            Message::Relation(relation) => {
                let layout = self.database.layout(&relation).await?;
                self.layouts.insert(relation.oid, layout);
                self.compared.clear();
            }
            Message::Row(_) | Message::Truncate { .. } if batch.is_due() => {
                return Ok(false);
            }
            Message::Row(change) => {
                let (transaction, place) = self.count_change()?;
                if place.change >= self.changes_read_of(transaction)
                    && let Some(StreamedTable { oid: table, layout }) =
                        self.layout_of(change.table)?
                {
                    self.take_row(
                        &layout,
                        RowChange { table, ..change },
                        transaction,
                        place,
                        batch,
                    )
                    .await?;
                }
                self.pass_change(place);
            }
            Message::Truncate { lsn, tables } => {
                let (_, place) = self.count_change()?;
                for (table, part) in tables.into_iter().zip(0..) {
                    self.take_truncation(table, lsn, StreamPlace { part, ..place }, batch)?;
                }
                self.pass_change(place);
            }
            Message::Other => {}
        }
        Ok(true)
    }

    /// All transactions that commit before `lsn` are read.
    fn pass(&mut self, lsn: Lsn) {
        self.position.place = self.position.place.max(StreamPlace::before(lsn));
    }

    /// Returns the place before the change that has just come.
    fn count_change(&mut self) -> Result<(Transaction, StreamPlace), Fault> {
        let (transaction, count) = self.transaction.as_mut().ok_or_else(out_of_order)?;
        let place = StreamPlace {
            lsn: transaction.commit,
            change: *count,
            part: 0,
        };
        *count += 1;
        Ok((*transaction, place))
    }

    /// After a restart the server sends the whole of a transaction again.
    fn changes_read_of(&self, transaction: Transaction) -> u64 {
        let place = self.position.place;
        if place.lsn == transaction.commit {
            place.change
        } else {
            0
        }
    }

    fn pass_change(&mut self, before: StreamPlace) {
        let after = StreamPlace {
            change: before.change + 1,
            ..before
        };
        self.position.place = self.position.place.max(after);
    }

    fn layout_of(&self, table: u32) -> Result<Option<StreamedTable>, Fault> {
        self.layouts.get(&table).cloned().ok_or_else(out_of_order)
    }

    /// Adds the record that follows `place`, unless it was read before a restart. The sink gains
    /// `repeats` copies of the cursor's last row by it.
    fn push(
        &mut self,
        layout: &Layout,
        event: Event,
        lsn: Lsn,
        place: StreamPlace,
        repeats: i32,
        batch: &mut ChangeBatch,
    ) {
        if place < self.position.place {
            return;
        }
        let repeats = self.position.copying.as_mut().map_or(0, |copying| {
            copying.cursor.repeats = copying.cursor.repeats.saturating_add_signed(repeats);
            copying.cursor.repeats
        });
        batch
            .events
            .push(layout, event, Offset(place.lsn.0 as i64), lsn);
        batch.places.push((
            StreamPlace {
                part: place.part + 1,
                ..place
            },
            repeats,
        ));
    }

    async fn take_row(
        &mut self,
        layout: &Layout,
        change: RowChange<'_>,
        transaction: Transaction,
        place: StreamPlace,
        batch: &mut ChangeBatch,
    ) -> Result<(), Fault> {
        let RowChange {
            lsn,
            table,
            is_update,
            old,
            mut new,
        } = change.with_old_values();
        if old
            .iter()
            .chain(&new)
            .any(|row| row.len() != layout.columns.len())
        {
            return Err(out_of_order());
        }
        let changes_key =
            matches!((&old, &new), (Some(old), Some(new)) if !layout.has_same_key(old, new));
        let (of_old, mut of_new) = if self.is_pending(table) {
            Box::pin(self.scope(
                table,
                layout,
                old.as_deref(),
                new.as_deref(),
                changes_key,
                place,
            ))
            .await?
        } else {
            (RowScope::Copied, RowScope::Copied)
        };
        let stays = is_update && !changes_key && of_old.is_copied() && of_new.is_copied();

        if let Some(old) = old.as_deref().filter(|_| !stays) {
            self.forget_vanished(table, layout, old);
        }
        let read;
        if let Some(row) = new
            .as_mut()
            .filter(|row| of_new.is_copied() && row.contains(&Cell::Unchanged))
        {
            read = self
                .unchanged_values(table, layout, row, stays, transaction.id)
                .await?;
            for (column, value) in read.iter().flatten() {
                row[*column] = value.as_deref().map_or(Cell::Null, Cell::Text);
            }
            if read.is_none() {
                of_new = RowScope::Pending;
            }
        }

        let (old, new) = (old.as_deref(), new.as_deref());
        let part = |part| StreamPlace { part, ..place };
        if let Some(row) = new.filter(|_| stays) {
            if !of_new.is_copied() {
                return Ok(());
            }
            let repeats = of_new.repeats() - of_old.repeats();
            self.push(
                layout,
                Event::Update { old, row },
                lsn,
                part(WRITE_PART),
                repeats,
                batch,
            );
            return Ok(());
        }
        if let Some(old) = old.filter(|_| of_old.is_copied()) {
            let moved_to = new.filter(|_| changes_key);
            self.push(
                layout,
                Event::Delete { old, moved_to },
                lsn,
                part(DELETE_PART),
                -of_old.repeats(),
                batch,
            );
            if self.options.adds_tombstones {
                self.push(
                    layout,
                    Event::Tombstone { old, moved_to },
                    lsn,
                    part(TOMBSTONE_PART),
                    0,
                    batch,
                );
            }
        }
        if let Some(row) = new.filter(|_| of_new.is_copied()) {
            let moved_from = old.filter(|_| changes_key);
            self.push(
                layout,
                Event::Create { row, moved_from },
                lsn,
                part(WRITE_PART),
                of_new.repeats(),
                batch,
            );
        }
        Ok(())
    }

    fn take_truncation(
        &mut self,
        table: u32,
        lsn: Lsn,
        place: StreamPlace,
        batch: &mut ChangeBatch,
    ) -> Result<(), Fault> {
        let is_copying = self
            .position
            .copying
            .as_ref()
            .is_some_and(|it| it.table == table);
        let sink_may_have_rows = !self.is_pending(table) || is_copying || !self.knows_sinks_rows();
        let Some(StreamedTable { oid, layout }) =
            self.layout_of(table)?.filter(|_| sink_may_have_rows)
        else {
            return Ok(());
        };
        if oid != table {
            tracing::warn!(connector = %self.options.connector, "a partition of {} was truncated, and the sink keeps its rows", layout.name);
        } else if self.options.drops_truncations {
            tracing::warn!(connector = %self.options.connector, "{} was truncated, and `truncates: drop` keeps that from the sink", layout.name);
        } else {
            self.vanished.retain(|&(of, _)| of != table);
            let repeats = if is_copying { i32::MIN } else { 0 };
            self.push(&layout, Event::Truncate, lsn, place, repeats, batch);
        }
        Ok(())
    }
}
