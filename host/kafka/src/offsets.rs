//! Shows and sets a connector's offsets from outside its group.

use std::collections::BTreeMap;

use headrace_core::{Bookmark, Fault, Ledger, Offset, Partition, Positions, Sink, Token};
use rdkafka::consumer::{CommitMode, Consumer};

use crate::KafkaSource;
use crate::cluster::topics_of;
use crate::member::offsets;
use crate::resume::{choose, undecided};

#[derive(Clone, Copy)]
pub enum ResetTo {
    Earliest,
    Latest,
    Committed,
}

pub struct PartitionOffsets {
    pub partition: Partition,
    pub stored: Option<Offset>,
    pub committed: Option<Offset>,
    pub beginning: Offset,
    pub end: Offset,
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
        let partitions = self.existing_partitions().await?;
        let bookmarks = if let Some(ledger) = ledger { ledger.read().await? } else { BTreeMap::new() };
        let (topic_ids, commits, beginnings, ends) = self.cluster.standing(&partitions).await?;
        let report = |partition: Partition| {
            let (commit, bookmark) = (commits.get(&partition), bookmarks.get(&partition));
            let (committed, beginning, end) =
                (commit.map(|commit| commit.offset), beginnings[&partition], ends[&partition]);
            let known =
                if ledger.is_some() { choose(commit, bookmark, &topic_ids[&*partition.topic]) } else { Ok(committed) };
            let next = known.map(|known| known.unwrap_or(self.settings.start.between(beginning, end)));
            let next = next.map_err(|why| undecided(&partition, &self.cluster.group, why));
            PartitionOffsets {
                partition,
                stored: bookmark.map(|bookmark| bookmark.offset),
                committed,
                beginning,
                end,
                next,
            }
        };
        Ok(partitions.into_iter().map(report).collect())
    }

    pub async fn reset(&self, sink: &dyn Sink, to: ResetTo) -> Result<(), Fault> {
        let (cluster, partitions) = (&self.cluster, self.existing_partitions().await?);
        if !cluster.describe_group().await?.clients.is_empty() {
            return Err(Fault::operator(format!(
                "group {} has live members; stop the connector on every host first",
                cluster.group
            )));
        }
        let (topic_ids, commits, beginnings, ends) = cluster.standing(&partitions).await?;
        let positions: Positions = match to {
            ResetTo::Earliest => beginnings,
            ResetTo::Latest => ends,
            ResetTo::Committed => commits.into_iter().map(|(partition, commit)| (partition, commit.offset)).collect(),
        };
        if positions.is_empty() {
            return Err(Fault::operator(format!("Kafka holds no offsets for group {}", cluster.group)));
        }
        sink.open(&topics_of(&partitions)).await?;
        // A commit with no mark overrules the ledger, so the reset holds even if the rest of it is cut short.
        let committed = positions.clone();
        cluster.ask("commit offsets", move |client| client.commit(&offsets(&committed)?, CommitMode::Sync)).await?;
        let Some(ledger) = sink.ledger() else { return Ok(()) };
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
