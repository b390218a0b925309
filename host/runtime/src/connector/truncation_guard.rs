//! Keeps a truncation from the sink where it could erase the wrong rows.
//!
//! From Kafka it must be in order with the rows of its table. In a topic of several partitions it could erase rows that came after it, or miss some that came
//! before.

use std::sync::Arc;

use headrace_core::{Cause, Change, Fault, Output, Record, Step, Transform};
use headrace_kafka::KafkaSource;
use tokio::runtime::Handle;

struct TruncationGuard {
    source: Arc<KafkaSource>,
    runtime: Handle,
}

/// It is to be the last step of a chain.
pub(super) fn step(source: Arc<KafkaSource>) -> Step {
    Step {
        transform: Arc::new(TruncationGuard {
            source,
            runtime: Handle::current(),
        }),
        when: Some(Arc::new(|record: &Record| record.is_truncation())),
        watches: Vec::new(),
    }
}

/// Makes a bad record of each truncation from a PostgreSQL source.
pub(super) fn refusal() -> Step {
    Step {
        transform: Arc::new(Refusal),
        when: Some(Arc::new(|record: &Record| record.is_truncation())),
        watches: Vec::new(),
    }
}

struct Refusal;

impl Transform for Refusal {
    fn apply(&self, records: &[Record], output: &mut Output) -> Result<(), Fault> {
        let why = "the source table was truncated, and the sink's table was not; \
            the source's `truncates` can `apply` or `drop` that, except in a replay";
        (0..records.len()).for_each(|index| output.reject(index, Cause::new(why)));
        Ok(())
    }
}

impl Transform for TruncationGuard {
    fn apply(&self, records: &[Record], output: &mut Output) -> Result<(), Fault> {
        for index in 0..records.len() {
            let count = self
                .source
                .cluster
                .partition_count(output.source_topic(index));
            match self.runtime.block_on(count)? {
                0 => {
                    return Err(Fault::transient(
                        "the topic of a truncation is not in Kafka's metadata",
                    ));
                }
                1 => output.emit(index, Change::default()),
                partitions => {
                    let why = format!(
                        "the source table was truncated, but its topic has {partitions} partitions, so it is not \
                         known which rows came before that; `truncates: apply` needs a topic with one"
                    );
                    output.reject(index, Cause::new(why));
                }
            }
        }
        Ok(())
    }
}
