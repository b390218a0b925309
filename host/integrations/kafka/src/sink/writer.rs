//! One lane's writes to Kafka. Under a fence, each append has a transaction of its own.

use std::collections::BTreeMap;

use async_trait::async_trait;
use headrace_core::{Append, AppendInput, Fault, Fence, Writer, waiting_for};

use super::KafkaSink;
use super::append::KafkaAppend;
use super::transaction::Transaction;

pub(super) struct KafkaWriter<'a> {
    sink: &'a KafkaSink,
    /// Between the end of an append and its commit.
    transaction: Option<Transaction<'a>>,
}

impl<'a> KafkaWriter<'a> {
    pub fn new(sink: &'a KafkaSink) -> Self {
        Self {
            sink,
            transaction: None,
        }
    }
}

#[async_trait]
impl Writer for KafkaWriter<'_> {
    async fn begin<'a>(
        &'a mut self,
        input: AppendInput<'a>,
    ) -> Result<Box<dyn Append + 'a>, Fault> {
        let sink = self.sink;
        waiting_for(format!("Kafka at {}", sink.connection.brokers));
        let mut topics = BTreeMap::new();
        for (topic, _) in input.records.topic_runs() {
            if !topics.contains_key(topic)
                && let Ok(name) = sink.settings.topic_for(topic)
            {
                topics.insert(topic, sink.topic(name).await?);
            }
        }
        Ok(Box::new(KafkaAppend {
            sink,
            records: input.records.to_vec(),
            topics,
            transaction: input
                .fence
                .and_then(|fence| Transaction::new(sink, fence.token)),
            finished: &mut self.transaction,
            accepted: Vec::new(),
            stored_below: 0,
        }))
    }

    async fn commit(&mut self, fence: Option<Fence<'_>>) -> Result<(), Fault> {
        let Some((transaction, fence)) = self.transaction.take().zip(fence) else {
            return Ok(());
        };
        waiting_for(format!(
            "Kafka at {} to commit",
            self.sink.connection.brokers
        ));
        transaction.commit(fence).await
    }
}
