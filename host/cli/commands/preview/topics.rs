//! Reads the records that the options choose from a connector's topics or tables.

use std::collections::BTreeSet;
use std::sync::Arc;

use headrace_config::{Definition, Invalid, SourceSettings};
use headrace_core::settings::suggestion;
use headrace_core::{Batch, Offset, Partition};
use headrace_kafka::{KafkaSource, SampleStart};
use headrace_postgres::source::{PostgresSource, Sample};
use serde::de::IgnoredAny;

use super::Options;

const DEFAULT_LIMIT: usize = 10;

pub(super) async fn read(
    options: &Options,
    mut take: impl FnMut(Batch) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let definition = Definition::<SourceSettings, IgnoredAny>::read(&options.file)?;
    let limit = options.tail.flatten().or(options.limit);
    let limit = limit.map_or(DEFAULT_LIMIT, usize::from);
    if let Some(settings) = definition.settings.source.postgres() {
        let Definition { name, file, .. } = &definition;
        if options.offset.is_some() || options.partition.is_some() {
            return Err(Invalid("a PostgreSQL source has no partitions or offsets to choose; see --topic and --tail".into()).into());
        }
        settings
            .validate(name)
            .map_err(|fault| file.locate(&fault.under("source.postgres")))?;
        let sample = Sample {
            topic: options.topic.as_deref(),
            limit,
            is_from_the_end: options.tail.is_some(),
        };
        let source = PostgresSource::new(name, settings.clone(), None, None)?;
        return source
            .sample(sample, |batch| tokio::task::block_in_place(|| take(batch)))
            .await;
    }
    let source = kafka_source(&definition)?;
    let partitions = select(source.partitions_to_sample().await?, options)?;
    let start = match (options.tail, options.offset) {
        (Some(_), _) => SampleStart::Newest,
        (None, Some(offset)) => SampleStart::At(Offset(offset)),
        (None, None) => SampleStart::Oldest,
    };
    let (sender, mut batches) = tokio::sync::mpsc::channel(1);
    let reading = source.sample(&partitions, start, limit, move |batch| {
        sender
            .blocking_send(batch)
            .map_err(|_| anyhow::anyhow!("nobody reads the results"))
    });
    let taking = async {
        while let Some(batch) = batches.recv().await {
            tokio::task::block_in_place(|| take(batch))?;
        }
        Ok(())
    };
    tokio::try_join!(reading, taking).map(drop)
}

fn kafka_source(
    definition: &Definition<SourceSettings, IgnoredAny>,
) -> anyhow::Result<Arc<KafkaSource>> {
    let Definition {
        name,
        settings,
        file,
    } = definition;
    let Some(kafka) = settings.source.kafka() else {
        let why = "an http source has no records to read; give some with --input";
        return Err(Invalid::new(&file.path, None, why).into());
    };
    kafka
        .validate()
        .map_err(|fault| file.locate(&fault.under("source.kafka")))?;
    Ok(KafkaSource::new(
        name,
        kafka.clone(),
        1,
        settings.dead_letter_topic(name),
    )?)
}

fn select(mut partitions: Vec<Partition>, options: &Options) -> Result<Vec<Partition>, Invalid> {
    if let Some(topic) = &options.topic {
        let hint = suggestion(topic, partitions.iter().map(|it| &*it.topic));
        partitions.retain(|partition| *partition.topic == **topic);
        if partitions.is_empty() {
            let why = format!("--topic: the connector reads no topic {topic}{hint}");
            return Err(Invalid(why));
        }
    }
    if let Some(number) = options.partition {
        let last = partitions.iter().map(|partition| partition.number).max();
        partitions.retain(|partition| partition.number == number);
        if let Some(last) = last.filter(|_| partitions.is_empty()) {
            let why = format!("--partition: there is no partition {number}; the last is {last}");
            return Err(Invalid(why));
        }
    }
    if options.offset.is_some() && partitions.len() > 1 {
        let topics = BTreeSet::from_iter(partitions.iter().map(|partition| &partition.topic));
        let lacking = match topics.len() {
            1 => "--partition",
            count if count == partitions.len() => "--topic",
            _ => "--topic and --partition",
        };
        return Err(Invalid(format!(
            "--offset is a place in one partition, and there are {}; choose one with {lacking}",
            partitions.len()
        )));
    }
    Ok(partitions)
}
