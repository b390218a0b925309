//! Measures how far the connector is behind the WAL's end, and how much WAL its slot keeps.

use std::time::Duration;

use async_trait::async_trait;
use headrace_core::{Fault, Lag, Monitor};
use serde::Deserialize;

use super::catalog::END_OF_WAL;
use super::session::Session;
use super::slot::Slot;
use super::{Lsn, PostgresSource};
use crate::connect::Purpose;

const MEASURE_EVERY: Duration = Duration::from_secs(1);

/// The last figures of the server's.
#[derive(Clone, Copy, Default)]
pub(super) struct WalUsage {
    pub lag: Option<u64>,
    pub retained: Option<u64>,
}

pub(super) struct SlotMonitor<'a> {
    source: &'a PostgresSource,
    session: Option<Session>,
}

#[derive(Deserialize)]
struct End {
    lsn: Lsn,
}

impl<'a> SlotMonitor<'a> {
    pub fn new(source: &'a PostgresSource) -> Self {
        Self {
            source,
            session: None,
        }
    }

    /// Its figures are not counts of records, so they go to [`PostgresSource::wal_usage`].
    pub async fn measure_now(&mut self) -> Result<Lag, Fault> {
        let source = self.source;
        if source.settings.polls() {
            return Ok(Lag::new());
        }
        let mut session = match self.session.take() {
            Some(session) => session,
            None => Session::open(&source.dialer, Purpose::Queries).await?,
        };
        let slot = Slot::load(&mut session, &source.slot).await?;
        let end = session
            .select_one::<End>(&format!("SELECT {END_OF_WAL} AS lsn"))
            .await?
            .lsn;
        self.session = Some(session);
        let settled = source.read_progress.lock().unwrap().settled;
        let usage = slot.filter(|slot| !slot.is_invalid).map(|slot| WalUsage {
            lag: settled.or(slot.confirmed).map(|lsn| lsn.bytes_until(end)),
            retained: slot.restart.map(|lsn| lsn.bytes_until(end)),
        });
        *source.wal_usage.lock().unwrap() = usage.unwrap_or_default();
        Ok(Lag::new())
    }
}

#[async_trait]
impl Monitor for SlotMonitor<'_> {
    async fn measure(&mut self, _: &(dyn Fn() -> bool + Sync)) -> Result<Lag, Fault> {
        tokio::time::sleep(MEASURE_EVERY).await;
        self.measure_now().await
    }
}
