//! The Kafka sink: it knows the topics, and keeps the producers.

mod append;
mod limits;
mod offset_topic;
mod producers;
mod settings;
mod transaction;
mod writer;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::join_all;
use headrace_core::{
    Fault, Guarantee, LaneCount, OffsetStore, Record, Sink, SinkTerms, Writer, waiting_for,
};
use tokio_util::task::TaskTracker;

use self::limits::{Compression, Limits};
use self::offset_topic::OffsetTopic;
use self::producers::Producers;
pub use self::settings::KafkaSinkSettings;
use self::settings::{Delivery, Partitioner};
use self::writer::KafkaWriter;
use crate::client::cluster::Cluster;
use crate::client::producer::Producer;
use crate::{KafkaSettings, KafkaSource, TopicName};

const TOPIC_FRESH_FOR: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// What is known of a topic that records go to.
struct Topic {
    name: TopicName,
    partitions: usize,
    is_compacted: bool,
    limits: Limits,
    /// How many records with no key it has been sent.
    keyless_records: Arc<AtomicUsize>,
    seen: Instant,
}

pub struct KafkaSink {
    connector: String,
    settings: KafkaSinkSettings,
    connection: KafkaSettings,
    pub cluster: Cluster,
    producers: Arc<Producers>,
    source: Option<Arc<KafkaSource>>,
    /// Present if the source is another that has checkpoints, and delivery is exactly once.
    offsets: Option<Arc<OffsetTopic>>,
    may_be_routed: bool,
    shares_cluster: AtomicBool,
    topics: Mutex<HashMap<String, Arc<Topic>>>,
    /// All writes outside a transaction share it.
    plain: Mutex<Option<Producer>>,
    /// The transactional ids that are not in use, each with its producer if that is sound.
    idle: Mutex<Vec<(String, Option<Producer>)>>,
    /// Counts the transactional ids that are in use.
    in_use: TaskTracker,
}

/// Where a sink's records come from, which decides where their checkpoints go.
pub enum SinkSource {
    Kafka(Arc<KafkaSource>),
    /// The sink is to store them, under this key.
    WithCheckpoints(String),
    Posted,
}

/// The clients' faults name the settings of a source, so this renames them.
fn as_sink_fault(fault: Fault) -> Fault {
    let setting = fault
        .setting
        .as_deref()
        .unwrap_or("sink.kafka")
        .replace("source.kafka", "sink.kafka");
    fault.at(setting)
}

impl KafkaSink {
    /// `may_be_routed` is whether a transform may give records other topics.
    pub fn new(
        connector: &str,
        settings: KafkaSinkSettings,
        source: SinkSource,
        may_be_routed: bool,
    ) -> Result<Self, Fault> {
        let (source, checkpoint_key) = match source {
            SinkSource::Kafka(source) => (Some(source), None),
            SinkSource::WithCheckpoints(key) => (None, Some(key)),
            SinkSource::Posted => (None, None),
        };
        let mut connection = settings.connection(source.as_ref().map(|source| &source.settings));
        if checkpoint_key.is_some() {
            // The position in an aborted transaction must not be read.
            connection.set_property("isolation.level", "read_committed".into());
        }
        let cluster = Cluster::new(connector, &connection).map_err(as_sink_fault)?;
        let producers = Arc::new(Producers::new(cluster.clone()));
        let mut offsets = None;
        if let Some(key) =
            checkpoint_key.filter(|_| settings.delivery != Some(Delivery::AtLeastOnce))
        {
            let topic = settings
                .offsets_topic(connector)
                .map_err(|fault| fault.under("sink.kafka"))?;
            offsets = Some(Arc::new(OffsetTopic::new(topic, key, producers.clone())));
        }
        Ok(Self {
            cluster,
            producers,
            offsets,
            connector: connector.into(),
            settings,
            connection,
            source,
            may_be_routed,
            shares_cluster: AtomicBool::new(false),
            topics: Mutex::default(),
            plain: Mutex::default(),
            idle: Mutex::default(),
            in_use: TaskTracker::new(),
        })
    }

    /// It can be used without opening the sink.
    pub fn offset_store(&self) -> Option<Arc<dyn OffsetStore>> {
        self.offsets.clone().map(|topic| topic as _)
    }

    /// Of the topics of records with these topics, those that they are sure to be written to.
    fn certain_topics(&self, topics: &[&str]) -> Result<Vec<TopicName>, Fault> {
        let certain = match self.settings.has_topic_for_each() {
            true if self.may_be_routed => &[],
            true => topics,
            false => &[""],
        };
        let names = certain.iter().map(|topic| self.settings.topic_for(topic));
        names
            .collect::<Result<_, _>>()
            .map_err(|why| Fault::setting("sink.kafka.topic", why))
    }

    async fn partition_count(&self, name: &TopicName) -> Result<usize, Fault> {
        self.cluster
            .partition_count(name.as_str())
            .await
            .map_err(as_sink_fault)
    }

    /// Returns its number of partitions, which is 0 if the settings do not ask for new topics.
    async fn create(&self, name: &TopicName) -> Result<usize, Fault> {
        let Some(settings) = &self.settings.create_topics else {
            return Ok(0);
        };
        settings.create(&self.cluster, name, false).await?;
        tracing::info!(connector = %self.connector, "created the topic {name}");
        self.cluster
            .await_topic(name.as_str())
            .await
            .map_err(as_sink_fault)
    }

    /// As `open`, but it creates nothing.
    async fn try_open(&self, topics: &[&str]) -> Result<(), Fault> {
        self.choose_guarantee().await?;
        for name in self.certain_topics(topics)? {
            match &self.settings.create_topics {
                Some(settings) if self.partition_count(&name).await? == 0 => {
                    settings.create(&self.cluster, &name, true).await?
                }
                _ => _ = self.topic(name).await?,
            }
        }
        match &self.offsets {
            Some(offsets) => offsets.ensure(true).await,
            None => Ok(()),
        }
    }

    async fn choose_guarantee(&self) -> Result<Guarantee, Fault> {
        let Some(source) = &self.source else {
            self.cluster.id().await.map_err(as_sink_fault)?;
            let store = self.offset_store();
            return Ok(store.map_or(Guarantee::AtLeastOnce, Guarantee::ExactlyOnceWithStore));
        };
        let is_shared = source.is_on(&self.cluster, as_sink_fault).await?;
        let obstacle = if !is_shared {
            Some("the source is on another cluster")
        } else if source
            .settings
            .property_is("isolation.level", "read_uncommitted")
        {
            // A reader of the group's offsets would not wait for an open transaction.
            Some("the source's isolation.level is not read_committed")
        } else {
            None
        };
        if let (Some(obstacle), Some(Delivery::ExactlyOnce)) = (obstacle, self.settings.delivery) {
            return Err(Fault::setting(
                "sink.kafka.delivery",
                format!("cannot be exactly_once, since {obstacle}"),
            ));
        }
        self.shares_cluster.store(is_shared, Ordering::Relaxed);
        let is_wanted = self.settings.delivery != Some(Delivery::AtLeastOnce);
        Ok(if is_wanted && obstacle.is_none() {
            Guarantee::ExactlyOnceWithSource
        } else {
            Guarantee::AtLeastOnce
        })
    }

    async fn topic(&self, name: TopicName) -> Result<Arc<Topic>, Fault> {
        let known = self.topics.lock().unwrap().get(name.as_str()).cloned();
        if let Some(topic) = known.filter(|topic| topic.seen.elapsed() < TOPIC_FRESH_FOR) {
            return Ok(topic);
        }
        let unfit = |why| Err(Fault::setting("sink.kafka.topic", why));
        let is_read = self
            .source
            .as_ref()
            .is_some_and(|source| source.subscription.includes(name.as_str()));
        if is_read && self.shares_cluster.load(Ordering::Relaxed) {
            return unfit(format!(
                "the connector reads {name} too, so records would go round for ever"
            ));
        }
        if self
            .offsets
            .as_ref()
            .is_some_and(|offsets| offsets.name() == name.as_str())
        {
            return unfit(format!("{name} is the connector's `offsets_topic`"));
        }
        let partitions = match self.partition_count(&name).await? {
            0 => self.create(&name).await?,
            count => count,
        };
        if partitions == 0 {
            return unfit(format!(
                "there is no topic {name} at {}; create it, correct the name, or set `create_topics`",
                self.connection.brokers
            ));
        }
        let config = self
            .cluster
            .configs(&[name.as_str()])
            .await
            .map_err(as_sink_fault)?
            .pop()
            .unwrap_or_default();
        let mut topics = self.topics.lock().unwrap();
        let topic = Arc::new(Topic {
            partitions,
            is_compacted: config
                .get("cleanup.policy")
                .is_some_and(|policy| policy.contains("compact")),
            limits: Limits::new(&config, self.compression()),
            keyless_records: topics
                .get(name.as_str())
                .map(|former| former.keyless_records.clone())
                .unwrap_or_default(),
            seen: Instant::now(),
            name,
        });
        topics.insert(topic.name.to_string(), topic.clone());
        self.producers
            .fit_batches_to(topics.values().map(|topic| topic.limits.max_bytes()));
        Ok(topic)
    }

    fn compression(&self) -> Compression {
        let is = |codec| self.connection.property_is("compression.type", codec);
        match self.connection.property("compression.type") {
            // A higher level may compress far better.
            _ if self.connection.property("compression.level").is_some() => Compression::Other,
            None => Compression::Lz4,
            Some(_) if is("lz4") => Compression::Lz4,
            Some(_) if is("none") => Compression::None,
            Some(_) => Compression::Other,
        }
    }

    /// `None` leaves a key to the producer's hash. Its own way with other records is uneven.
    fn partition(&self, record: &Record, topic: &Topic) -> Option<i32> {
        record
            .key
            .is_none()
            .then(|| match self.settings.partitioner {
                Partitioner::Random => fastrand::usize(..topic.partitions),
                Partitioner::RoundRobin => {
                    topic.keyless_records.fetch_add(1, Ordering::Relaxed) % topic.partitions
                }
            } as i32)
    }

    async fn plain_producer(&self) -> Result<Producer, Fault> {
        let known = self
            .plain
            .lock()
            .unwrap()
            .clone()
            .filter(|producer| !producer.is_broken());
        let producer = known.map_or_else(|| self.producers.with(&[]), Ok)?;
        let replaced = self.plain.lock().unwrap().replace(producer.clone());
        drop(replaced);
        producer.refresh_token().await.map(|()| producer)
    }

    /// The group fences a former owner, so an id need only be unique.
    fn take_idle_producer(&self, group: &str) -> (String, Option<Producer>) {
        let idle = self.idle.lock().unwrap().pop();
        idle.unwrap_or_else(|| (format!("headrace-{group}-{:016x}", fastrand::u64(..)), None))
    }

    /// An id that has lost its producer may have a transaction open, because the abort failed or
    /// has not reached Kafka yet. No other host knows the id, so none could end it. Ids that never
    /// began a transaction are not told apart.
    async fn abort_open_transactions(&self) -> Result<(), Fault> {
        self.in_use.close();
        self.in_use.wait().await;
        let unsound = Vec::from_iter(
            self.idle
                .lock()
                .unwrap()
                .extract_if(.., |(_, producer)| producer.is_none()),
        );
        let aborts = unsound.iter().map(|(id, _)| async move {
            // Initialising a producer aborts its id's open transaction.
            let producer = self.producers.transactional(id, &[]).await?;
            // Dropping it waits for its threads.
            tokio::task::spawn_blocking(|| drop(producer));
            Ok(())
        });
        join_all(aborts).await.into_iter().collect()
    }
}

#[async_trait]
impl Sink for KafkaSink {
    async fn check(&self, topics: &[&str]) -> Vec<Fault> {
        Vec::from_iter(self.try_open(topics).await.err())
    }

    async fn open(&self, topics: &[&str]) -> Result<SinkTerms, Fault> {
        waiting_for(format!("Kafka at {}", self.connection.brokers));
        let guarantee = self.choose_guarantee().await?;
        self.topics.lock().unwrap().clear();
        for name in self.certain_topics(topics)? {
            self.topic(name).await?;
        }
        Ok(SinkTerms {
            guarantee,
            lanes: LaneCount::One,
        })
    }

    async fn close(&self) {
        let aborted = tokio::time::timeout(CLOSE_TIMEOUT, self.abort_open_transactions()).await;
        let why = match aborted {
            Ok(Ok(())) => return,
            Ok(Err(fault)) => as_sink_fault(fault).to_string(),
            Err(_) => format!(
                "Kafka at {} has not confirmed the abort within {}s",
                self.connection.brokers,
                CLOSE_TIMEOUT.as_secs()
            ),
        };
        tracing::warn!(
            connector = %self.connector,
            "a transaction may be left open, and block readers of the topic until it times out: {why}"
        );
    }

    fn destination(&self) -> Option<String> {
        Some(format!(
            "{}/{}",
            self.connection.brokers, self.settings.topic
        ))
    }

    fn writer(&self, _: usize) -> Box<dyn Writer + '_> {
        Box::new(KafkaWriter::new(self))
    }
}
