//! Polling: reads the rows whose cursor has risen, and misses none that commits late.
//!
//! Each round notes the highest cursor in each table. A row with a lower one that is not yet visible
//! must belong to a transaction that is open now. So the round waits until those have ended, and
//! then reads up to what it noted.

mod open_transactions;
mod setup;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headrace_core::{Batch, Checkpoints, Fault, Interruption, PollRequest, SnapshotProgress};
use tokio::time::{Instant, sleep_until};

use self::open_transactions::OpenTransactions;
pub(super) use self::setup::{PollSetup, split_of};
use super::PostgresSource;
use super::capture_reader::CATALOG_EVERY;
use super::catalog::{Column, column_query, with_types};
use super::events::EventBatch;
use super::position::PollPosition;
use super::reading::{ReadProgress, Reader};
use super::session::{Session, Worker};
use super::table_copy::{CopyOrigin, TableCopy};
use crate::connect::Purpose;

const RECHECK_EVERY: Duration = Duration::from_millis(100);

enum Phase {
    /// Until the next round.
    Pause(Instant),
    /// For cursors that were chosen just before their transactions began.
    Delay(Instant),
    Wait(OpenTransactions),
    Read(Option<TableCopy>),
}

/// A table's position, and the highest cursor of the last round that read it.
struct TableState {
    position: PollPosition,
    read_up_to: Vec<String>,
}

pub(super) struct PollReader {
    source: Arc<PostgresSource>,
    setup: PollSetup,
    session: Session,
    worker: Worker,
    /// In the order of the setup's tables.
    states: Vec<TableState>,
    phase: Phase,
    /// What this round has still to read: a table's index, and its highest cursor.
    bounds: VecDeque<(usize, Vec<String>)>,
    finished_rounds: u64,
    next_search: Instant,
}

impl PollReader {
    pub async fn start(
        source: Arc<PostgresSource>,
        session: Session,
        setup: PollSetup,
        start: &Checkpoints,
    ) -> Result<Self, Fault> {
        let mut states = Vec::new();
        for table in &setup.tables {
            states.push(TableState {
                position: PollPosition::decode(&start[&split_of(table)])?,
                read_up_to: Vec::new(),
            });
        }
        Ok(Self {
            worker: Worker::open(&source.dialer, Purpose::Queries, &source.lock.join()).await?,
            source,
            setup,
            session,
            states,
            phase: Phase::Pause(Instant::now()),
            bounds: VecDeque::new(),
            finished_rounds: 0,
            next_search: Instant::now() + CATALOG_EVERY,
        })
    }

    async fn begin_round(&mut self) -> Result<(), Interruption> {
        if self.next_search <= Instant::now() {
            if self
                .setup
                .has_changed(&self.source, &mut self.session)
                .await?
            {
                return Err(Interruption::Reassign);
            }
            self.next_search = Instant::now() + CATALOG_EVERY;
        }
        for (index, state) in self.states.iter().enumerate() {
            let query = self.setup.highest_query(index, &self.source)?;
            let highest = self
                .worker
                .run(&mut self.session, &query)
                .await
                .map_err(Fault::from)?
                .concat();
            if highest != state.read_up_to && !highest.is_empty() {
                self.bounds.push_back((index, highest));
            }
        }
        self.phase = if self.bounds.is_empty() {
            Phase::Read(None)
        } else {
            Phase::Delay(Instant::now() + self.setup.delay)
        };
        Ok(())
    }

    async fn begin_copy(&mut self, index: usize, highest: &[String]) -> Result<TableCopy, Fault> {
        let table = &self.setup.tables[index];
        let columns = self
            .session
            .select::<Column>(&column_query(table.oid))
            .await?;
        let columns = with_types(&mut self.session, columns).await?;
        let cursor = self.states[index].position.cursor.clone();
        let order = cursor.order(&table.sql, &columns)?;
        let conditions = vec![
            order.compare("<=", highest),
            order.has_values(highest.len()),
        ];
        let copy = self
            .source
            .table_copy(&self.setup.server, table, columns, Some(cursor))?;
        let query = copy.query(table, conditions, "ASC")?;
        self.worker
            .begin(&format!("COPY ({query}) TO STDOUT"))
            .await?;
        Ok(copy)
    }

    async fn read(
        &mut self,
        copy: Option<TableCopy>,
        request: &PollRequest<'_>,
        deadline: Instant,
    ) -> Result<Option<Batch>, Fault> {
        let Some((index, highest)) = self.bounds.front().cloned() else {
            self.finished_rounds += 1;
            self.phase = Phase::Pause(Instant::now() + self.setup.every);
            return Ok(None);
        };
        let mut copy = match copy {
            Some(copy) => copy,
            None => self.begin_copy(index, &highest).await?,
        };
        if !copy.has_ended && !copy.has_rows() {
            copy.receive(&mut self.worker, &mut self.session, deadline)
                .await?;
        }
        let mut batch = EventBatch::new(request, copy.queue.len());
        let history = copy.take(&mut batch, CopyOrigin::Poll)?;
        let state = &mut self.states[index];
        state.position.cursor.clone_from(&copy.cursor);
        if copy.is_done() {
            state.read_up_to = highest;
            self.bounds.pop_front();
        } else {
            self.phase = Phase::Read(Some(copy));
        }
        if batch.records() == 0 {
            return Ok(None);
        }
        let table = state.position.table;
        let within = move |records| {
            let cursor = history.after(records);
            let id = cursor.last_row_id(table);
            (PollPosition { table, cursor }.encode(), id)
        };
        Ok(Some(batch.finish(
            &split_of(&self.setup.tables[index]),
            state.position.encode(),
            within,
        )))
    }
}

#[async_trait]
impl Reader for PollReader {
    async fn poll(
        &mut self,
        request: &PollRequest<'_>,
        deadline: Instant,
    ) -> Result<Option<Batch>, Interruption> {
        let has_ended = self.has_ended();
        match &mut self.phase {
            _ if has_ended => sleep_until(deadline).await,
            Phase::Pause(until) | Phase::Delay(until) if *until > Instant::now() => {
                sleep_until(deadline.min(*until)).await
            }
            Phase::Pause(_) => self.begin_round().await?,
            Phase::Delay(_) => {
                self.phase = Phase::Wait(OpenTransactions::now(&mut self.session).await?)
            }
            Phase::Wait(open) => {
                if open.have_ended(&mut self.session).await? {
                    self.phase = Phase::Read(None);
                } else {
                    sleep_until(Instant::now() + RECHECK_EVERY).await;
                }
            }
            Phase::Read(copy) => {
                let copy = copy.take();
                return Ok(self.read(copy, request, deadline).await?);
            }
        }
        Ok(None)
    }

    fn has_ended(&self) -> bool {
        self.finished_rounds > 0 && self.source.backlog_end.get().is_some()
    }

    /// The first round counts as a snapshot while tables have more rows than were ever read.
    fn progress(&self, _: Option<&Checkpoints>) -> ReadProgress {
        let mut snapshot = SnapshotProgress::default();
        for &(index, _) in self.bounds.iter().filter(|_| self.finished_rounds == 0) {
            let read = self.states[index].position.cursor.rows;
            snapshot.tables_left += 1;
            snapshot.rows_read += read;
            snapshot.rows_left += self.setup.tables[index].estimated_rows.saturating_sub(read);
        }
        ReadProgress {
            settled: None,
            snapshot: Some(snapshot).filter(|snapshot| snapshot.rows_left > 0),
        }
    }

    fn obstacle(&self) -> Option<String> {
        match &self.phase {
            Phase::Wait(open) => open.obstacle(),
            _ => Some(format!(
                "the poll waits for {}",
                self.worker.blocker.as_ref()?
            )),
        }
    }
}
