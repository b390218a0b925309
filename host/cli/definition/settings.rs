//! The top level of a connector file.

use std::num::NonZeroUsize;

use headrace_core::Fault;
use headrace_core::settings::{BatchLimits, Formats, Retry};
use headrace_kafka::{KafkaSettings, TopicName};
use headrace_postgres::{Name, PostgresSettings};
use headrace_wasm::WasmSettings;
use serde::Deserialize;

const MAX_TASKS: usize = 64;
const MAX_TRANSFORMS: usize = 100;
const MAX_BATCH_BYTES: usize = 256 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub name: Option<String>,
    #[serde(default = "one")]
    pub tasks: NonZeroUsize,
    pub source: SourceSettings,
    #[serde(default)]
    pub format: Formats,
    #[serde(default)]
    pub transforms: Vec<TransformSettings>,
    pub sink: SinkSettings,
    #[serde(default)]
    pub batch: BatchLimits,
    #[serde(default)]
    pub errors: Errors,
}

fn one() -> NonZeroUsize {
    NonZeroUsize::MIN
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceSettings {
    Kafka(KafkaSettings),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TransformSettings {
    Wasm(WasmSettings),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SinkSettings {
    Postgres(PostgresSettings),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Errors {
    pub on_bad_record: OnBadRecord,
    dead_letter: Option<DeadLetters>,
    pub retry: Retry,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum OnBadRecord {
    #[default]
    DeadLetter,
    Stop,
    Skip,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeadLetters {
    Topic(TopicName),
    Table(Name),
}

impl Errors {
    pub fn dead_letters(&self, connector: &str) -> Result<DeadLetters, Fault> {
        let by_default = || TopicName::try_from(format!("{connector}.dlq")).map(DeadLetters::Topic);
        let unfit = |why| Fault::setting("name", format!("{why}; set `name` or `errors.dead_letter`"));
        self.dead_letter.clone().map_or_else(by_default, Ok).map_err(unfit)
    }
}

impl Settings {
    /// Finds what is wrong without a connection.
    pub(super) fn validate(&self, name: &str) -> Result<(), Fault> {
        let (SourceSettings::Kafka(source), SinkSettings::Postgres(sink)) = (&self.source, &self.sink);
        source.validate().map_err(|fault| fault.under("source.kafka"))?;
        sink.validate().map_err(|fault| fault.under("sink.postgres"))?;
        let loops = matches!(self.errors.dead_letters(name)?, DeadLetters::Topic(own) if source.topics.contains(&own));
        let retry = self.errors.retry;
        let faults = [
            (
                name.trim().is_empty() || name.contains(char::is_control),
                "name",
                "is empty or holds a control character".into(),
            ),
            (self.tasks.get() > MAX_TASKS, "tasks", format!("one host runs at most {MAX_TASKS} for a connector")),
            (self.transforms.len() > MAX_TRANSFORMS, "transforms", format!("a connector has at most {MAX_TRANSFORMS}")),
            (self.batch.bytes.0 > MAX_BATCH_BYTES, "batch.bytes", format!("is at most {}MiB", MAX_BATCH_BYTES >> 20)),
            (
                retry.initial.0.is_zero() || retry.max.0.is_zero(),
                "errors.retry",
                "`initial` and `max` must be more than 0".into(),
            ),
            (loops, "source.kafka.topics", "includes this connector's own dead-letter topic".into()),
        ];
        faults.into_iter().find(|fault| fault.0).map_or(Ok(()), |(_, setting, why)| Err(Fault::setting(setting, why)))
    }
}
