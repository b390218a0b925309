//! Two hosts that read a PostgreSQL source under live writes and seeded random faults.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::capture::{copy, job_on, records, rows, source, topic};
use crate::support::{Host, Job, Kafka, Postgres, Relay, Weather, setting, until};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Leave,
    Freeze,
    SourceCrash,
    SinkCrash,
    SinkFailover,
    BrokerCrash,
    CutConnections,
    LostCommitReply,
}

use Fault::*;

const DECK: [Fault; 9] = [
    Kill,
    Leave,
    Freeze,
    SourceCrash,
    SinkCrash,
    SinkFailover,
    BrokerCrash,
    CutConnections,
    LostCommitReply,
];

/// Each write raises the `version` of the rows that it touches, so no two records are alike.
fn write_until(job: &Job, is_done: &AtomicBool, mut dice: fastrand::Rng) {
    while !is_done.load(Ordering::Relaxed) {
        sleep(Duration::from_millis(100));
        let Some(connection) = job.postgres.try_connect(&job.name) else {
            continue;
        };
        for _ in 0..10 {
            let id = dice.u32(..30_000);
            let sql = match dice.u8(..5) {
                0 => format!(
                    "INSERT INTO t VALUES ({id}) ON CONFLICT (id) DO UPDATE SET version = DEFAULT"
                ),
                1 => format!("UPDATE t SET version = DEFAULT WHERE id BETWEEN {id} AND {id} + 30"),
                2 => format!("DELETE FROM t WHERE id = {id}"),
                3 => format!(
                    "UPDATE t SET id = -id, version = DEFAULT WHERE id = {id} AND NOT EXISTS (SELECT FROM t WHERE id = -{id})"
                ),
                _ => format!("BEGIN; DELETE FROM t WHERE id BETWEEN {id} AND {id} + 30; ROLLBACK"),
            };
            _ = connection.try_sql(&sql);
        }
    }
}

struct Trial<'a> {
    job: &'a Job,
    sink: &'a Job,
    relays: [&'a Relay; 2],
    hosts: Vec<Host>,
}

impl Trial<'_> {
    fn await_more_rows(&self) {
        let count = || self.sink.sql("SELECT last_value FROM copy.log_arrival_seq");
        let before = count();
        until("rows to flow again", || count() != before);
    }

    fn strike(&mut self, fault: Fault) {
        // The older host is the one that reads.
        match fault {
            Kill => drop(self.hosts.remove(0)),
            Leave => _ = self.hosts.remove(0).stop().expect(0, &[]),
            Freeze => {
                self.hosts[0].process.signal(Signal::SIGSTOP);
                // A standby would do this after 20 seconds.
                self.job.sql("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'");
                self.await_more_rows();
                self.hosts[0].process.signal(Signal::SIGCONT);
                self.hosts.rotate_left(1);
            }
            SourceCrash | SinkCrash => {
                let server = if matches!(fault, SourceCrash) {
                    &self.job.postgres
                } else {
                    &self.sink.postgres
                };
                server.crash();
                server.start();
            }
            SinkFailover => self.sink.postgres.fail_over(|| self.await_more_rows()),
            BrokerCrash => self.job.kafka.nodes[0].restart(),
            CutConnections => self
                .relays
                .iter()
                .for_each(|relay| relay.bring(Weather::Cut)),
            LostCommitReply => *self.relays[1].lost_replies.lock().unwrap() += 2,
        }
        if self.hosts.len() < 2 {
            self.hosts.push(self.job.start());
        }
    }
}

/// Applies the records in their order, and returns the rows as `rows` would.
fn replayed(records: impl Iterator<Item = [Value; 2]>, is_exactly_once: bool) -> Vec<String> {
    let mut table = std::collections::BTreeMap::new();
    for [key, value] in records {
        let (id, version) = (key["id"].as_i64().unwrap(), value["version"].as_u64());
        let before = match version {
            Some(version) => table.insert(id, version),
            None => table.remove(&id),
        };
        let is_in_turn = version.map_or(before.is_some(), |version| before < Some(version));
        assert!(
            is_in_turn || !is_exactly_once,
            "row {id} went from {before:?} to {version:?}"
        );
    }
    let mut rows = Vec::from_iter(
        table
            .iter()
            .map(|(id, version)| format!("({id},{version})")),
    );
    rows.sort();
    rows
}

#[test]
fn under_random_faults_each_change_of_a_postgresql_source_lands_once_and_in_order() {
    let mut dice = fastrand::Rng::with_seed(setting("SEED", 1));
    let table = "CREATE TABLE t (id int PRIMARY KEY, version bigserial); INSERT INTO t SELECT generate_series(1, 20000)";
    let job = Job::on(Kafka::private(), Postgres::private(), table);
    let sink = job_on(
        Postgres::private(),
        "CREATE TABLE copy.log (id int, version bigint UNIQUE, arrival bigserial)",
    );
    let (to_source, to_sink) = (Relay::to(job.postgres.port), Relay::to(sink.postgres.port));
    let reading = || {
        source(
            &job,
            json!({"url": to_source.url(&job.name), "keep_wal_for": "5m"}),
        )
    };
    let remote = json!({"sink": {"postgres": {"url": to_sink.url(&sink.name)}}});
    let log =
        json!({"sink": {"postgres": {"schema": "copy", "table": "log", "on_tombstone": "skip"}}});
    // Small writes make the snapshots last through the first faults.
    let common = || json!({"batch": {"records": 100}, "errors": {"on_bad_record": "stop"}});
    job.define([reading(), topic(&job), common()]);
    job.define_as("copy", [reading(), copy(), remote.clone(), common()]);
    job.define_as("log", [reading(), log, remote, common()]);
    job.define_as(
        "file",
        [
            reading(),
            json!({"sink": {"file": {"path": "out.jsonl"}}}),
            common(),
        ],
    );

    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let writer_dice = dice.fork();
        scope.spawn(|| write_until(&job, &is_done, writer_dice));
        // The writer must end even if the trial fails.
        let _ends_writer = scopeguard::guard((), |()| is_done.store(true, Ordering::Relaxed));
        let mut trial = Trial {
            job: &job,
            sink: &sink,
            relays: [&to_source, &to_sink],
            hosts: vec![job.start()],
        };
        trial.await_more_rows();
        trial.hosts.push(job.start());
        let mut deck = DECK;
        for at in 0..setting("FAULTS", DECK.len() as u64) as usize {
            if at % DECK.len() == 0 {
                dice.shuffle(&mut deck);
            }
            println!("{:?}", deck[at % DECK.len()]);
            trial.strike(deck[at % DECK.len()]);
            trial.await_more_rows();
            sleep(Duration::from_millis(dice.u64(..500)));
        }
    });
    job.drain();

    let expected = rows(&job, "t");
    assert!(rows(&sink, "copy.t") == expected, "the copy differs");
    assert_eq!(sink.count("(SELECT version < lag(version) OVER (PARTITION BY id ORDER BY arrival) FROM copy.log) it (falls) WHERE falls"), 0);
    let logged =
        std::collections::BTreeSet::from_iter(rows(&sink, "(SELECT id, version FROM copy.log)"));
    assert!(
        expected.iter().all(|row| logged.contains(row)),
        "the log lacks rows"
    );
    assert!(
        replayed(records(&job, &job.name).into_iter(), true) == expected,
        "the topic differs"
    );
    let lines = std::fs::read_to_string(job.folder.join("out.jsonl")).unwrap();
    let lines = lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert!(
        replayed(
            lines.map(|line| [line["key"].clone(), line["value"].clone()]),
            false
        ) == expected,
        "the file differs"
    );
}
