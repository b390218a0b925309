//! The Kafka sink's formats, read by real Kafka Connect and by Apache's Avro library.

use std::sync::{Arc, Mutex};

use rdkafka::Message as _;
use serde_json::{Value, json};

use super::{LARGE, job, rows, source, topic};
use crate::support::{Server, Worker};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, price numeric(8,2), day date, at timestamptz, local timestamp, u uuid, raw bytea, tags text[], body text);
    INSERT INTO t VALUES (1, -123.45, '2024-02-29', '2023-11-14 22:13:20.000123+00', '1969-12-31 23:59:59.999999', gen_random_uuid(), '\\x00ff', '{a,b}', NULL);
    CREATE TABLE copy.t (LIKE t INCLUDING ALL)";

/// It follows the documented API, and refuses a schema that has the word `unwelcome`.
fn registry() -> Server {
    let schemas = Arc::new(Mutex::new(Vec::<String>::new()));
    Server::new(move |asked| {
        let mut schemas = schemas.lock().unwrap();
        let posted = serde_json::from_str::<Value>(&asked.body).unwrap_or_default();
        let by_id = asked
            .path
            .strip_prefix("/schemas/ids/")
            .and_then(|rest| rest.split('?').next()?.parse::<usize>().ok());
        match (
            posted["schema"].as_str(),
            by_id.and_then(|id| schemas.get(id.checked_sub(1)?)),
        ) {
            (Some(schema), _)
                if asked.path.ends_with("/versions") && schema.contains("unwelcome") =>
            {
                (
                    409,
                    json!({"error_code": 409, "message": "Schema being registered is incompatible"}),
                )
            }
            (Some(schema), _) if asked.path.ends_with("/versions") => {
                schemas.push(schema.into());
                (200, json!({"id": schemas.len()}))
            }
            (None, Some(schema)) => (200, json!({"schema": schema})),
            _ => (
                404,
                json!({"error_code": 40403, "message": "Schema not found"}),
            ),
        }
    })
}

#[test]
fn debeziums_sink_in_kafka_connect_reads_our_connect_json() {
    let job = job(TABLE);
    let format =
        json!({"sink": {"kafka": {"format": {"key": "connect_json", "value": "connect_json"}}}});
    job.define([source(&job, json!({})), topic(&job), format])
        .drain();
    let config = json!({
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector", "topics": job.name, "collection.name.format": "copy.t",
        "connection.url": format!("jdbc:postgresql://127.0.0.1:{}/{}", job.postgres.port, job.name),
        "connection.username": "postgres", "connection.password": "unused", "insert.mode": "upsert", "primary.key.mode": "record_key",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
    });
    let worker = Worker::shared();
    worker.put(&job.name, &config);
    worker.watch(&job.name, || job.count("copy.t") == 1);
    worker.delete(&job.name);
    assert_eq!(rows(&job, "copy.t"), rows(&job, "t"));
}

#[test]
fn avro_is_registered_by_topic_and_reads_back_whole_and_a_refused_schema_needs_an_operator() {
    let (job, registry) = (job(TABLE), registry());
    let avro = json!({"key": "avro", "value": "avro", "registry": {"url": registry.url}});
    job.define([
        source(&job, json!({})),
        topic(&job),
        json!({"sink": {"kafka": {"format": avro}}}),
    ])
    .drain();
    job.sql(&format!("INSERT INTO t (id, body) VALUES (2, {LARGE}), (3, ''); UPDATE t SET price = 1 WHERE id = 2; DELETE FROM t WHERE id = 3"));
    job.drain();
    let subjects = Vec::from_iter(
        registry
            .asked()
            .into_iter()
            .filter(|asked| asked.path.ends_with("/versions")),
    );
    assert_eq!(
        subjects[1].path,
        format!("/subjects/{}-value/versions", job.name)
    );

    let schema = serde_json::from_str::<Value>(&subjects[1].body).unwrap()["schema"].take();
    let schema = apache_avro::Schema::parse_str(schema.as_str().unwrap()).unwrap();
    let reader = apache_avro::reader::datum::GenericDatumReader::builder(&schema)
        .build()
        .unwrap();
    let first = job.kafka.read(&job.name).remove(0);
    let (frame, mut body) = first.payload().unwrap().split_at(5);
    let read = format!("{:?}", reader.read_value(&mut body).unwrap());
    assert_eq!((frame, body), (&[0, 0, 0, 0, 2][..], &[][..]));
    crate::support::assert_has(
        &read,
        &["Date(19782)", "Long(-1)", "2023-11-14T22:13:20.000123Z"],
    );

    let back = job.twin();
    back.define([
        json!({"format": avro}),
        super::copy(),
        json!({"sink": {"postgres": {"table": "t"}}}),
    ])
    .drain();
    assert_eq!(rows(&job, "copy.t"), rows(&job, "t"));

    job.sql("ALTER TABLE t ADD unwelcome int; INSERT INTO t (id) VALUES (4)");
    job.try_drain().expect(
        1,
        &[
            "sink.kafka.format.registry",
            "refuses the new schema",
            "incompatible",
        ],
    );
}
