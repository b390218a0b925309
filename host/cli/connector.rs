//! Puts a connector together from its definition.

use std::sync::Arc;

use headrace_core::settings::Retry;
use headrace_core::{BadRecords, Fault, Pipeline, Status, Transform};
use headrace_kafka::{DeadLetterTopic, Extent, KafkaSource};
use headrace_postgres::{PostgresSink, Surroundings};
use headrace_wasm::{Plugin, WasmSettings};
use tokio_util::sync::CancellationToken;

use crate::definition::{
    DeadLetters, Definition, Invalid, OnBadRecord, SinkSettings, SourceSettings, TransformSettings,
};

pub struct Connector {
    pub source: Arc<KafkaSource>,
    pub sink: Arc<PostgresSink>,
    pub pipeline: Arc<Pipeline>,
    /// Present if bad records go to a topic.
    pub dead_letter_topic: Option<Arc<DeadLetterTopic>>,
    retry: Retry,
}

/// Compiles the plugins, and connects to nothing.
pub async fn transforms(definition: &Definition) -> Result<Vec<Box<dyn Transform>>, Invalid> {
    let mut transforms = Vec::<Box<dyn Transform>>::new();
    for (at, TransformSettings::Wasm(settings)) in definition.settings.transforms.iter().enumerate() {
        let settings = WasmSettings { path: definition.file.folder().join(&settings.path), ..settings.clone() };
        let name = definition.name.clone();
        let plugin =
            tokio::task::spawn_blocking(move || Plugin::load(&name, settings)).await.map_err(Fault::from).flatten();
        transforms.push(Box::new(
            plugin.map_err(|fault| definition.file.blame(&fault.under(&format!("transforms[{at}].wasm"))))?,
        ));
    }
    Ok(transforms)
}

impl Connector {
    pub async fn new(definition: &Definition) -> Result<Self, Invalid> {
        Self::assemble(definition, transforms(definition).await?).map_err(|fault| definition.file.blame(&fault))
    }

    fn assemble(
        Definition { name, settings, .. }: &Definition,
        transforms: Vec<Box<dyn Transform>>,
    ) -> Result<Self, Fault> {
        let (SourceSettings::Kafka(kafka), SinkSettings::Postgres(postgres)) = (&settings.source, &settings.sink);
        let (topic, table) = match settings.errors.dead_letters(name)? {
            DeadLetters::Topic(topic) => (Some(topic), None),
            DeadLetters::Table(table) => (None, Some(table)),
        };
        let stores = settings.errors.on_bad_record == OnBadRecord::DeadLetter;
        let source = KafkaSource::new(name, kafka.clone(), settings.tasks.get(), topic.clone())?;
        let surroundings = Surroundings {
            connector: name.clone(),
            group: kafka.group(name),
            dead_letter_table: table.filter(|_| stores),
            may_be_routed: !transforms.is_empty(),
        };
        let sink = Arc::new(PostgresSink::new(postgres.clone(), surroundings)?);
        let dead_letter_topic =
            topic.filter(|_| stores).map(|topic| Arc::new(DeadLetterTopic::new(topic, source.clone())));
        let bad_records = match (settings.errors.on_bad_record, dead_letter_topic.clone()) {
            (OnBadRecord::DeadLetter, Some(topic)) => BadRecords::Store(topic),
            (OnBadRecord::DeadLetter, None) => BadRecords::StoreInSink,
            (OnBadRecord::Skip, _) => BadRecords::Skip,
            (OnBadRecord::Stop, _) => BadRecords::Stop,
        };
        let pipeline =
            Arc::new(Pipeline::new(name, settings.format, transforms, sink.clone(), bad_records, settings.batch));
        Ok(Self { source, sink, pipeline, dead_letter_topic, retry: settings.errors.retry })
    }

    /// Runs until `stop`, or until the extent is settled.
    pub async fn run(&self, status: Arc<Status>, extent: Extent, stop: &CancellationToken) {
        self.source.clone().run(self.pipeline.clone(), status, self.retry, extent, stop.child_token()).await;
    }
}
