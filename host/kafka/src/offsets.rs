//! Shows and sets a connector's offsets from outside its group.

use std::collections::BTreeMap;
use std::ops::Range;

use headrace_core::{Bookmark, Fault, Ledger, Offset, Partition, Positions, Sink, Token};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode;

use crate::KafkaSource;
use crate::client::classify;
use crate::cluster::topics_of;
use crate::line::Client;
use crate::member::offsets;
use crate::resume::{choose, undecided};

pub enum ResetTo {
    Earliest,
    Latest,
    Committed,
    Given(Positions),
}

pub struct PartitionOffsets {
    pub partition: Partition,
    pub stored: Option<Offset>,
    pub committed: Option<Offset>,
    pub beginning: Offset,
    pub end: Offset,
    /// Where a connector without offsets would begin.
    pub afresh: Offset,
    /// Where the connector would go on, or why an operator must choose.
    pub next: Result<Offset, Fault>,
}

impl KafkaSource {
    async fn existing_partitions(&self) -> Result<Vec<Partition>, Fault> {
        let partitions = self.partitions().await?;
        match self.missing(&partitions) {
            None if partitions.is_empty() => Err(Fault::setting("source.kafka.topic_pattern", "matches no topic")),
            None => Ok(partitions),
            Some(fault) => Err(fault),
        }
    }

    pub async fn offsets(&self, ledger: Option<&dyn Ledger>) -> Result<Vec<PartitionOffsets>, Fault> {
        self.offsets_in(self.existing_partitions().await?, ledger).await
    }

    async fn offsets_in(
        &self,
        partitions: Vec<Partition>,
        ledger: Option<&dyn Ledger>,
    ) -> Result<Vec<PartitionOffsets>, Fault> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let bookmarks = if let Some(ledger) = ledger { ledger.read().await? } else { BTreeMap::new() };
        let (topic_ids, commits, beginnings, ends) = self.cluster.standing(&partitions).await?;
        let report = |partition: Partition| {
            let (commit, bookmark) = (commits.get(&partition), bookmarks.get(&partition));
            let (committed, beginning, end) =
                (commit.map(|commit| commit.offset), beginnings[&partition], ends[&partition]);
            let known =
                if ledger.is_some() { choose(commit, bookmark, &topic_ids[&*partition.topic]) } else { Ok(committed) };
            let afresh = self.settings.start.between(beginning, end);
            let next = known.map(|known| known.unwrap_or(afresh));
            let next = next.map_err(|why| undecided(&partition, &self.cluster.group, why));
            PartitionOffsets {
                partition,
                stored: bookmark.map(|bookmark| bookmark.offset),
                committed,
                beginning,
                end,
                afresh,
                next,
            }
        };
        Ok(partitions.into_iter().map(report).collect())
    }

    /// In each partition, the offsets that the connector has still to read.
    pub async fn unread(&self, ledger: Option<&dyn Ledger>) -> Result<BTreeMap<Partition, Range<Offset>>, Fault> {
        let offsets = self.offsets_in(self.partitions().await?, ledger).await?.into_iter();
        Ok(offsets.filter_map(|at| Some((at.partition, at.next.ok()?.max(at.beginning)..at.end))).collect())
    }

    async fn ensure_idle(&self) -> Result<(), Fault> {
        if self.cluster.describe_group().await?.clients.is_empty() {
            return Ok(());
        }
        let group = &self.cluster.group;
        Err(Fault::operator(format!("group {group} has live members; stop the connector on every host first")))
    }

    /// Makes the connector one that has never run. If that is cut short, the ledger still says where to go on.
    pub async fn forget(&self, ledger: Option<&dyn Ledger>) -> Result<(), Fault> {
        const WHAT: &str = "delete the consumer group";
        self.ensure_idle().await?;
        let (admin, options) = self.cluster.admin().await?;
        let deleted = admin.delete_groups(&[&self.cluster.group], &options).await;
        match (deleted.map_err(|error| self.cluster.context().fault(WHAT, &error))?.pop(), ledger) {
            (Some(Err((_, code))), _) if code != RDKafkaErrorCode::GroupIdNotFound => {
                Err(classify(code, format!("cannot {WHAT}: {code}")))
            }
            (_, Some(ledger)) => ledger.clear().await,
            (_, None) => Ok(()),
        }
    }

    /// `keeper` is the sink, if it may keep offsets.
    pub async fn reset(&self, keeper: Option<&dyn Sink>, to: ResetTo) -> Result<(), Fault> {
        let (cluster, partitions) = (&self.cluster, self.existing_partitions().await?);
        self.ensure_idle().await?;
        let (topic_ids, commits, beginnings, ends) = cluster.standing(&partitions).await?;
        let positions: Positions = match to {
            ResetTo::Earliest => beginnings,
            ResetTo::Latest => ends,
            ResetTo::Committed => commits.into_iter().map(|(partition, commit)| (partition, commit.offset)).collect(),
            ResetTo::Given(positions) => positions,
        };
        if positions.is_empty() {
            return Err(Fault::operator(format!("Kafka holds no offsets for group {}", cluster.group)));
        }
        if let Some(sink) = keeper {
            sink.open(&topics_of(&partitions)).await?;
        }
        // A commit with no mark overrules the ledger, so the reset holds even if the rest of it is cut short.
        let committed = positions.clone();
        let commit = move |client: &Client| client.commit(&offsets(&committed)?, CommitMode::Sync);
        cluster.ask_through(cluster.line.own()?, "commit offsets", commit).await?;
        let Some(ledger) = keeper.and_then(Sink::ledger) else { return Ok(()) };
        let token = Token::random();
        ledger.claim(&partitions, token).await?;
        let bookmark =
            |partition: &Partition, offset| Bookmark { topic_id: topic_ids[&*partition.topic].clone(), offset };
        ledger
            .set(
                &positions
                    .iter()
                    .map(|(partition, &offset)| (partition.clone(), bookmark(partition, offset)))
                    .collect(),
                token,
            )
            .await
    }
}
