//! Starts change capture for an assignment, and keeps its slot and its tables up to date.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headrace_core::{Batch, Checkpoints, Fault, FaultKind, Interruption, PollRequest};
use tokio::time::Instant;

use super::capture::{Capture, CaptureOptions, PendingTable};
use super::position::{CapturePosition, StreamPlace};
use super::reading::{ReadProgress, Reader};
use super::replication::Replication;
use super::session::{Session, Worker};
use super::settings::{Events, Truncates};
use super::setup::{SLOT, Setup};
use super::slot::{WalIdentity, take_snapshot};
use super::stream::Stream;
use super::{Lsn, PostgresSource};
use crate::connect::Purpose;

/// How often the catalog is searched for tables that have come or gone.
pub(super) const CATALOG_EVERY: Duration = Duration::from_secs(10);

/// All that is settled before the first record is read.
pub(super) struct CaptureStart {
    setup: Setup,
    pub position: CapturePosition,
}

impl CaptureStart {
    /// Makes the publication, which must be older than the slot. The slot is made only once this
    /// position is stored. Otherwise, after a crash, it would be taken for one whose snapshot is done.
    pub async fn choose(
        source: &PostgresSource,
        session: &mut Session,
        mut setup: Setup,
        stored: &Checkpoints,
    ) -> Result<Self, Fault> {
        if let Some(slot) = &setup.slot
            && let Some(pid) = slot.reader_pid
        {
            return Err(source.slot_in_use(pid, slot.reader_name.as_deref()));
        }
        let wal =
            WalIdentity::load(&mut Session::open(&source.dialer, Purpose::Replication).await?)
                .await?;
        let stored = stored
            .get(&source.split())
            .map(CapturePosition::decode)
            .transpose()?;
        source.verify(stored.as_ref(), &setup, &wal)?;
        if setup
            .publication
            .publish(session, &setup.tables, &source.connector)
            .await?
        {
            setup = Setup::load(source, session).await?;
            setup.require_no_error()?;
            setup.tables.retain(|table| setup.publication.has(table));
        }
        let position = source.starting_position(stored, &setup, &wal);
        Ok(Self { setup, position })
    }

    fn pending(&self) -> Vec<PendingTable> {
        let tables = self
            .setup
            .tables
            .iter()
            .filter(|table| !self.position.copied.contains_key(&table.oid));
        tables
            .map(|table| PendingTable {
                oid: table.oid,
                publication_entry: self.setup.publication_entry(table).unwrap_or_default(),
                estimated_rows: table.estimated_rows,
            })
            .collect()
    }

    pub fn is_behind(&self) -> bool {
        self.position.place.lsn < self.setup.server.end || !self.pending().is_empty()
    }

    pub async fn start(
        self,
        source: Arc<PostgresSource>,
        mut session: Session,
        is_exactly_once: bool,
    ) -> Result<CaptureReader, Fault> {
        let pending = self.pending();
        let Self {
            setup,
            mut position,
        } = self;
        setup
            .publication
            .keep_only(&mut session, &setup.tables, &source.connector)
            .await?;

        let (mut snapshot, mut snapshot_at) = (None, Lsn::NONE);
        let new_slot = Some(source.slot.as_str()).filter(|_| setup.slot.is_none());
        if new_slot.is_some() || !pending.is_empty() {
            let mut worker =
                Worker::open(&source.dialer, Purpose::Replication, &source.lock.join()).await?;
            snapshot_at = take_snapshot(&mut worker, &mut session, &setup.server, new_slot).await?;
            worker.run(&mut session, "SAVEPOINT no_locks").await?;
            snapshot = Some(worker).filter(|_| !pending.is_empty());
        }
        if let Some(slot) = new_slot {
            tracing::info!(connector = %source.connector, "created the slot {slot} at {snapshot_at}");
            position.place = StreamPlace::before(snapshot_at);
        }

        let stream = Stream::start(&source, &mut session, position.place.lsn).await?;
        let settings = &source.settings;
        let options = CaptureOptions {
            connector: source.connector.clone(),
            split: source.split(),
            is_exactly_once,
            adds_tombstones: settings.events == Events::Debezium && settings.tombstones,
            is_for_a_copy: settings.is_for_a_copy,
            drops_truncations: settings.truncates == Some(Truncates::Drop),
            end: source.backlog_end.get().copied().unwrap_or(Lsn::MAX),
        };
        let replication = Replication {
            source,
            setup,
            session,
            stream,
            snapshot,
        };
        Ok(CaptureReader {
            capture: Capture::new(replication, options, position, pending, snapshot_at),
            next_search: Instant::now() + CATALOG_EVERY,
        })
    }
}

impl PostgresSource {
    /// It passes once the other program stops, and the connector then takes over.
    pub(super) fn slot_in_use(&self, pid: i32, program: Option<&str>) -> Fault {
        Fault::transient(format!(
            "the slot {} is being read by another program (process {pid}, `{}`); stop that, or name another slot",
            self.slot,
            program.unwrap_or_default()
        ))
        .at(SLOT)
    }
}

pub(super) struct CaptureReader {
    capture: Capture<Replication>,
    next_search: Instant,
}

impl CaptureReader {
    /// A table that is locked must not hold up the changes of the others, so the search then waits
    /// for its next turn.
    async fn search_catalog(&mut self) -> Result<(), Interruption> {
        let Replication {
            source,
            setup,
            session,
            ..
        } = &mut self.capture.database;
        session
            .run("BEGIN; SET LOCAL lock_timeout = '100ms'")
            .await
            .map_err(Fault::from)?;
        let found = Setup::load(source, session).await;
        session.run("ROLLBACK").await.map_err(Fault::from)?;
        let now = match found {
            Err(fault) if fault.kind == FaultKind::Transient => return Ok(()),
            found => found?,
        };
        now.warn_of_partitions(setup, &source.connector);
        if now.fingerprint() != setup.fingerprint() {
            tracing::info!(connector = %source.connector, "the tables or their publication have changed; starting again");
            return Err(Interruption::Reassign);
        }
        source.report(&now.findings).ok();
        *setup = now;
        Ok(())
    }
}

fn lsn_in(checkpoints: &Checkpoints) -> Lsn {
    let position = checkpoints.values().next();
    position.map_or(Lsn::NONE, |position| Lsn(position.sequence as u64))
}

#[async_trait]
impl Reader for CaptureReader {
    async fn poll(
        &mut self,
        request: &PollRequest<'_>,
        deadline: Instant,
    ) -> Result<Option<Batch>, Interruption> {
        if self.next_search <= Instant::now() {
            self.search_catalog().await?;
            self.next_search = Instant::now() + CATALOG_EVERY;
        }
        Ok(self.capture.poll(request, deadline).await?)
    }

    fn has_ended(&self) -> bool {
        self.capture.has_ended()
    }

    fn confirm(&mut self, stored: &Checkpoints) {
        let is_urgent = self.capture.server_wants_reply;
        self.capture
            .database
            .stream
            .confirm(lsn_in(stored), is_urgent);
    }

    fn progress(&self, unsettled_from: Option<&Checkpoints>) -> ReadProgress {
        ReadProgress {
            settled: Some(unsettled_from.map_or(self.capture.read_up_to(), lsn_in))
                .filter(|&lsn| lsn != Lsn::NONE),
            snapshot: self.capture.snapshot_progress(),
        }
    }

    fn obstacle(&self) -> Option<String> {
        let blocker = self.capture.database.snapshot.as_ref()?.blocker.as_ref()?;
        Some(format!("the snapshot waits for {blocker}"))
    }

    async fn stop(&mut self, stored: &Checkpoints) {
        let stream = &mut self.capture.database.stream;
        stream.confirm(lsn_in(stored), true);
        stream.close().await;
    }
}
