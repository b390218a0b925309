//! Exactly once into Kafka.

use serde_json::{Value, json};

use super::{job, records, source, topic};
use crate::support::{Job, assert_has, until};

fn ids(job: &Job) -> Vec<u64> {
    records(job, &job.name)
        .iter()
        .map(|[key, _]| key["id"].as_u64().unwrap())
        .collect()
}

#[test]
fn each_row_comes_once_and_in_order_though_the_host_is_killed_inside_a_snapshot_and_a_transaction()
{
    const ROWS: u64 = 20_000;
    let job = job(&format!(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, {ROWS})"
    ));
    job.define([
        source(&job, json!({})),
        topic(&job),
        json!({"batch": {"records": 200}}),
    ]);
    for end in [ROWS, 2 * ROWS] {
        for _ in 0..3 {
            let host = job.start();
            until("some rows", || {
                host.metric("records_written_total", &[]) > 0.0
            });
        }
        assert!(
            !job.drain().contains("read=0 "),
            "the kills came too late to test anything"
        );
        assert!(ids(&job) == Vec::from_iter(1..=end));
        // The rows of a COPY share their place in the WAL.
        job.sql(&format!(
            "COPY t FROM PROGRAM 'seq {} {}'",
            end + 1,
            end + ROWS
        ));
    }
    assert_eq!(
        job.kafka
            .setting(&format!("{}.offsets", job.name), "cleanup.policy"),
        "compact"
    );
}

#[test]
fn a_row_that_the_broker_refuses_is_a_dead_letter_and_is_replayed_once_there_is_room() {
    let job = job("CREATE TABLE t (id int PRIMARY KEY, body text)");
    job.kafka
        .create(&job.name, 1, &[("max.message.bytes", "5000")]);
    let gzip = json!({"sink": {"kafka": {"properties": {"compression.type": "gzip"}}}});
    job.define([source(&job, json!({})), topic(&job), gzip])
        .drain();
    job.sql(&format!(
        "INSERT INTO t VALUES (1, ''), (2, {} || {0}), (3, '')",
        super::LARGE
    ));
    job.drain();
    assert_eq!(ids(&job), [1, 3]);
    assert_has(&job.errors().concat(), &["max.message.bytes"]);
    job.kafka
        .configure(&job.name, "max.message.bytes", "1000000");
    job.dlq("replay", &[])
        .expect(0, &["1 dead letter replayed"]);
    job.drain();
    assert_eq!(ids(&job), [1, 3, 2]);
}

#[test]
fn at_least_once_keeps_its_position_in_the_source_and_check_creates_nothing() {
    let job = job("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let sink = |more: Value| json!({"sink": {"kafka": more}});
    job.define([source(&job, json!({})), topic(&job)])
        .command("check", &[])
        .expect(0, &[]);
    assert_eq!(
        [&job.name, &format!("{}.offsets", job.name)].map(|topic| job.kafka.partitions(topic)),
        [0, 0]
    );
    assert_eq!(job.count("pg_publication"), 0);

    let once_or_more = sink(
        json!({"delivery": "at_least_once", "create_topics": {"config": {"retention.ms": 123456789}}}),
    );
    job.define([source(&job, json!({})), topic(&job), once_or_more])
        .drain();
    job.sql("INSERT INTO t VALUES (2)");
    job.drain();
    assert_eq!((ids(&job), job.count("headrace_offsets")), (vec![1, 2], 1));
    assert_eq!(job.kafka.setting(&job.name, "retention.ms"), "123456789");

    job.define([
        source(&job, json!({})),
        topic(&job),
        sink(json!({"offsets_topic": job.name, "topic": "{topic}"})),
    ]);
    job.command("check", &[])
        .expect(1, &["would expire the stored position"]);
}
