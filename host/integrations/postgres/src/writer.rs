//! One lane's transactions. Each holds one append, and begins only once it agrees with the tables
//! as they are.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use headrace_core::{Append, AppendInput, Fault, Fence, Writer};

use crate::PostgresSink;
use crate::append::{PostgresAppend, UncommittedTransaction};
use crate::bookkeeping::OffsetTable;
use crate::connect::Session;
use crate::encode::Rows;
use crate::name::joined;
use crate::target::Target;
use crate::write::BinaryCopy;

/// How often the tables may change while one transaction tries to begin.
const MAX_BEGINS: usize = 10;

pub(crate) struct PostgresWriter<'a> {
    sink: &'a PostgresSink,
    lane_count: usize,
    /// Between the end of an append and its commit.
    transaction: Option<UncommittedTransaction>,
}

impl<'a> PostgresWriter<'a> {
    pub fn new(sink: &'a PostgresSink, lane_count: usize) -> Self {
        Self {
            sink,
            lane_count,
            transaction: None,
        }
    }

    /// Begins, unless a table is no longer as the rows assume.
    async fn try_begin(
        &self,
        session: &mut Session,
        targets: &[Arc<Target>],
        fence: Option<Fence<'_>>,
    ) -> Result<bool, Fault> {
        // The swap lies outside the savepoint, so that a claim can tell which backend holds the
        // offsets.
        let swap = fence.map(|fence| self.sink.offsets.advance(session, fence));
        let holds = targets
            .iter()
            .map(|target| target.table.lock_definition(session));
        // A computed float comes back as text, which must have every digit.
        let digits = if targets.iter().any(|target| !target.computed.is_empty()) {
            "SET LOCAL extra_float_digits = 3;"
        } else {
            ""
        };
        // Left to itself, the server would plan them anew each time.
        let script = format!(
            "SET LOCAL plan_cache_mode = force_generic_plan; {}; SET LOCAL plan_cache_mode TO DEFAULT; {digits} SAVEPOINT write",
            joined(swap.into_iter().chain(holds), "; ")
        );
        let answers = session.begin(&script).await?;
        let mut answers = answers.iter().map(|row| row.get(0));
        if fence.is_some() && answers.next() != Some(Some("t")) {
            return Err(OffsetTable::fenced());
        }
        Ok(answers.eq(targets
            .iter()
            .map(|target| Some(target.table.version.as_str()))))
    }

    /// Adds the columns that these rows need.
    async fn add_columns(&self, session: &mut Session, rows: &Rows) -> Result<(), Fault> {
        for (target, wanted) in rows.targets.iter().zip(&rows.wanted) {
            if wanted.is_empty() {
                continue;
            }
            let alter = wanted.add_to(&target.table.sql(), target.settings.column_types);
            let altered = session.atomically(&alter).await;
            altered.map_err(|failure| {
                target
                    .settings
                    .place(Fault::from(failure).at("sink.postgres.unknown_fields"))
            })?;
            tracing::info!(connector = %self.sink.connector, "ran {alter:?}");
        }
        Ok(())
    }
}

#[async_trait]
impl Writer for PostgresWriter<'_> {
    /// The fence is applied here, so a former owner finds out before it writes, and at no further
    /// round trip.
    async fn begin<'a>(
        &'a mut self,
        input: AppendInput<'a>,
    ) -> Result<Box<dyn Append + 'a>, Fault> {
        let AppendInput {
            records,
            encoded,
            fence,
        } = input;
        let sink = self.sink;
        for _ in 0..MAX_BEGINS {
            let routing = sink.route(records).await?;
            if self.lane_count > 1 && sink.needs_one_lane.load(Ordering::Relaxed) {
                return Err(Fault::transient(
                    "these tables need their rows in order; going on with one write at a time",
                ));
            }
            let copy = BinaryCopy::of(encoded, &routing);
            let rows = copy.is_none().then(|| {
                Rows::join(encoded, &routing)
                    .unwrap_or_else(|| Rows::encode(&records.to_vec(), &routing))
            });
            let mut session = sink.session().await?;
            session.expect_bytes(match &rows {
                Some(rows) => rows.text_bytes(),
                None => encoded.iter().map(|(_, tuples)| tuples.bytes).sum(),
            });
            let is_current = self
                .try_begin(&mut session, &routing.targets, fence)
                .await?;
            let lacks_columns = rows
                .iter()
                .flat_map(|rows| &rows.wanted)
                .any(|wanted| !wanted.is_empty());
            if is_current && !lacks_columns {
                let append = PostgresAppend::new(
                    sink,
                    session,
                    records,
                    routing,
                    copy,
                    rows,
                    &mut self.transaction,
                );
                return Ok(Box::new(append));
            }
            session.end("ROLLBACK").await?;
            if let Some(rows) = rows.filter(|_| is_current) {
                self.add_columns(&mut session, &rows).await?;
            }
            let mut tables = sink.tables.lock().unwrap();
            tables
                .targets
                .retain(|_, known| !routing.targets.iter().any(|used| Arc::ptr_eq(used, known)));
        }
        Err(Fault::transient(
            "the definition of the table keeps changing",
        ))
    }

    async fn commit(&mut self, _: Option<Fence<'_>>) -> Result<(), Fault> {
        match self.transaction.take() {
            Some(transaction) => transaction.commit(self.sink).await,
            None => Ok(()),
        }
    }
}
