//! Change capture between a scripted server and a model of a sink. One seed decides the transactions,
//! when they commit, how the stream is cut up, and after which record the host is killed.
//!
//! `SEEDS` in the environment says how many seeds to run, and `SEED` names the only one.

mod server;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use futures_util::FutureExt;
use headrace_core::{Batch, PollRequest, Position, Record, Split};
use serde_json::{Value, json};
use tokio::time::Instant;

use self::server::{Connection, KEYLESS, Row, Server, TABLES, Tables};
use super::{Capture, CaptureOptions, PendingTable};
use crate::source::Lsn;
use crate::source::position::{CapturePosition, StreamPlace};

/// A copy of the tables. Under exactly once it demands that each event fits the rows that it has.
struct Sink {
    tables: Tables,
    is_exactly_once: bool,
    deletes: usize,
    tombstones: usize,
}

impl Sink {
    fn apply(&mut self, record: Record) {
        let Some(value) = record.value else {
            self.tombstones += 1;
            return;
        };
        let event: Value = serde_json::from_slice(value.bytes).unwrap();
        let table: u32 = record.topic.parse().unwrap();
        let rows = self.tables.entry(table).or_default();
        let operation = event["op"].as_str().unwrap();
        if operation == "t" {
            return rows.clear();
        }
        let number = |row: &Value, name: &str| row[name].as_u64().map(|it| it as u32);
        let (before, after) = (&event["before"], &event["after"]);
        let id = number(before, "id").or(number(after, "id"));
        let is_new = matches!(operation, "r" | "c");
        let at = rows
            .iter()
            .position(|row| Some(row[0]) == id)
            .filter(|_| table != KEYLESS || !is_new);
        let old: Option<Row> = at.map(|at| rows.remove(at));
        if self.is_exactly_once {
            assert_eq!(old.is_none(), is_new, "{event}");
            if let Some(old) = old.filter(|_| operation == "u" && table != KEYLESS) {
                assert_eq!(number(after, "version"), Some(old[1] + 1), "{event}");
            }
        }
        self.deletes += usize::from(operation == "d");
        if let Some((id, version)) = number(after, "id").zip(number(after, "version")) {
            let large = after["large"].as_str().unwrap().parse().ok();
            rows.push([
                id,
                version,
                large.or(old.map(|old| old[2])).unwrap_or_default(),
            ]);
            rows.sort();
        }
    }
}

struct World {
    server: Arc<Mutex<Server>>,
    sink: Sink,
    stored: Position,
    /// The tables in the connector's file.
    tables: Vec<u32>,
    dice: Rng,
}

impl World {
    fn write_some(&mut self, most: usize) {
        for _ in 0..self.dice.usize(..=most) {
            self.server.lock().unwrap().write();
        }
    }

    /// As an assignment does.
    fn start(&mut self, end: Lsn) -> Capture<Connection> {
        let mut position = CapturePosition::decode(&self.stored).unwrap();
        let server = self.server.lock().unwrap();
        if position.place.lsn == Lsn::NONE {
            position.place = StreamPlace::before(server.end);
        }
        let pending = self
            .tables
            .iter()
            .filter(|table| !position.copied.contains_key(table));
        let pending = Vec::from_iter(pending.map(|&oid| PendingTable {
            oid,
            publication_entry: 0,
            estimated_rows: 0,
        }));
        let connection = Connection {
            server: self.server.clone(),
            settings: Arc::new(serde_json::from_value(json!({"events": "debezium"})).unwrap()),
            tables: self.tables.clone(),
            snapshot: Some(server.tables.clone()).filter(|_| !pending.is_empty()),
            sent: position.place.lsn,
            described: Default::default(),
            messages: Default::default(),
            rows: Default::default(),
            dice: self.dice.fork(),
        };
        let options = CaptureOptions {
            connector: "c".into(),
            split: Split::new("slot", 0),
            is_exactly_once: self.sink.is_exactly_once,
            adds_tombstones: true,
            drops_truncations: false,
            // Only a sink that is not strict can do without the rows that are then left out.
            is_for_a_copy: !self.sink.is_exactly_once,
            end,
        };
        // The slot outlasts a kill, even if no record was stored.
        self.stored = position.encode();
        Capture::new(connection, options, position, pending, server.end)
    }

    fn poll(&mut self, capture: &mut Capture<Connection>) -> Option<Batch> {
        let request = PollRequest {
            max_records: self.dice.usize(1..8),
            max_bytes: 1 << 20,
            lane_count: 1,
            lanes: &BTreeMap::new(),
        };
        capture
            .poll(&request, Instant::now())
            .now_or_never()
            .unwrap()
            .unwrap()
    }

    /// Writes the first `records` of a batch. At least once, the position may not be stored.
    fn settle(&mut self, batch: &Batch, records: usize, may_lag: bool) {
        batch
            .sources()
            .take(records)
            .for_each(|record| self.sink.apply(record));
        let mut last = self.stored.clone();
        for count in 1..=records {
            let position = batch.checkpoints_after(count).pop_first().unwrap().1;
            assert!(
                position != last && position.sequence >= last.sequence,
                "each record must move the position on"
            );
            last = position;
        }
        let is_stored = self.sink.is_exactly_once || !may_lag || self.dice.u8(..3) == 0;
        if let Some((_, position)) = batch
            .checkpoints_after(records)
            .pop_first()
            .filter(|_| is_stored)
        {
            self.stored = position;
        }
    }

    fn run_until_killed(&mut self) {
        let mut capture = self.start(Lsn::MAX);
        for polls_left in (0..self.dice.usize(..14)).rev() {
            self.write_some(1);
            if let Some(batch) = self.poll(&mut capture) {
                let records = if polls_left == 0 {
                    self.dice.usize(..=batch.records())
                } else {
                    batch.records()
                };
                self.settle(&batch, records, true);
            }
        }
    }

    fn run_to_the_end(&mut self) {
        let end = self.server.lock().unwrap().end;
        let mut capture = self.start(end);
        for _ in 0..100_000 {
            if capture.has_ended() {
                return;
            }
            if let Some(batch) = self.poll(&mut capture) {
                self.settle(&batch, batch.records(), false);
            }
        }
        panic!("it does not come to its end");
    }
}

fn run(seed: u64) {
    let mut dice = Rng::with_seed(seed);
    let mut world = World {
        server: Arc::new(Mutex::new(Server::new(dice.u64(..)))),
        sink: Sink {
            tables: Tables::new(),
            is_exactly_once: dice.u8(..4) > 0,
            deletes: 0,
            tombstones: 0,
        },
        stored: CapturePosition::default().encode(),
        tables: TABLES[..2].into(),
        dice,
    };
    world.write_some(60);
    let kills = world.dice.usize(1..25);
    let table_is_added_at = world.dice.usize(..kills);
    for kill in 0..kills {
        if kill == table_is_added_at {
            world.tables.push(TABLES[2]);
        }
        world.run_until_killed();
        world.write_some(4);
    }
    world.run_to_the_end();

    let (server, sink) = (world.server.lock().unwrap(), &world.sink);
    // At least once, a table with no key may get a row twice.
    for table in world
        .tables
        .iter()
        .filter(|&&table| sink.is_exactly_once || table != KEYLESS)
    {
        assert_eq!(
            sink.tables.get(table).unwrap_or(&Vec::new()),
            &server.tables[table],
            "table {table}"
        );
    }
    assert!(!sink.tables.contains_key(&TABLES[3]));
    if sink.is_exactly_once {
        assert_eq!(sink.tombstones, sink.deletes);
    }
}

#[test]
fn a_copy_gets_each_change_once_wherever_snapshots_and_transactions_are_interrupted() {
    let setting = |name| {
        std::env::var(name)
            .ok()
            .map(|number| number.parse::<u64>().unwrap())
    };
    let seeds = setting("SEED").map_or(0..setting("SEEDS").unwrap_or(300), |seed| seed..seed + 1);
    for seed in seeds {
        assert!(
            std::panic::catch_unwind(|| run(seed)).is_ok(),
            "it fails with SEED={seed}"
        );
    }
}
