//! Waits for the transactions that are open at one moment.
//!
//! Each holds a lock on its virtual id from its start, before it has written anything, and every user
//! may see those locks.

use std::time::Duration;

use headrace_core::Fault;
use serde::Deserialize;
use tokio::time::Instant;

use crate::source::ownership::WORKER;
use crate::source::session::Session;

const REPORT_AFTER: Duration = Duration::from_secs(5);

#[derive(Deserialize, PartialEq, Eq)]
struct OpenTransaction {
    id: String,
    /// In words.
    holder: String,
}

pub(super) struct OpenTransactions {
    open: Vec<OpenTransaction>,
    /// A transaction that is prepared has left its session, and has still to commit. So those are
    /// looked for once the sessions' have ended.
    are_prepared: bool,
    since: Instant,
}

/// A vacuum writes no rows, and neither does a worker of any Headrace source.
async fn in_sessions(session: &mut Session) -> Result<Vec<OpenTransaction>, Fault> {
    let query = format!(
        "WITH locks AS (SELECT * FROM pg_locks WHERE granted)
        SELECT virtualxid AS id, 'the open transaction of process ' || pid AS holder FROM locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock' AND datname = current_database() AND usesysid IS NOT NULL
            AND pid <> pg_backend_pid() AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
            AND pid NOT IN (SELECT pid FROM locks WHERE locktype = 'advisory' AND classid = {WORKER}::oid AND objsubid = 2 AND pid IS NOT NULL)"
    );
    session.select(&query).await
}

async fn prepared(session: &mut Session) -> Result<Vec<OpenTransaction>, Fault> {
    let query = "SELECT transaction::text AS id, 'the prepared transaction ' || quote_literal(gid) AS holder
        FROM pg_prepared_xacts WHERE database = current_database()";
    session.select(query).await
}

impl OpenTransactions {
    pub async fn now(session: &mut Session) -> Result<Self, Fault> {
        Ok(Self {
            open: in_sessions(session).await?,
            are_prepared: false,
            since: Instant::now(),
        })
    }

    pub async fn have_ended(&mut self, session: &mut Session) -> Result<bool, Fault> {
        if !self.open.is_empty() {
            let still = if self.are_prepared {
                prepared(session).await?
            } else {
                in_sessions(session).await?
            };
            self.open.retain(|transaction| still.contains(transaction));
        }
        if self.open.is_empty() && !self.are_prepared {
            self.open = prepared(session).await?;
            self.are_prepared = true;
        }
        Ok(self.open.is_empty())
    }

    pub fn obstacle(&self) -> Option<String> {
        let waited = Some(self.since.elapsed()).filter(|&waited| waited > REPORT_AFTER)?;
        Some(format!(
            "the poll has waited {}s for {} in the source, which may yet add rows",
            waited.as_secs(),
            self.open.first()?.holder
        ))
    }
}
