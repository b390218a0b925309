//! The way of a batch: decode, transform, write, store the dead letters, commit, count.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Semaphore;

use crate::gathered::Gathered;
use crate::isolate::write_around_bad_records;
use crate::metrics::ConnectorMetrics;
use crate::settings::{BatchLimits, Formats};
use crate::{
    BadRecords, Batch, Cause, DeadLetter, Fault, Fence, Positions, Record, Screened, Sink, Stage, Throttle, Token,
    Transform,
};

/// All that the tasks of one connector share.
pub struct Pipeline {
    pub name: String,
    pub limits: BatchLimits,
    pub sink: Arc<dyn Sink>,
    pub metrics: ConnectorMetrics,
    formats: Formats,
    transforms: Vec<Box<dyn Transform>>,
    bad_records: BadRecords,
    /// Each connector has its own turns at the cores, so a stuck plugin holds up no other.
    turns: Arc<Semaphore>,
    warnings: Throttle,
}

/// Who delivers, and from where.
pub(crate) struct Delivery {
    pub task: usize,
    pub token: Token,
    pub settled: Positions,
}

impl Pipeline {
    pub fn new(
        name: &str,
        formats: Formats,
        transforms: Vec<Box<dyn Transform>>,
        sink: Arc<dyn Sink>,
        bad_records: BadRecords,
        limits: BatchLimits,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (turns, metrics) = (Arc::new(Semaphore::new(cores)), ConnectorMetrics::new(name));
        let warnings = Throttle::default();
        Self { name: name.into(), limits, sink, metrics, formats, transforms, bad_records, turns, warnings }
    }

    /// Decodes and transforms on a thread of its own; several batches do so at once.
    pub(crate) async fn prepare(self: Arc<Self>, mut batch: Batch) -> Result<Batch, Fault> {
        let turn = self.turns.clone().acquire_owned().await;
        let work = move || {
            let _turn = turn;
            batch.decode(self.formats);
            for transform in &self.transforms {
                let _timer = self.metrics.transform_duration.start_timer();
                batch.transform(transform.as_ref())?;
            }
            Ok(batch)
        };
        tokio::task::spawn_blocking(work).await?
    }

    /// A database that went back in time, as in a failover, is otherwise noticed only by the next write.
    pub(crate) async fn audit(&self, delivery: &Delivery) -> Result<(), Fault> {
        let Some(ledger) = self.sink.ledger() else { return Ok(()) };
        let stored = ledger.read().await?;
        match delivery
            .settled
            .iter()
            .find(|&(partition, &at)| stored.get(partition).is_none_or(|stored| stored.offset < at))
        {
            Some((partition, _)) => {
                Err(Fault::transient(format!("the sink has lost records of {partition}; reading them again")))
            }
            None => Ok(()),
        }
    }

    /// Settles prepared batches in one transaction, and moves `delivery.settled` past them.
    pub(crate) async fn deliver(&self, batches: &[Batch], delivery: &mut Delivery) -> Result<(), Fault> {
        let mut gathered = Gathered::from(batches);
        let mut outcome = Ok(());
        // Under `stop`, what precedes the first bad record still lands.
        while let Some((origin, stage, cause)) = self.settle(&mut gathered, delivery).await? {
            let Record { topic, partition, offset, .. } = gathered.sources[origin];
            let message = format!("stopped at offset {offset} of {topic}[{partition}] ({}): {cause}", stage.name());
            outcome = Err(Fault::setting("errors.on_bad_record", message));
            gathered.truncate(origin);
        }
        outcome
    }

    /// Commits, unless it returns a bad record that the connector must stop at.
    async fn settle(
        &self,
        gathered: &mut Gathered<'_>,
        delivery: &mut Delivery,
    ) -> Result<Option<(usize, Stage, Cause)>, Fault> {
        let advances = gathered.advances(&delivery.settled);
        if advances.is_empty() {
            return Ok(None);
        }
        let Gathered { sources, results, origins, bad, .. } = gathered;
        let started = Instant::now();
        let fence = self.sink.ledger().map(|_| Fence { token: delivery.token, advances: &advances });
        let mut transaction = self.sink.begin(results, fence).await?;

        let mut wanted = vec![true; results.len()];
        for (index, screened) in transaction.screened() {
            wanted[index] = false;
            if let Screened::Bad(cause) = screened {
                bad.entry(origins[index]).or_insert((Stage::Sink, cause));
                wanted[origins.partition_point(|&o| o < origins[index])
                    ..origins.partition_point(|&o| o <= origins[index])]
                    .fill(false);
            }
        }
        let indices: Vec<usize> = (0..results.len()).filter(|&index| wanted[index]).collect();
        let refused = write_around_bad_records(transaction.as_mut(), &indices, origins).await?;
        let written = indices.chunk_by(|&a, &b| origins[a] == origins[b]).count() - refused.len();
        bad.extend(refused.into_iter().map(|(origin, cause)| (origin, (Stage::Sink, cause))));

        if let (BadRecords::Stop, Some((&origin, (stage, cause)))) = (&self.bad_records, bad.first_key_value()) {
            return Ok(Some((origin, *stage, cause.clone())));
        }
        let (connector, task) = (self.name.as_str(), delivery.task);
        let letters: Vec<_> = std::mem::take(bad)
            .into_iter()
            .map(|(origin, (stage, cause))| DeadLetter { record: sources[origin], connector, task, stage, cause })
            .collect();
        let stored = match &self.bad_records {
            _ if letters.is_empty() => &[][..],
            BadRecords::Store(store) => store.store(&letters).await.map(|()| &letters)?,
            BadRecords::StoreInSink => transaction.store(&letters).await.map(|()| &letters)?,
            BadRecords::Skip | BadRecords::Stop => &[],
        };
        transaction.commit().await?;

        self.metrics.settled(sources, written, stored, started.elapsed());
        self.warn_of(&letters);
        delivery.settled.extend(advances.iter().map(|advance| (advance.partition.clone(), advance.to)));
        Ok(None)
    }

    fn warn_of(&self, letters: &[DeadLetter]) {
        let fate = if matches!(self.bad_records, BadRecords::Skip) { "skipped" } else { "dead-lettered" };
        for DeadLetter { record, connector, stage, cause, .. } in letters {
            if let Some(unlogged) = self.warnings.admit() {
                let (Record { topic, partition, offset, .. }, stage) = (record, stage.name());
                let unlogged = Some(unlogged).filter(|&count| count > 0);
                tracing::warn!(%connector, %topic, partition, %offset, %stage, unlogged, "{fate} a bad record: {cause}");
            }
        }
    }
}
