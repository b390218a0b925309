//! Makes the sink's producers.

use std::sync::atomic::{AtomicUsize, Ordering};

use headrace_core::Fault;
use rdkafka::producer::Producer as _;

use crate::client::cluster::Cluster;
use crate::client::producer::{BATCH_BYTES, CALL_TIMEOUT, Producer};

pub(super) struct Producers {
    pub cluster: Cluster,
    batch_bytes: AtomicUsize,
}

impl Producers {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            batch_bytes: AtomicUsize::new(BATCH_BYTES),
        }
    }

    /// From now on, producers make batches that fit topics with these limits.
    pub fn fit_batches_to(&self, max_message_bytes: impl Iterator<Item = usize>) {
        let bytes = max_message_bytes
            .map(|bytes| bytes / 2)
            .fold(BATCH_BYTES, usize::min);
        self.batch_bytes.store(bytes.max(1), Ordering::Relaxed);
    }

    pub fn with(&self, more: &[(&str, &str)]) -> Result<Producer, Fault> {
        let batch = self.batch_bytes.load(Ordering::Relaxed).to_string();
        // A broker hangs up on a request of more than 100 MiB, and that would look like an outage.
        let tuning = [
            ("compression.type", "lz4"),
            ("message.max.bytes", "100000000"),
            ("batch.size", &batch),
        ];
        Producer::new(&self.cluster, &[&tuning, more].concat())
    }

    /// It aborts whatever an earlier producer of this id has left open.
    pub async fn transactional(&self, id: &str, more: &[(&str, &str)]) -> Result<Producer, Fault> {
        // With the default session timeout, a dead host's transaction ends before its partitions
        // move.
        let own = [
            ("transactional.id", id),
            ("transaction.timeout.ms", "30000"),
        ];
        let producer = self.with(&[&own, more].concat())?;
        producer.refresh_token().await?;
        producer
            .call("get ready for transactions", |it| {
                it.init_transactions(CALL_TIMEOUT)
            })
            .await?;
        Ok(producer)
    }
}
