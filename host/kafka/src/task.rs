//! A task: the thread that carries one group member's records into the pipeline, and commits what is settled.
//!
//! Work comes in stretches. A rebalance or a fault ends one, and the next starts afresh from the settled positions.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use headrace_core::{Batch, Fault, Flow, Partition, Pipeline, Positions, Reporter, State, Token};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use tokio::runtime::Handle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::client::{Context, classify};
use crate::cluster::TopicIds;
use crate::member::{Interruption, Member, TICK};
use crate::prefetch::Message;
use crate::resume::{Resumption, resume};
use crate::source::KafkaSource;

const COMMIT_EVERY: Duration = Duration::from_secs(1);
/// How long the batches in flight may take to settle at the end of a stretch.
pub(crate) const DRAIN: Duration = Duration::from_secs(15);
/// Shorter than librdkafka's wait after a failed fetch.
const SILENCE: Duration = Duration::from_millis(400);
const LEAVE: Duration = Duration::from_secs(5);

pub(crate) struct Task {
    pub number: usize,
    pub source: Arc<KafkaSource>,
    pub pipeline: Arc<Pipeline>,
    pub reporter: Reporter,
    pub stop: CancellationToken,
    /// What is settled in the partitions that are held.
    pub reached: Positions,
}

impl Task {
    pub fn run(mut self) {
        while let Err(fault) = self.join() {
            let wait = self.reporter.fault(fault);
            if Handle::current().block_on(self.stop.run_until_cancelled(sleep(wait))).is_none() {
                break;
            }
        }
    }

    /// Is a member of the group until it is stopped or its consumer breaks.
    fn join(&mut self) -> Result<(), Fault> {
        let settings = &self.source.settings;
        let mut config = settings.consumer();
        config.set("group.id", &self.source.cluster.group);
        if let Some(instance) = settings.property("group.instance.id").filter(|_| self.number > 0) {
            config.set("group.instance.id", format!("{instance}-{}", self.number));
        }
        let mut consumer: BaseConsumer<_> = config
            .create_with_context(Context::new(&self.pipeline.name))
            .map_err(|error| Fault::setting("source.kafka.properties", error.to_string()))?;
        let news = consumer.context().news.clone();
        consumer.set_nonempty_callback(move || news.notify_one());
        let mut member = Member::new(
            &consumer,
            self.source.topics.subscribe(),
            self.stop.clone(),
            self.source.cluster.login.clone(),
        );
        let outcome = self.serve(&mut member);
        self.reached.clear();
        self.publish(None);
        // Dropping a consumer can hang, and does for certain until it has left.
        if member.leave(LEAVE) {
            std::thread::spawn(|| drop(consumer));
        } else {
            std::mem::forget(consumer);
        }
        outcome
    }

    fn serve(&mut self, member: &mut Member) -> Result<(), Fault> {
        let mut backoff = Duration::ZERO;
        loop {
            let Err(interruption) =
                member.wait(sleep(std::mem::take(&mut backoff))).and_then(|()| self.stretch(member));
            match interruption {
                Interruption::Stop => return Ok(()),
                Interruption::Broken(fault) => return Err(fault),
                Interruption::Fault(fault) => backoff = self.reporter.fault(fault),
                Interruption::Rebalance => {
                    member.rebalance()?;
                    self.reached
                        .retain(|partition, _| member.held.as_ref().is_some_and(|held| held.contains(partition)));
                    self.publish(None);
                }
            }
        }
    }

    fn stretch(&mut self, member: &mut Member) -> Result<Infallible, Interruption> {
        let held: Vec<Partition> = member.held.iter().flatten().cloned().collect();
        if held.is_empty() {
            member.await_assignment()?;
            self.reporter.well(State::Standby);
            self.publish(Some(&Positions::new()));
            loop {
                member.poll(Duration::ZERO)?;
                member.doze(self.source.settings.thrift());
            }
        }
        let source = &self.source;
        let start =
            member.wait(resume(&source.cluster, &self.pipeline, source.settings.start, &held, &self.reached))??;
        let marks = self.pipeline.sink.ledger().map(|_| &start.topic_ids);
        if !start.uncommitted.is_empty() {
            member.commit(&start.uncommitted, marks, CommitMode::Sync)?;
        }
        member.seek(&start.positions)?;
        tracing::debug!(connector = %self.pipeline.name, task = self.number, "reading from {:?}", start.positions);

        self.vouch(member, start.token);
        let flow = Flow::new(
            self.pipeline.clone(),
            self.number,
            &self.reporter,
            start.token,
            start.positions.clone(),
            start.lanes,
        );
        let Err(interruption) = self.pump(member, &flow, &start, marks);
        self.vouch(member, start.token);
        let (settled, fault) = Handle::current().block_on(flow.finish(DRAIN));
        self.source.memberships.lock().unwrap().remove(&start.token);
        if let Some(fault) = fault.filter(|_| !matches!(interruption, Interruption::Fault(_))) {
            self.reporter.fault(fault);
        }
        if settled != start.positions
            && !self.pipeline.sink.commits_offsets()
            && let Err(fault) = member.commit(&settled, marks, CommitMode::Sync)
        {
            tracing::warn!(connector = %self.pipeline.name, "{fault}");
        }
        self.publish(Some(&settled));
        self.reached = settled;
        Err(interruption)
    }

    fn pump(
        &mut self,
        member: &mut Member,
        flow: &Flow,
        start: &Resumption,
        marks: Option<&TopicIds>,
    ) -> Result<Infallible, Interruption> {
        let runtime = Handle::current();
        let (mut read, mut committed) = (start.positions.clone(), start.positions.clone());
        let (mut next_report, mut next_commit) = (Instant::now(), Instant::now());
        let (started, mut heard, mut is_idle) = (Instant::now(), BTreeMap::new(), false);
        loop {
            if is_idle {
                member.doze(self.source.settings.thrift());
            }
            member.poll(Duration::ZERO)?;
            let mut was_empty = false;
            if runtime.block_on(flow.has_room(TICK))? {
                let messages =
                    member.prefetch.take(self.pipeline.batch_records(), if is_idle { Duration::ZERO } else { TICK });
                was_empty = messages.is_empty();
                is_idle &= was_empty;
                self.source.has_read.fetch_or(!was_empty, Ordering::Relaxed);
                // A topic that is deleted and created again falls silent, and then its offsets mean other records.
                let runs = messages.chunk_by(Message::is_from_the_partition_of).filter_map(|run| run[0].partition());
                let was_silent = |partition: &Partition| {
                    heard.insert(partition.topic.clone(), Instant::now()).unwrap_or(started).elapsed() > SILENCE
                };
                let woken: Vec<_> = runs.filter(was_silent).collect();
                if !woken.is_empty() {
                    let current = member.wait(self.source.cluster.topic_ids(&woken))??;
                    self.source.topic_ids.lock().unwrap().extend(current);
                    self.source.verify(&start.topic_ids).map_err(Interruption::Broken)?;
                }
                self.submit(&messages, flow, &mut read)?;
            }
            let now = Instant::now();
            if now < next_report {
                continue;
            }
            next_report = now + TICK / 2;
            let settled = flow.settled();
            self.source.verify(&start.topic_ids).map_err(Interruption::Broken)?;
            self.publish(Some(&settled));
            // After a fault, only progress shows that it has passed.
            let moves = |(partition, &at)| at > start.positions[partition] || at >= start.ends[partition];
            if self.reporter.is_well() || settled.iter().all(moves) {
                self.reporter.well(State::Running);
            }
            is_idle = was_empty && settled == read && settled == committed && self.reporter.is_well();
            if self.pipeline.sink.commits_offsets() {
                is_idle = false;
                self.vouch(member, start.token);
            } else if now >= next_commit && (member.commit_failed() || settled != committed) {
                member.commit(&settled, marks, CommitMode::Async)?;
                (committed, next_commit) = (settled, now + COMMIT_EVERY);
            }
        }
    }

    /// Lets a sink commit this stretch's offsets in the member's name.
    fn vouch(&self, member: &Member, token: Token) {
        let membership = self.pipeline.sink.commits_offsets().then(|| member.membership()).flatten();
        self.source.memberships.lock().unwrap().extend(membership.map(|membership| (token, Arc::new(membership))));
    }

    /// Copies messages into one batch for each lane, and moves `read` past them.
    fn submit(&self, messages: &[Message], flow: &Flow, read: &mut Positions) -> Result<(), Interruption> {
        let mut batches: Vec<Option<Batch>> = (0..flow.lanes()).map(|_| None).collect();
        let mut headers = Vec::new();
        for run in messages.chunk_by(Message::is_from_the_partition_of) {
            let Some((partition, position)) = run[0].partition().and_then(|p| read.get_mut(&p).map(|at| (p, at)))
            else {
                continue;
            };
            let lane = flow.lane_of(&partition);
            for (index, message) in run.iter().enumerate() {
                if let Some(full) =
                    batches[lane].take_if(|batch| batch.bytes() + message.size() > self.pipeline.limits.bytes.0)
                {
                    flow.submit(lane, full);
                }
                let batch = batches[lane].get_or_insert_with(|| {
                    let bytes: usize = run[index..].iter().map(Message::size).sum();
                    Batch::with_capacity(run.len() - index, bytes.min(self.pipeline.limits.bytes.0))
                });
                match message.error() {
                    None if message.offset() >= *position => {
                        batch.push(message.record(&partition.topic, &mut headers));
                        *position = message.offset().next();
                    }
                    Some(RDKafkaErrorCode::PartitionEOF) if message.offset() > *position => {
                        *position = message.offset();
                        batch.pass(partition.clone(), *position);
                    }
                    Some(RDKafkaErrorCode::PartitionEOF) => {}
                    None | Some(RDKafkaErrorCode::AutoOffsetReset) => {
                        return Err(Interruption::Broken(Fault::transient(format!(
                            "{partition} no longer has offset {position}"
                        ))));
                    }
                    Some(code) => {
                        return Err(
                            classify(code, format!("cannot read {partition} at offset {position}: {code}")).into()
                        );
                    }
                }
            }
        }
        for (lane, batch) in batches.into_iter().enumerate() {
            batch.into_iter().filter(|batch| !batch.is_empty()).for_each(|batch| flow.submit(lane, batch));
        }
        Ok(())
    }

    fn publish(&self, settled: Option<&Positions>) {
        self.source.settled.send_if_modified(|all| {
            let changed = all[self.number].as_ref() != settled;
            all[self.number] = settled.cloned();
            changed
        });
    }
}
