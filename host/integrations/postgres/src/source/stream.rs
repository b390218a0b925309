//! The replication connection: it brings the changes, and tells the slot what is stored.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use headrace_core::Fault;
use postgres_protocol::escape::escape_identifier;
use postgres_protocol::message::frontend::CopyData;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_postgres::error::SqlState;
use tokio_util::task::AbortOnDropHandle;

use super::pacing::Pacing;
use super::pgoutput::status_update;
use super::session::{Session, Worker};
use super::setup::{PUBLICATION, SLOT};
use super::{Lsn, PostgresSource};
use crate::connect::{Purpose, WireError, WireSender};

const STATUS_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Stream {
    worker: Worker,
    /// What the slot is told.
    confirmed: watch::Sender<Lsn>,
    /// Positions that are stored, each with the time from which it may be confirmed.
    stored: VecDeque<(Instant, Lsn)>,
    keep_wal_for: Duration,
    next_read: Instant,
    pacing: Pacing,
    /// It goes on under backpressure and during a snapshot, or the server would hang up.
    _status_updates: AbortOnDropHandle<()>,
}

async fn send_status(sender: &WireSender, confirmed: Lsn) -> Result<(), Fault> {
    let status = status_update(confirmed);
    sender
        .send(|out| CopyData::new(&status[..]).map(|data| data.write(out)))
        .await
}

impl Stream {
    /// Asks for the transactions that commit at `from` and later.
    pub async fn start(
        source: &PostgresSource,
        session: &mut Session,
        from: Lsn,
    ) -> Result<Self, Fault> {
        let mut worker =
            Worker::open(&source.dialer, Purpose::Replication, &source.lock.join()).await?;
        // Replication commands have no backslash escapes.
        let publication = source.publication_name()?.to_string().replace('\'', "''");
        let start = format!(
            "START_REPLICATION SLOT {} LOGICAL {from} (proto_version '1', publication_names '{publication}')",
            escape_identifier(&source.slot)
        );
        worker
            .run(session, &start)
            .await
            .map_err(|error| Fault::from(error).at(SLOT))?;
        let (confirmed, latest) = watch::channel(Lsn::NONE);
        let sender = worker.sender();
        let status_updates = tokio::spawn(async move {
            loop {
                let confirmed = *latest.borrow();
                if send_status(&sender, confirmed).await.is_err() {
                    return;
                }
                sleep(STATUS_EVERY).await;
            }
        });
        Ok(Self {
            pacing: Pacing::new(worker.is_loopback()),
            worker,
            confirmed,
            stored: VecDeque::new(),
            keep_wal_for: source.settings.keep_wal_for.0,
            next_read: Instant::now(),
            _status_updates: AbortOnDropHandle::new(status_updates),
        })
    }

    pub async fn receive(
        &mut self,
        session: &mut Session,
        queue: &mut VecDeque<Bytes>,
        deadline: Instant,
    ) -> Result<(), Fault> {
        if self.next_read > Instant::now() {
            tokio::time::sleep_until(self.next_read).await;
        }
        let queued = queue.len();
        let has_ended = self
            .worker
            .receive(session, queue, deadline)
            .await
            .map_err(explain)?;
        if has_ended {
            return Err(Fault::transient(
                "PostgreSQL has ended the stream of changes",
            ));
        }
        let bytes = queue.range(queued..).map(Bytes::len).sum();
        self.next_read = Instant::now() + self.pacing.wait_after(queue.len() - queued, bytes);
        Ok(())
    }

    /// The slot hears of `stored` after `keep_wal_for`, unless that `is_urgent`.
    pub fn confirm(&mut self, stored: Lsn, is_urgent: bool) {
        let now = Instant::now();
        let due = now + self.keep_wal_for;
        if self
            .stored
            .back()
            .is_none_or(|&(last_due, lsn)| lsn < stored && last_due + STATUS_EVERY <= due)
        {
            self.stored.push_back((due, stored));
        }
        while let Some((_, lsn)) = self.stored.pop_front_if(|(due, _)| *due <= now) {
            self.confirmed
                .send_modify(|confirmed| *confirmed = lsn.max(*confirmed));
        }
        if is_urgent {
            self.confirmed.send_replace(stored);
        }
    }

    /// Sends the last confirmation.
    pub async fn close(&mut self) {
        let confirmed = *self.confirmed.borrow();
        _ = tokio::time::timeout(STATUS_EVERY, send_status(&self.worker.sender(), confirmed)).await;
        self.worker.close().await;
    }
}

fn explain(error: WireError) -> Fault {
    let is_of_publication = error.is(&SqlState::UNDEFINED_OBJECT)
        || error.is(&SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE);
    let mut fault = Fault::from(error);
    if is_of_publication {
        fault.message += "; the slot has changes from before the publication was made; \
            to copy the tables again, run `headrace offsets FILE --reset earliest`";
        return fault.at(PUBLICATION);
    }
    fault
}
