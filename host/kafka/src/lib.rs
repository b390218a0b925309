//! The Kafka source, the Kafka sink and the dead-letter topic.
//!
//! Internal to Headrace: this crate has no stable API.

mod client;
mod cluster;
mod crowd;
mod dead_letters;
mod describe;
mod line;
mod login;
mod member;
mod offsets;
mod prefetch;
mod producer;
mod resume;
mod sample;
mod settings;
mod sink;
mod source;
mod survey;
mod task;

pub use dead_letters::DeadLetterTopic;
pub use offsets::{PartitionOffsets, ResetTo};
pub use settings::{KafkaSettings, TopicName};
pub use sink::{KafkaSink, KafkaSinkSettings};
pub use source::{Extent, KafkaSource};
