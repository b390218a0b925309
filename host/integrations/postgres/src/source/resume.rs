//! Decides where change capture goes on, and refuses a position that would lose changes.

use std::sync::Arc;

use headrace_core::Fault;

use super::position::{CapturePosition, StreamPlace};
use super::settings::Snapshot;
use super::setup::{PUBLICATION, SLOT, Setup};
use super::slot::WalIdentity;
use super::{Lsn, PostgresSource};

const COPY_AGAIN: &str = "to copy the tables again, run `headrace offsets FILE --reset earliest`";
const SKIP: &str = "to go on from the present without them, `--reset latest`";
const ACCEPT: &str = "to go on from the slot all the same, `--reset committed`";

impl PostgresSource {
    /// Fails if reading on from `stored` would miss changes. It changes nothing.
    pub(super) fn verify(
        &self,
        stored: Option<&CapturePosition>,
        setup: &Setup,
        wal: &WalIdentity,
    ) -> Result<(), Fault> {
        let (name, publication) = (&self.slot, &setup.publication);
        let at_slot = |why: String| Err(Fault::setting(SLOT, why));
        if let Some(slot) = &setup.slot {
            if slot.is_invalid {
                return at_slot(format!(
                    "the server has invalidated the slot {name}, as it does beyond max_slot_wal_keep_size, and its changes are lost; {COPY_AGAIN}; {SKIP}"
                ));
            }
            if !publication.exists {
                return Err(Fault::setting(
                    PUBLICATION,
                    format!(
                        "the slot {name} exists and the publication {} does not, and a slot cannot read a publication that is younger than it; \
                     name the publication that it was read with; or {COPY_AGAIN}",
                        publication.name
                    ),
                ));
            }
        }
        let Some(stored) = stored.filter(|stored| stored.place.lsn != Lsn::NONE) else {
            return Ok(());
        };
        let lsn = stored.place.lsn;
        let Some(slot) = &setup.slot else {
            return at_slot(format!(
                "the slot {name} is gone, and with it the changes since {lsn}; {COPY_AGAIN}; {SKIP}"
            ));
        };
        if stored.system != wal.system {
            return at_slot(format!(
                "the stored position is of another server (system {}, and this is {}); {COPY_AGAIN}; {ACCEPT}",
                stored.system, wal.system
            ));
        }
        if !wal.includes(stored.timeline, lsn, setup.server.end) {
            return at_slot(format!(
                "the sink has changes up to {lsn} that the server has lost, as in a failover to a replica that was behind; {COPY_AGAIN}; {ACCEPT}"
            ));
        }
        if let Some(confirmed) = slot.confirmed.filter(|&confirmed| confirmed > lsn) {
            return at_slot(format!(
                "the slot {name} is at {confirmed} and the stored position at {lsn}, so the changes in between are lost; \
                 either another program has read the slot, or the sink has gone back in time; {COPY_AGAIN}; {ACCEPT}"
            ));
        }
        for table in &setup.tables {
            if stored
                .recorded_entry_of(table.oid)
                .is_some_and(|known| Some(known) != setup.publication_entry(table))
            {
                return Err(Fault::setting(
                    PUBLICATION,
                    format!(
                        "{} was taken out of the publication {}, or its filter was changed, so changes may be missing; \
                     to copy it again, run `headrace offsets FILE --reset earliest --topic {}`; {ACCEPT}",
                        table.sql,
                        publication.name,
                        self.topic_of(&setup.server, table)
                    ),
                ));
            }
        }
        Ok(())
    }

    /// The position to start from, once the publication has all tables.
    pub(super) fn starting_position(
        &self,
        stored: Option<CapturePosition>,
        setup: &Setup,
        wal: &WalIdentity,
    ) -> CapturePosition {
        let confirmed = setup.slot.as_ref().and_then(|slot| slot.confirmed);
        let takes_over = stored.is_none() && confirmed.is_some();
        let mut position = stored.unwrap_or_default();
        position.system.clone_from(&wal.system);
        position.timeline = wal.timeline;
        if position.place.lsn == Lsn::NONE {
            position.place = StreamPlace::before(confirmed.unwrap_or(Lsn::NONE));
        }
        position.retain_tables(|oid| setup.tables.iter().any(|table| table.oid == oid));
        if takes_over || self.settings.snapshot == Snapshot::Never {
            position.skip_snapshots(setup);
        }
        if takes_over {
            tracing::warn!(
                connector = %self.connector,
                "found no stored position, so it reads on from {} in the slot {}, with no snapshot",
                position.place.lsn,
                self.slot
            );
        }
        position
    }
}

impl CapturePosition {
    /// Counts every table as copied.
    pub(super) fn skip_snapshots(&mut self, setup: &Setup) {
        let entries = setup
            .tables
            .iter()
            .filter_map(|table| Some((table.oid, setup.publication_entry(table)?)));
        self.copied = Arc::new(entries.collect());
        self.copying = None;
    }
}
