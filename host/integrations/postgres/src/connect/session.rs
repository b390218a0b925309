//! A connection that is checked out of the pool. Every request has a timeout, and a connection in
//! an unknown state is closed and not returned.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use deadpool::managed::Object;
use futures_util::SinkExt;
use futures_util::future::{join, try_join_all};
use headrace_core::Fault;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, SimpleQueryMessage, SimpleQueryRow};

use super::pool::{Connection, Manager};
use super::{Pool, watchdog};
use crate::PostgresSettings;
use crate::error::Failure;
use crate::name::literal;

/// After this a wait for a lock is reported as an outage, and tried again.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
/// If there is still no answer this long after the server's own timeout, the server counts as gone.
const GRACE: Duration = Duration::from_secs(10);
/// The time allowed for the network: a fixed part, and one second more for each so many bytes of
/// the request.
const MIN_TRANSFER: Duration = Duration::from_secs(8);
const SLOWEST_BYTES_A_SECOND: usize = 50_000;
/// Where the server has no limit of its own, it ends the transaction of a host that has been frozen
/// or cut off for this long. A live one is idle in a transaction only while it stores dead letters
/// in Kafka.
const ABANDONED_AFTER: &str = "60s";

pub(crate) type Parameter<'a> = (Box<dyn ToSql + Send + Sync + 'a>, Type);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plan {
    Cached,
    /// For a statement that searches the table, whose best plan changes as that grows.
    Fresh,
}

pub(crate) struct Session {
    /// `None` only during the drop.
    connection: Option<Object<Manager>>,
    pool: Arc<Pool>,
    settings: Arc<PostgresSettings>,
    is_between_transactions: bool,
    /// After a failover the connection still leads to the old server, and only a new one finds the
    /// new.
    is_read_only: bool,
    transfer: Duration,
    /// The requests that have had no answer from the server.
    unanswered: AtomicUsize,
}

impl Session {
    pub async fn new(pool: &Arc<Pool>, settings: &Arc<PostgresSettings>) -> Result<Self, Fault> {
        let connection = Some(pool.get().await?);
        Ok(Self {
            connection,
            pool: pool.clone(),
            settings: settings.clone(),
            is_between_transactions: true,
            is_read_only: false,
            transfer: MIN_TRANSFER,
            unanswered: AtomicUsize::new(0),
        })
    }

    /// Allows its requests the time to carry this many bytes over a slow network.
    pub fn expect_bytes(&mut self, bytes: usize) {
        self.transfer = MIN_TRANSFER + Duration::from_secs((bytes / SLOWEST_BYTES_A_SECOND) as u64);
    }

    fn connection(&self) -> &Connection {
        self.connection
            .as_ref()
            .expect("the session is not being dropped")
    }

    async fn in_time<T>(
        &self,
        request: impl Future<Output = Result<T, impl Into<Failure>>>,
    ) -> Result<T, Failure> {
        let limit = self.settings.statement_timeout.0 + GRACE;
        let watchdog = async {
            let watching = watchdog::watch(
                &self.pool,
                self.connection().backend.as_ref(),
                self.transfer,
            );
            let silent = |_| {
                Fault::transient(format!(
                    "PostgreSQL did not answer within {}s",
                    limit.as_secs()
                ))
            };
            tokio::time::timeout(limit, watching)
                .await
                .unwrap_or_else(silent)
        };
        self.unanswered.fetch_add(1, Ordering::Relaxed);
        let answer = tokio::select! {
            biased;
            answer = request => answer.map_err(Into::into),
            fault = watchdog => Err(fault.into()),
        };
        if !matches!(answer, Err(Failure::Fault(_))) {
            self.unanswered.fetch_sub(1, Ordering::Relaxed);
        }
        answer
    }

    /// Runs statements that take no parameters, in one round trip, and returns the rows of them
    /// all.
    pub async fn script(&self, sql: &str) -> Result<Vec<SimpleQueryRow>, Failure> {
        let messages = self
            .in_time(self.connection().client.simple_query(sql))
            .await?;
        Ok(messages
            .into_iter()
            .filter_map(|message| {
                if let SimpleQueryMessage::Row(row) = message {
                    Some(row)
                } else {
                    None
                }
            })
            .collect())
    }

    /// SQL for the next [`Self::begin`] that runs `statement` on these arguments, and plans it only
    /// once if it can.
    pub fn planned_once<const N: usize>(
        &mut self,
        statement: impl Fn([String; N]) -> String,
        arguments: [String; N],
    ) -> String {
        let Some(connection) = self.connection.as_mut().filter(|it| it.is_direct()) else {
            return statement(arguments);
        };
        let (text, prepared) = (
            statement(std::array::from_fn(|at| format!("${}", at + 1))),
            &mut connection.prepared,
        );
        let number = prepared
            .iter()
            .position(|known| *known == text)
            .unwrap_or(prepared.len());
        let execute = format!("EXECUTE headrace_{number} ({})", arguments.join(", "));
        if number < prepared.len() {
            return execute;
        }
        // If the script fails before it gets there, the connection is closed.
        prepared.push(text);
        format!(
            "PREPARE headrace_{number} AS {}; {execute}",
            prepared[number]
        )
    }

    /// Begins a transaction with this script. Settings are local to it, because a pooler keeps no
    /// others.
    pub async fn begin(&mut self, sql: &str) -> Result<Vec<SimpleQueryRow>, Failure> {
        self.is_between_transactions = false;
        let limit = self
            .settings
            .statement_timeout
            .0
            .as_millis()
            .min(i32::MAX as u128);
        let (lock_limit, zone) = (LOCK_TIMEOUT.as_millis(), literal(&self.settings.time_zone));
        let script = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {limit}; \
             SET LOCAL lock_timeout = {lock_limit}; SET LOCAL TimeZone = {zone}; SET LOCAL DateStyle = 'ISO, MDY'; \
             SET LOCAL jit = off; \
             SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit') \
                 WHEN 'off' THEN 'on' ELSE current_setting('synchronous_commit') END, true), \
             set_config('idle_in_transaction_session_timeout', coalesce( \
                 nullif(current_setting('idle_in_transaction_session_timeout'), '0'), '{ABANDONED_AFTER}'), true); {sql}"
        );
        let rows = self.script(&script).await;
        self.is_read_only |= rows
            .as_ref()
            .is_err_and(|failure| failure.is(&SqlState::READ_ONLY_SQL_TRANSACTION));
        Ok(rows?.split_off(1))
    }

    /// Runs a script that ends the transaction.
    pub async fn end(&mut self, sql: &str) -> Result<(), Failure> {
        if !self.connection().is_direct() {
            self.connection().client.statement_cache.clear();
        }
        self.script(sql).await?;
        self.is_between_transactions = true;
        Ok(())
    }

    /// A whole transaction in one message, so that a host that freezes meanwhile holds no lock.
    pub async fn atomically(&mut self, sql: &str) -> Result<Vec<SimpleQueryRow>, Failure> {
        let rows = self.begin(&format!("{sql}; COMMIT")).await;
        match rows {
            Ok(_) => self.is_between_transactions = true,
            Err(Failure::Server(_)) => _ = self.end("ROLLBACK").await,
            Err(Failure::Fault(_)) => {}
        }
        rows
    }

    pub async fn query(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
        plan: Plan,
    ) -> Result<Vec<Row>, Failure> {
        let Connection {
            client, backend, ..
        } = self.connection();
        let typed: Vec<_> = parameters
            .iter()
            .map(|(value, kind)| (&**value as &(dyn ToSql + Sync), kind.clone()))
            .collect();
        if plan == Plan::Fresh || backend.is_none() {
            return self.in_time(client.query_typed(sql, &typed)).await;
        }
        let (values, types): (Vec<_>, Vec<_>) = typed.into_iter().unzip();
        self.in_time(async {
            client
                .query(&client.prepare_typed_cached(sql, &types).await?, &values)
                .await
        })
        .await
    }

    /// Runs a statement for each row of parameters, and `undo` after each, without waiting for an
    /// answer in between. Returns the server's error for each row.
    pub async fn try_each(
        &self,
        sql: &str,
        types: &[Type],
        rows: &[Vec<impl ToSql + Sync>],
        undo: &str,
    ) -> Result<Vec<Option<Box<DbError>>>, Failure> {
        let client = &self.connection().client;
        let statement = &self
            .in_time(client.prepare_typed_cached(sql, types))
            .await?;
        let mut tries = Vec::new();
        for row in rows {
            // The driver sends each request when it is first polled, so these two stay together.
            tries.push(async move {
                let (outcome, undone) = join(
                    client.execute_raw(statement, row),
                    client.batch_execute(undo),
                )
                .await;
                undone.map_err(|error| Fault::from(Failure::from(error)))?;
                match outcome.map_err(Failure::from) {
                    Ok(_) => Ok(None),
                    Err(Failure::Server(error)) => Ok(Some(error)),
                    Err(failure) => Err(failure),
                }
            });
        }
        self.in_time(try_join_all(tries)).await
    }

    pub async fn copy(
        &self,
        sql: &str,
        chunks: impl Iterator<Item = Bytes>,
    ) -> Result<(), Failure> {
        let client = &self.connection().client;
        self.in_time(async {
            // The driver cannot go on after a COPY that is refused before it begins.
            let begun = async { client.copy_in(&client.prepare_cached(sql).await?).await };
            let mut sink = std::pin::pin!(
                begun
                    .await
                    .map_err(|error| Fault::from(Failure::from(error)))?
            );
            for chunk in chunks {
                sink.feed(chunk).await?;
            }
            sink.finish().await?;
            Ok::<_, Failure>(())
        })
        .await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take() else {
            return;
        };
        let is_answered = *self.unanswered.get_mut() == 0;
        if is_answered && self.is_between_transactions && !self.is_read_only {
            connection.idle_since = Instant::now();
            drop(connection);
        } else {
            // Closing the connection is what undoes its transaction.
            let backend = Object::take(connection).backend;
            backend
                .into_iter()
                .filter(|_| !is_answered)
                .for_each(|backend| self.pool.note_orphan(backend));
        }
        self.pool.publish();
    }
}
