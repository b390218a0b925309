//! PostgreSQL as a source, beside Debezium and PostgreSQL's own replication.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::Message as _;
use rdkafka::consumer::Consumer as _;
use serde_json::{Value, json};

use crate::contender::Contender::{self, *};
use crate::contender::{new_name, start_worker};
use crate::report::Figures;
use crate::support::postgres::Connection;
use crate::support::{Kafka, Postgres, Process, folder, headrace, merge, until};
use crate::track::{WARM_UP, usage};

const SERVER: &str = "fsync = on\nshared_buffers = 1GB\nmax_wal_size = 8GB\n";
const PARTITIONS: i32 = 6;
const TABLE: &str = "CREATE TABLE t (id bigint PRIMARY KEY, account int, email text, state text, total numeric(12,2),
    currency char(3), items int, is_gift boolean, placed_at timestamptz, note text) WITH (autovacuum_enabled = off)";
/// The row with the id `n`.
const ROW: &str = "n, n % 50021, 'buyer' || n % 50021 || '@example.com', (ARRAY['open', 'paid', 'sent'])[n % 3 + 1],
    n % 99989 / 100.0, 'EUR', n % 7 + 1, n % 5 = 0, to_timestamp(1750000000 + n), 'ring twice ' || substr(md5(n::text), 1, 10)";
const DIGEST: &str = "SELECT count(*), sum(hashtext(t::text)) FROM t";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Snapshot,
    Stream,
    /// With this `sslmode` for the source.
    Replica(&'static str),
    /// One transaction, of this many times half the backlog.
    Transaction(i64),
}

pub struct Work {
    pub name: &'static str,
    pub contenders: &'static [Contender],
    kind: Kind,
}

pub const WORK: [Work; 6] = [
    Work {
        name: "snapshot",
        contenders: &[Connect, Headrace],
        kind: Kind::Snapshot,
    },
    Work {
        name: "stream",
        contenders: &[Connect, Headrace],
        kind: Kind::Stream,
    },
    Work {
        name: "replica",
        contenders: &[Subscription, Headrace],
        kind: Kind::Replica("disable"),
    },
    Work {
        name: "replica-tls",
        contenders: &[Subscription, Headrace],
        kind: Kind::Replica("require"),
    },
    Work {
        name: "transaction",
        contenders: &[Headrace],
        kind: Kind::Transaction(1),
    },
    Work {
        name: "transaction-x10",
        contenders: &[Headrace],
        kind: Kind::Transaction(10),
    },
];

/// The source's database, with a backlog of changes behind the slot `backlog`.
pub struct Origin {
    kafka: Arc<Kafka>,
    postgres: Arc<Postgres>,
    database: Connection,
    changes: i64,
}

impl Origin {
    /// Each transaction has 80 inserts, 10 updates and 10 deletes.
    pub fn new(changes: i64) -> Self {
        let postgres = Postgres::with(SERVER);
        let (database, transactions) = (postgres.connect("postgres"), changes / 100);
        database.sql(&format!("{TABLE}; CREATE PUBLICATION orders FOR TABLE t"));
        database.sql("SELECT pg_create_logical_replication_slot('backlog', 'pgoutput')");
        database.sql("SET synchronous_commit = off");
        database.sql(&format!(
            "DO $$ BEGIN FOR turn IN 0..{transactions} - 1 LOOP
                INSERT INTO t SELECT {ROW} FROM generate_series(turn * 80::bigint, turn * 80 + 79) n;
                UPDATE t SET items = items + 1 WHERE id >= turn * 20 AND id < turn * 20 + 10;
                DELETE FROM t WHERE id >= turn * 20 + 10 AND id < turn * 20 + 20;
                COMMIT;
            END LOOP; END $$"
        ));
        database.sql("VACUUM t");
        Self {
            kafka: Kafka::private(),
            postgres,
            database,
            changes: transactions * 100,
        }
    }

    pub fn turn(&self, work: &Work, contender: Contender) -> Figures {
        let name = new_name();
        if matches!(work.kind, Kind::Stream | Kind::Replica(_)) {
            self.database.sql(&format!(
                "SELECT pg_copy_logical_replication_slot('backlog', '{name}')"
            ));
        }
        self.database.sql("CHECKPOINT");
        let figures = match work.kind {
            Kind::Snapshot | Kind::Stream => self.write_topic(&name, work.kind, contender),
            Kind::Replica(sslmode) => {
                self.write_copy(&name, ("postgres", sslmode), self.changes, contender)
            }
            Kind::Transaction(times) => self.copy_one_transaction(&name, times * self.changes / 2),
        };
        let drop_slot = format!("SELECT pg_drop_replication_slot('{name}')");
        until("the slot to be free", || {
            self.database.try_sql(&drop_slot).is_ok()
        });
        self.database.sql(&format!(
            "DROP DATABASE IF EXISTS {name}_source WITH (FORCE)"
        ));
        figures
    }

    /// Nothing is tuned, so delivery is exactly once.
    fn start_headrace(&self, name: &str, url: &str, more: Value) -> Process {
        let source = json!({"url": url, "tables": ["t"], "slot": name, "publication": "orders"});
        let (mut definition, home) = (json!({"source": {"postgres": source}}), folder());
        merge(&mut definition, more);
        std::fs::write(home.join(format!("{name}.yaml")), definition.to_string()).unwrap();
        Process::spawn(
            headrace(&["run", "--listen", "127.0.0.1:0"]).arg(&home),
            &home.join("log"),
        )
    }

    /// With large batches and no schemas in its JSON. Delivery is at least once.
    fn start_debezium(&self, name: &str, kind: Kind) -> Process {
        let snapshot = if kind == Kind::Snapshot {
            "initial"
        } else {
            "no_data"
        };
        let json = "org.apache.kafka.connect.json.JsonConverter";
        let connector = [
            ("name", name),
            (
                "connector.class",
                "io.debezium.connector.postgresql.PostgresConnector",
            ),
            ("database.hostname", "127.0.0.1"),
            ("database.port", &self.postgres.port.to_string()),
            ("database.dbname", "postgres"),
            ("database.user", "postgres"),
            ("database.password", "none"),
            ("database.sslmode", "disable"),
            ("plugin.name", "pgoutput"),
            ("slot.name", name),
            ("publication.name", "orders"),
            ("topic.prefix", name),
            ("snapshot.mode", snapshot),
            ("tombstones.on.delete", "false"),
            ("max.batch.size", "8192"),
            ("max.queue.size", "32768"),
            ("poll.interval.ms", "5"),
            ("key.converter", json),
            ("key.converter.schemas.enable", "false"),
            ("value.converter", json),
            ("value.converter.schemas.enable", "false"),
            ("producer.override.compression.type", "lz4"),
            ("producer.override.linger.ms", "20"),
            ("producer.override.batch.size", "524288"),
        ];
        start_worker(&self.kafka.brokers, &connector)
    }

    fn url(&self, database: &str, sslmode: &str) -> String {
        format!("{}?sslmode={sslmode}", self.postgres.url(database))
    }

    /// As Debezium's events.
    fn write_topic(&self, name: &str, kind: Kind, contender: Contender) -> Figures {
        let topic = format!("{name}.public.t");
        self.kafka.create(&topic, PARTITIONS, &[]);
        let rows = self.database.sql("SELECT id, items FROM t");
        let records = if kind == Kind::Snapshot {
            rows.len() as i64
        } else {
            self.changes
        };
        let process = match contender {
            Connect => self.start_debezium(name, kind),
            _ => self.start_headrace(
                name,
                &self.url("postgres", "disable"),
                json!({
                    "source": {"postgres": {"events": "debezium", "tombstones": false}},
                    "sink": {"kafka": {"brokers": self.kafka.brokers, "topic": topic}},
                }),
            ),
        };
        let watcher = self.kafka.consumer("watcher");
        let end = |partition| {
            watcher
                .fetch_watermarks(&topic, partition, Duration::from_secs(30))
                .unwrap()
                .1
        };
        let offsets = || (0..PARTITIONS).map(end).sum();
        let figures = follow(records, Some(&process), offsets, || offsets() >= records);

        let (events, mut last) = (self.kafka.read(&topic), HashMap::new());
        for event in &events {
            let [key, value] = [event.key(), event.payload()]
                .map(|json| serde_json::from_slice::<Value>(json.unwrap()).unwrap());
            last.insert(key["id"].to_string(), value["after"]["items"].as_i64());
        }
        last.retain(|_, items| items.is_some());
        assert_eq!((events.len() as i64, last.len()), (records, rows.len()));
        for (id, items) in rows.iter().filter_map(|row| row.split_once('|')) {
            assert_eq!(last[id], items.parse().ok(), "row {id}");
        }
        drop(process);
        self.kafka.delete(&topic);
        figures
    }

    /// Applies the changes behind the slot `name` to a new database.
    fn write_copy(
        &self,
        name: &str,
        (database, sslmode): (&str, &str),
        changes: i64,
        contender: Contender,
    ) -> Figures {
        let source_url = self.url(database, sslmode);
        let expected = self.postgres.connect(database).sql(DIGEST);
        self.database.sql(&format!("CREATE DATABASE {name}"));
        let copy = self.postgres.connect(name);
        copy.sql(TABLE);
        let process = (contender == Headrace).then(|| {
            let sink = json!({"url": self.url(name, "disable"), "table": "t", "mode": "upsert", "key_from": "record_key", "on_tombstone": "delete"});
            self.start_headrace(name, &source_url, json!({"sink": {"postgres": sink}}))
        });
        if contender == Subscription {
            copy.sql(&format!(
                "CREATE SUBSCRIPTION copy CONNECTION '{source_url}' PUBLICATION orders
                    WITH (create_slot = false, slot_name = {name}, copy_data = false, binary = true)"
            ));
        }
        let size = || copy.sql("SELECT pg_relation_size('t')")[0].parse().unwrap();
        let figures = follow(changes, process.as_ref(), size, || {
            copy.sql(DIGEST) == expected
        });
        if contender == Subscription {
            copy.sql(
                "ALTER SUBSCRIPTION copy DISABLE; ALTER SUBSCRIPTION copy SET (slot_name = NONE)",
            );
            copy.sql("DROP SUBSCRIPTION copy");
        }
        drop((process, copy));
        self.database
            .sql(&format!("DROP DATABASE {name} WITH (FORCE)"));
        figures
    }

    fn copy_one_transaction(&self, name: &str, rows: i64) -> Figures {
        let database = format!("{name}_source");
        self.database.sql(&format!("CREATE DATABASE {database}"));
        let source = self.postgres.connect(&database);
        source.sql(&format!("{TABLE}; CREATE PUBLICATION orders FOR TABLE t"));
        source.sql(&format!(
            "SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"
        ));
        source.sql(&format!(
            "INSERT INTO t SELECT {ROW} FROM generate_series(1::bigint, {rows}) n"
        ));
        self.write_copy(name, (&database, "disable"), rows, Headrace)
    }
}

/// Measures by the growth of `size`, until that has ended and the destination `is_complete`. A
/// subscription has no process of its own.
fn follow(
    records: i64,
    process: Option<&Process>,
    size: impl Fn() -> i64,
    is_complete: impl Fn() -> bool,
) -> Figures {
    let mut growth = vec![(Instant::now(), 0, 0.0)];
    loop {
        sleep(Duration::from_millis(50));
        let (grown, (grew_at, before, _)) = (size(), growth[growth.len() - 1]);
        if grown > before {
            growth.push((Instant::now(), grown, process.map_or(0.0, |it| usage(it).0)));
        } else if before > 0 && grew_at.elapsed().as_secs() >= 2 && is_complete() {
            break;
        } else {
            assert!(
                grew_at.elapsed().as_secs() < 180,
                "the destination does not hold the expected rows"
            );
        }
    }
    let end = growth[growth.len() - 1];
    let warm = growth
        .iter()
        .find(|(_, size, _)| *size as f64 >= WARM_UP * end.1 as f64);
    let warm = warm
        .filter(|&&warm| warm != end)
        .expect("there are enough records to measure");
    let records = records as f64 * (1.0 - warm.1 as f64 / end.1 as f64);
    let mut figures = vec![("records a second", records / (end.0 - warm.0).as_secs_f64())];
    if let Some(process) = process {
        figures.push(("µs of CPU a record", (end.2 - warm.2) / records * 1e6));
        figures.push(("MB at the peak", usage(process).1));
    }
    figures
}
