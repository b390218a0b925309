//! Sample orders, a few of them bad.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

pub const TOPIC: &str = "orders";
pub const COLUMNS: &str = "id bigint PRIMARY KEY, email text, item text, quantity integer CHECK (quantity > 0), \
    amount numeric(10, 2), placed_at timestamptz";

const ITEMS: [&str; 5] = ["kettle", "lantern", "rope", "compass", "blanket"];
const BAD_EVERY: u64 = 20_000;

pub struct Orders {
    producer: ThreadedProducer<DefaultProducerContext>,
    pub sent: u64,
}

impl Orders {
    pub fn new(brokers: &str) -> KafkaResult<Self> {
        Ok(Self { producer: ClientConfig::new().set("bootstrap.servers", brokers).create()?, sent: 0 })
    }

    pub fn send(&mut self, count: u64) -> KafkaResult<()> {
        let now = jiff::Timestamp::now();
        for id in self.sent + 1..=self.sent + count {
            let (item, cents) = (ITEMS[fastrand::usize(..ITEMS.len())], fastrand::u32(100..50_000));
            let quantity = match id % BAD_EVERY {
                100 => "0".into(),
                200 => "\"a few\"".into(),
                _ => fastrand::u8(1..10).to_string(),
            };
            let mut order = format!(
                r#"{{"id":{id},"email":"customer{id}@example.com","item":"{item}","quantity":{quantity},"amount":{}.{:02},"placedAt":"{now:.3}"}}"#,
                cents / 100,
                cents % 100
            );
            if id % BAD_EVERY == 300 {
                order.truncate(order.len() / 2);
            }
            self.producer
                .send(BaseRecord::to(TOPIC).key(&id.to_string()).payload(&order))
                .map_err(|(error, _)| error)?;
        }
        self.sent += count;
        self.producer.flush(std::time::Duration::from_secs(30))
    }
}
