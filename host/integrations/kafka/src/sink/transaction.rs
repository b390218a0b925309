//! A Kafka transaction that commits the source's checkpoints with the records.

use std::time::{Duration, Instant};

use headrace_core::{Fault, Fence, Offset, OwnerToken};
use rdkafka::producer::Producer as _;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::offset_topic::OffsetTopic;
use super::{KafkaSink, as_sink_fault};
use crate::KafkaSource;
use crate::client::commit::advanced;
use crate::client::offset_list::to_list;
use crate::client::producer::{CALL_TIMEOUT, Producer};
use crate::source::position::partition_of;

/// A search for bad records that takes longer goes on in a new transaction, well before this one
/// would time out.
const MAX_OPEN: Duration = Duration::from_secs(10);

/// Where a transaction commits its checkpoints, and so what fences it.
enum CheckpointPlace<'a> {
    /// The source's consumer group. `id` is the producer's `transactional.id`.
    Group { source: &'a KafkaSource, id: String },
    Topic {
        topic: &'a OffsetTopic,
        owner: OwnerToken,
    },
}

/// It begins with its first record. Dropping it aborts it.
pub(super) struct Transaction<'a> {
    sink: &'a KafkaSink,
    checkpoints: CheckpointPlace<'a>,
    /// It is taken from the idle ones, and goes back there.
    producer: Option<Producer>,
    open_since: Option<Instant>,
    pub has_aborted: bool,
    _in_use: TaskTrackerToken,
}

impl<'a> Transaction<'a> {
    /// `None` if the sink has no place for checkpoints.
    pub fn new(sink: &'a KafkaSink, owner: OwnerToken) -> Option<Self> {
        let (checkpoints, producer) = match (&sink.source, &sink.offsets) {
            (Some(source), _) => {
                let (id, producer) = sink.take_idle_producer(&source.cluster.group);
                (CheckpointPlace::Group { source, id }, producer)
            }
            (None, topic) => (
                CheckpointPlace::Topic {
                    topic: topic.as_ref()?,
                    owner,
                },
                None,
            ),
        };
        Some(Self {
            sink,
            checkpoints,
            producer,
            open_since: None,
            has_aborted: false,
            _in_use: sink.in_use.token(),
        })
    }

    pub fn is_old(&self) -> bool {
        self.open_since
            .is_some_and(|since| since.elapsed() > MAX_OPEN)
    }

    /// The producer, in an open transaction.
    pub async fn producer(&mut self) -> Result<Producer, Fault> {
        let producer = match self.producer.clone() {
            Some(producer) if self.open_since.is_some() => return Ok(producer),
            Some(producer) if !producer.is_broken() => {
                producer.refresh_token().await.map(|()| producer)?
            }
            _ => match &self.checkpoints {
                CheckpointPlace::Group { id, .. } => {
                    self.sink.producers.transactional(id, &[]).await?
                }
                CheckpointPlace::Topic { topic, owner } => topic.take_producer(*owner).await?,
            },
        };
        self.producer = Some(producer.clone());
        self.open_since = Some(Instant::now());
        producer
            .call("begin a transaction", |it| it.begin_transaction())
            .await?;
        Ok(producer)
    }

    /// After a refused batch librdkafka's sequence numbers have a gap, so the producer goes too.
    pub fn abort(&mut self) -> impl Future<Output = Result<(), Fault>> + use<> {
        let producer = self.producer.take_if(|_| self.open_since.take().is_some());
        self.has_aborted |= producer.is_some();
        async move {
            let Some(producer) = producer else {
                return Ok(());
            };
            let aborted = producer
                .call("abort a transaction", |it| {
                    it.abort_transaction(CALL_TIMEOUT)
                })
                .await;
            // Dropping it waits for its threads.
            tokio::task::spawn_blocking(|| drop(producer));
            aborted.map_err(as_sink_fault)
        }
    }

    pub async fn commit(mut self, fence: Fence<'_>) -> Result<(), Fault> {
        let producer = self.producer().await.map_err(as_sink_fault)?;
        match &self.checkpoints {
            CheckpointPlace::Group { source, .. } => {
                commit_to_group(&producer, source, fence).await?
            }
            CheckpointPlace::Topic { topic, .. } => topic.advance(&producer, fence).await?,
        }
        self.open_since = None;
        Ok(())
    }
}

async fn commit_to_group(
    producer: &Producer,
    source: &KafkaSource,
    fence: Fence<'_>,
) -> Result<(), Fault> {
    let membership = source
        .memberships
        .lock()
        .unwrap()
        .get(&fence.token)
        .cloned();
    let membership =
        membership.ok_or_else(|| Fault::transient("this task has lost its place in the group"))?;
    let offsets = fence
        .advances
        .iter()
        .map(|advance| (partition_of(&advance.split), Offset(advance.to.sequence)));
    let commits = advanced(&membership.commits, &offsets.collect());
    // Two calls, so that a write that is abandoned commits only if the next owner will wait to
    // see how it ends.
    let add = producer.call("add the offsets to a transaction", move |it| {
        it.send_offsets_to_transaction(&to_list(&commits)?, &membership.group, CALL_TIMEOUT)
    });
    add.await.map_err(as_sink_fault)?;
    producer
        .call("commit a transaction", |it| {
            it.commit_transaction(CALL_TIMEOUT)
        })
        .await
        .map_err(as_sink_fault)
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        // Until an open transaction ends, it holds up the topic's readers.
        if self.open_since.is_some() {
            let abort = self.abort();
            match self.checkpoints {
                // When the sink closes it makes a new producer of this id, which aborts too.
                CheckpointPlace::Group { .. } => _ = tokio::spawn(abort),
                // A new producer would fence the next owner, so the sink waits for this abort.
                CheckpointPlace::Topic { .. } => _ = self.sink.in_use.spawn(abort),
            }
        }
        match (&mut self.checkpoints, self.producer.take()) {
            (CheckpointPlace::Group { id, .. }, producer) => {
                self.sink
                    .idle
                    .lock()
                    .unwrap()
                    .push((std::mem::take(id), producer));
            }
            (CheckpointPlace::Topic { topic, owner }, Some(producer)) => {
                topic.give_back(*owner, producer)
            }
            (CheckpointPlace::Topic { .. }, None) => {}
        }
    }
}
