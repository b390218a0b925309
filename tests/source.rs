//! Reading from Kafka.

use std::time::Duration;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::Producer;
use serde_json::{Value, json};

use crate::support::{Job, Message, assert_has, until};

const TABLE: &str = "CREATE TABLE t (n int)";

fn kafka(settings: Value) -> Value {
    json!({"source": {"kafka": settings}})
}

fn secure(job: &Job, mechanism: &str, password: &str) -> Value {
    kafka(json!({"brokers": job.kafka.secure_brokers, "properties": {
        "security.protocol": "SASL_SSL", "ssl.ca.location": job.kafka.certificate.public,
        "sasl.mechanism": mechanism, "sasl.username": "app", "sasl.password": password,
    }}))
}

#[test]
fn every_codec_is_read() {
    let job = Job::new(TABLE);
    for (at, codec) in ["none", "gzip", "snappy", "lz4", "zstd"]
        .into_iter()
        .enumerate()
    {
        let producer = job
            .kafka
            .producer(&[("compression.type", codec), ("linger.ms", "50")]);
        job.send_with(
            &producer,
            &job.name,
            (0..100).map(|n| json!({"n": 100 * at + n})),
        );
    }
    job.drain();
    job.assert_each_once(500);
}

#[test]
fn records_and_dead_letters_travel_over_tls_with_plain_and_scram() {
    let job = Job::new(TABLE);
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        job.define([secure(&job, mechanism, "s3cret")])
            .send([r#"{"n":1}"#, "broken"]);
        let log = job.command(
            "run",
            &[
                "--exit-at-end",
                "--listen",
                "127.0.0.1:0",
                "--log-level",
                "debug",
            ],
        );
        assert!(!log.expect(0, &[]).output.contains("s3cret"));
    }
    assert_eq!((job.count("t"), job.dead_offsets()), (2, vec![1, 3]));
}

#[test]
fn a_wrong_password_or_an_unknown_authority_is_named_as_the_cause() {
    let job = Job::new(TABLE);
    job.define([secure(&job, "SCRAM-SHA-512", "wrong")])
        .send_numbers(0..1)
        .try_drain()
        .expect(1, &["source.kafka.properties", "uthentication"]);
    let stranger =
        kafka(json!({"properties": {"ssl.ca.location": job.postgres.certificate.public}}));
    job.define([secure(&job, "PLAIN", "s3cret"), stranger])
        .command("check", &[])
        .expect(1, &["certificate verify failed"]);
}

#[test]
fn a_pattern_matches_whole_names_finds_new_topics_and_spares_the_dead_letters() {
    let job = Job::new("CREATE TABLE t (topic text)");
    let (name, producer) = (&job.name, job.kafka.producer(&[]));
    let source = kafka(
        json!({"topics": null, "topic_pattern": format!(r"{name}\.[a-z]+"), "properties": {"topic.metadata.refresh.interval.ms": 500}}),
    );
    job.define([
        source,
        json!({"sink": {"postgres": {"columns": {"topic": "$topic"}}}}),
    ]);
    for topic in [
        format!("{name}.eu"),
        format!("{name}.eu2"),
        format!("old.{name}.eu"),
    ] {
        job.send_with(&producer, &topic, ["broken", "{}"]);
    }
    let host = job.start();
    job.await_rows(1);
    job.send_with(&producer, &format!("{name}.us"), ["{}"])
        .await_rows(2);
    host.stop().expect(0, &[]);
    job.drain();
    assert_eq!(
        (job.rows(), job.dead_offsets()),
        (vec![format!("{name}.eu"), format!("{name}.us")], vec![0])
    );
}

#[test]
fn a_missing_topic_fails_the_connector_until_it_is_created() {
    let job = Job::new(TABLE);
    let host = job.start();
    host.await_state("failed");
    assert_has(&host.process.log(), &["there is no topic", &job.name]);
    job.send_numbers(0..5).assert_each_once(5);
    host.await_state("running");
}

#[test]
fn start_latest_skips_only_what_came_before_the_first_run() {
    let job = Job::new(TABLE);
    job.define([kafka(json!({"start": "latest"}))])
        .send_numbers(0..5)
        .drain();
    job.send_numbers(5..7).drain();
    assert_eq!(job.rows(), ["5", "6"]);
}

#[test]
fn aborted_records_never_land_and_the_lag_reaches_zero() {
    let job = Job::new(TABLE).with_partitions(1);
    let (host, timeout) = (job.start(), Duration::from_secs(60));
    let producer = job.kafka.producer(&[("transactional.id", &job.name)]);
    producer.init_transactions(timeout).unwrap();
    for n in 0..4 {
        producer.begin_transaction().unwrap();
        job.send_with(&producer, &job.name, [json!({"n": n})]);
        if n % 2 == 0 {
            producer.commit_transaction(timeout)
        } else {
            producer.abort_transaction(timeout)
        }
        .unwrap();
    }
    until("the markers to be passed", || {
        job.committed() == 8 && host.metric("consumer_lag", &[]) == 0.0
    });
    assert_eq!(job.rows(), ["0", "2"]);
}

#[test]
fn each_part_of_a_record_can_fill_a_column() {
    let job = Job::new(
        "CREATE TABLE t (k int, v bytea, p int, o bigint, at timestamptz, ms bigint, h text, absent text DEFAULT 'none')",
    );
    let columns = json!({
        "k": "$key.id", "v": "$value", "p": "$partition", "o": "$offset", "at": "$timestamp", "ms": "$timestamp",
        "h": "$headers.trace.id", "absent": "$headers.other",
    });
    let headers = ["first", "last"]
        .into_iter()
        .fold(OwnedHeaders::new(), |all, value| {
            all.insert(Header {
                key: "trace.id",
                value: Some(value),
            })
        });
    let message = Message {
        value: Some(vec![0, 255]),
        headers: Some(headers),
        timestamp: Some(1_700_000_000_123),
        ..Message::keyed(r#"{"id":4}"#, "")
    };
    job.define([json!({"format": {"key": "json", "value": "bytes"}, "sink": {"postgres": {"columns": columns}}})])
        .send([message])
        .drain();
    assert_eq!(
        job.rows(),
        [r"4|\x00ff|0|0|2023-11-14 22:13:20.123+00|1700000000123|last|none"]
    );
}

/// The source looks at the byte after a value to see whether there are headers.
#[test]
fn headers_are_found_beside_every_kind_of_value() {
    let values = [None, Some(vec![]), Some(vec![0]), Some(vec![0; 4090])];
    let header = Header {
        key: "h",
        value: Some("x"),
    };
    let messages = (0..256).map(|n| Message {
        value: values[n % 4].clone(),
        headers: (n / 4 % 2 == 1).then(|| OwnedHeaders::new().insert(header.clone())),
        ..Message::default()
    });
    for codec in ["none", "lz4"] {
        let job = Job::new("").with_partitions(1);
        let path = job.folder.join("out.jsonl");
        let producer = job.kafka.producer(&[("compression.type", codec)]);
        job.define([json!({"format": {"value": "bytes"}, "sink": {"file": {"path": path}}})])
            .send_with(&producer, &job.name, messages.clone())
            .drain();
        let lines = std::fs::read_to_string(path).unwrap();
        assert_eq!(lines.lines().count(), 256);
        for (n, line) in lines.lines().enumerate() {
            let record: Value = serde_json::from_str(line).unwrap();
            assert_eq!(record["headers"]["h"] == "x", n / 4 % 2 == 1, "{line}");
        }
    }
}

#[test]
fn a_record_of_ten_megabytes_flows_and_json_nested_too_deep_is_one_bad_record() {
    let job = Job::new("CREATE TABLE t (j jsonb)");
    job.kafka
        .create(&job.name, 1, &[("max.message.bytes", "20000000")]);
    let nested = |depth| format!(r#"{{"j":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    job.send([
        json!({"j": "x".repeat(10_000_000)}).to_string(),
        nested(100_000),
        nested(127),
        "y".repeat(3_000_000),
    ])
    .drain();
    assert_eq!(
        job.sql("SELECT length(j::text) FROM t ORDER BY 1"),
        ["254", "10000002"]
    );
    assert_eq!(job.dead_offsets(), [1, 3]);
    assert_has(&job.errors()[0], &["more than 128 levels"]);
}
