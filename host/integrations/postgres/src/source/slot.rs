//! The replication slot, and the WAL that it belongs to.

use headrace_core::Fault;
use postgres_protocol::escape::escape_identifier;
use serde::Deserialize;

use super::Lsn;
use super::catalog::Server;
use super::session::{Session, Worker};
use crate::name::literal;

#[derive(Deserialize)]
pub(super) struct Slot {
    /// Whether it decodes this database with `pgoutput`.
    pub is_pgoutput_here: bool,
    /// Whether the server has removed WAL or catalog rows that it needs.
    pub is_invalid: bool,
    /// It will not send the transactions that commit before this.
    pub confirmed: Option<Lsn>,
    /// The server keeps the WAL from here on.
    pub restart: Option<Lsn>,
    pub reader_pid: Option<i32>,
    pub reader_name: Option<String>,
}

impl Slot {
    pub async fn load(session: &mut Session, name: &str) -> Result<Option<Self>, Fault> {
        // Later versions have more columns that tell of an invalid slot.
        let query = format!(
            "SELECT (plugin = 'pgoutput' AND database = current_database()) IS TRUE AS is_pgoutput_here,
                (wal_status = 'lost' OR to_json(slot)->>'conflicting' = 'true'
                    OR to_json(slot)->>'invalidation_reason' IS NOT NULL) IS TRUE AS is_invalid,
                confirmed_flush_lsn AS confirmed, restart_lsn AS restart, active_pid AS reader_pid,
                (SELECT application_name FROM pg_stat_activity WHERE pid = active_pid) AS reader_name
            FROM pg_replication_slots slot WHERE slot_name = {}",
            literal(name)
        );
        Ok(session.select(&query).await?.pop())
    }

    pub async fn drop(session: &mut Session, name: &str) -> Result<(), Fault> {
        session
            .run(&format!(
                "SELECT pg_drop_replication_slot({})",
                literal(name)
            ))
            .await?;
        Ok(())
    }
}

/// Creates a slot, and returns the place from which it sends changes. `worker` is then in a
/// transaction that sees just the changes before that place.
///
/// Without a `name`, the slot is dropped again at once.
pub(super) async fn take_snapshot(
    worker: &mut Worker,
    session: &mut Session,
    server: &Server,
    name: Option<&str>,
) -> Result<Lsn, Fault> {
    let temporary = format!("headrace_snapshot_{}", worker.pid);
    let create = match name.map(escape_identifier) {
        None => format!("{temporary} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT"),
        Some(name) if server.version >= 17 && !server.is_replica => {
            format!("{name} LOGICAL pgoutput (SNAPSHOT 'use', FAILOVER true)")
        }
        Some(name) => format!("{name} LOGICAL pgoutput USE_SNAPSHOT"),
    };
    headrace_core::waiting_for(
        "the source's open transactions to end, so that a snapshot can begin",
    );
    worker
        .run(session, "BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")
        .await?;
    let created = worker
        .run(session, &format!("CREATE_REPLICATION_SLOT {create}"))
        .await;
    let created = created.map_err(|error| Fault::from(error).at("source.postgres.slot"))?;
    if name.is_none() {
        worker
            .run(session, &format!("DROP_REPLICATION_SLOT {temporary}"))
            .await?;
    }
    created.concat().get(1).map_or("", String::as_str).parse()
}

/// Which WAL the server writes. A copy of a server has the same `system`, and after a failover or a
/// recovery it has a new `timeline`.
pub(super) struct WalIdentity {
    pub system: String,
    pub timeline: u32,
    /// Each earlier timeline, and the place where this one's history left it.
    branches: Vec<(u32, Lsn)>,
}

impl WalIdentity {
    /// `session` must be one for replication.
    pub async fn load(session: &mut Session) -> Result<Self, Fault> {
        let mut identity = session.run("IDENTIFY_SYSTEM").await?.concat().into_iter();
        let system = identity.next().unwrap_or_default();
        let timeline = identity.next().and_then(|it| it.parse().ok()).unwrap_or(1);
        let mut branches = Vec::new();
        if timeline > 1 {
            // A server that was upgraded or restored may have no history file.
            let history = session.run(&format!("TIMELINE_HISTORY {timeline}")).await;
            let history = history
                .ok()
                .and_then(|rows| rows.concat().pop())
                .unwrap_or_default();
            branches.extend(history.lines().filter_map(|line| {
                let mut words = line.split_whitespace();
                Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?))
            }));
        }
        Ok(Self {
            system,
            timeline,
            branches,
        })
    }

    /// Whether the server's WAL, which ends at `end`, has all of `timeline` up to `lsn`.
    pub fn includes(&self, timeline: u32, lsn: Lsn, end: Lsn) -> bool {
        let mut ends = self.branches.iter().copied().chain([(self.timeline, end)]);
        ends.any(|(known, end)| known == timeline && lsn <= end)
    }
}
