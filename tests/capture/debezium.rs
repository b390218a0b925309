//! Imported source connectors, beside real Debezium.

use rdkafka::Message as _;
use rdkafka::message::Headers;
use serde_json::{Value, json};

use super::values::TYPES;
use super::{LARGE, job, records};
use crate::support::{Host, Job, Worker, ask, folder, headrace, merge, outputs, until};

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";

const TABLES: &str = "CREATE EXTENSION postgis;
    CREATE TABLE t (id int PRIMARY KEY, i2 smallint, o oid, f4 real, f8 float8, n numeric, m numeric(12,2), cash money, c char(3),
        raw bytea, j json, x xml, u uuid, d date, t3 time(3), t6 time, ttz timetz, ts3 timestamp(3), ts timestamp, tz timestamptz,
        tz3 timestamptz(3), tz0 timestamptz(0), gap interval, b1 bit, b10 bit(10), vb varbit, ip inet, r tstzrange, p point, e mood, dp price,
        co pair, h hstore, l ltree, g geometry, tv tsvector, ai int[], at text[], an numeric[], ad date[], atz timestamptz[], ae mood[], body text);
    CREATE TABLE strict (id serial, part text, a int NOT NULL, m numeric(6,2) NOT NULL, tz timestamptz NOT NULL, tags text[] NOT NULL,
        n int DEFAULT -5, s varchar(5) NOT NULL DEFAULT 'x', b boolean DEFAULT true, dm numeric(6,2) DEFAULT 1.5, d date DEFAULT '2020-01-02',
        ts timestamp NOT NULL DEFAULT date_trunc('year', now()), e mood DEFAULT 'calm', secret text, PRIMARY KEY (part, id));
    CREATE TABLE \"no key\" (a int, \"b c\" text); ALTER TABLE \"no key\" REPLICA IDENTITY FULL;";

fn insert(id: usize) -> String {
    format!(
        r#"INSERT INTO t VALUES ({id}, 1, 2, 1.1, 100, 1.50, -123.45, -1234.5, 'a', '\x00ff', '{{"a":  1}}', '<a/>', 'c4b1d2a0-5b1e-4a57-9a53-0f6f3f1d2e11',
            '2024-02-29', '01:02:03.004', '01:02:03.000004', '01:02:03.5+02', '1969-12-31 23:59:59.999', '2023-11-14 22:13:20.123456',
            '2023-11-14 22:13:20.5+02', '2023-11-14 22:13:20+02', '2023-11-14 22:13:20+02', '1 year 1 mon -2 days 00:00:00.5', '1', '0100000101', '0010',
            '10.1.0.1', '[2024-01-01,)', '(1.5,2)', 'calm', 1.5, '(1,x)', 'a=>1,b=>NULL', 'a.b', 'SRID=4326;POINT(1 2)', 'a b', '{{1,NULL}}',
            '{{a,NULL,"b,c"}}', '{{1.5}}', '{{2024-02-29}}', '{{2023-11-14 22:13:20.5+02}}', '{{calm}}', {LARGE});
        INSERT INTO t (id, f4, f8, n, m, tz) VALUES ({id} + 1, 'NaN', '-Infinity', 'NaN', 'NaN', 'infinity');
        INSERT INTO strict (part, a, m, tz, tags, n, secret) VALUES ('p', 1, 1, '2024-01-01', '{{}}', NULL, 's');
        INSERT INTO "no key" VALUES ({id}, 'x');"#
    )
}

/// Its name is also its prefix, its slot and its publication.
fn config(job: &Job, name: &str, more: &Value) -> Value {
    let mut config = json!({
        "name": name, "connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput",
        "database.hostname": "127.0.0.1", "database.port": job.postgres.port, "database.dbname": job.name, "database.user": "postgres",
        "database.password": "unused", "topic.prefix": name, "slot.name": name, "publication.name": name,
        "publication.autocreate.mode": "filtered", "table.exclude.list": "public.spatial_ref_sys", "key.converter": JSON,
        "topic.creation.default.partitions": 1, "topic.creation.default.replication.factor": 1,
    });
    merge(&mut config, more.clone());
    config
}

fn import(job: &Job, config: &Value) {
    let file = folder().join("connector.json");
    std::fs::write(&file, config.to_string()).unwrap();
    let worker = Worker::shared().properties.to_str().unwrap();
    let [yaml, _] = outputs(headrace(&["import", "--worker", worker]).arg(file));
    std::fs::write(job.file(), yaml).unwrap();
}

/// The key, value and headers of each record, without what differs between any two runs.
fn events(job: &Job, topic: &str, name: &str) -> Vec<Value> {
    let mut events = Vec::new();
    for message in job.kafka.read(topic) {
        let parse = |bytes: Option<&[u8]>| {
            let text = str::from_utf8(bytes?).unwrap().replace(name, "NAME");
            Some(serde_json::from_str::<Value>(&text).unwrap_or(text.into()))
        };
        let mut value = parse(message.payload()).unwrap_or_default();
        // For a delete, ExtractNewRecordState writes a schema with no payload. We write a tombstone.
        if value.get("payload").is_some_and(Value::is_null) {
            value = Value::Null;
        }
        let event = if value.get("payload").is_some() {
            &mut value["payload"]
        } else {
            &mut value
        };
        if event.get("op").is_some() {
            for time in ["ts_ms", "ts_us", "ts_ns"] {
                event[time] = event[time].is_i64().into();
            }
            let is_of_snapshot = event["op"] == "r";
            let of_snapshot = ["ts_ms", "ts_us", "ts_ns", "txId", "lsn", "snapshot"]
                .into_iter()
                .filter(|_| is_of_snapshot);
            of_snapshot
                .chain(["version", "sequence"])
                .for_each(|fact| event["source"][fact] = Value::Null);
        }
        let headers = message
            .headers()
            .into_iter()
            .flat_map(|headers| headers.iter());
        let headers = headers
            .filter(|it| !it.key.starts_with("__debezium.context"))
            .map(|it| json!([it.key, parse(it.value)]));
        events.push(json!([
            parse(message.key()),
            value,
            Vec::from_iter(headers)
        ]));
    }
    events
}

/// `topics` has the end of each topic's name, and its number of records after the snapshot and in the
/// end.
fn assert_both_write_the_same(
    job: &Job,
    more: &Value,
    changes: &[&str],
    topics: &[(&str, usize, usize)],
) {
    let [theirs, ours] = ["a", "b"].map(|end| format!("{}{end}", job.name));
    let settings = |name: &str| {
        config(
            job,
            name,
            &serde_json::from_str(&more.to_string().replace("NAME", name)).unwrap(),
        )
    };
    let count = |topic: &str| job.kafka.read(&format!("{theirs}.{topic}")).len();
    let worker = Worker::shared();
    worker.put(&theirs, &settings(&theirs));
    worker.watch(&theirs, || {
        topics
            .iter()
            .all(|&(topic, first, _)| count(topic) >= first)
    });
    until("Debezium to stream", || {
        job.count(&format!(
            "pg_replication_slots WHERE slot_name = '{theirs}' AND active"
        )) == 1
    });
    import(job, &settings(&ours));
    job.drain();
    changes.iter().for_each(|sql| _ = job.sql(sql));
    worker.watch(&theirs, || {
        topics.iter().all(|&(topic, _, all)| count(topic) >= all)
    });
    worker.delete(&theirs);
    job.drain();
    for (topic, ..) in topics {
        let [theirs, ours] =
            [&theirs, &ours].map(|name| events(job, &format!("{name}.{topic}"), name));
        for (theirs, ours) in theirs.iter().zip(&ours) {
            let [theirs, ours] =
                [theirs, ours].map(|event| serde_json::to_string_pretty(event).unwrap());
            assert!(
                theirs == ours,
                "{}",
                similar::TextDiff::from_lines(&theirs, &ours).unified_diff()
            );
        }
        assert_eq!(ours.len(), theirs.len(), "{topic}");
    }
}

#[test]
fn events_equal_debeziums_own_with_schemas_and_without() {
    let without_schemas = json!({
        "key.converter.schemas.enable": false, "value.converter": JSON, "value.converter.schemas.enable": false,
        "decimal.handling.mode": "string", "time.precision.mode": "connect", "interval.handling.mode": "string", "tombstones.on.delete": false,
    });
    for (mut more, tombstones) in [(json!({}), 1), (without_schemas, 0)] {
        let job = job(&format!("{TYPES} {TABLES} {}", insert(0)));
        merge(
            &mut more,
            json!({"skipped.operations": "none", "column.exclude.list": "public.strict.secret"}),
        );
        let changes = r#"UPDATE t SET m = 7 WHERE id = 0; DELETE FROM t WHERE id = 1; UPDATE strict SET id = 9 WHERE id = 1;
            UPDATE "no key" SET "b c" = NULL WHERE a = 0; DELETE FROM "no key" WHERE a = 0; TRUNCATE "no key""#;
        let topics = [
            ("public.t", 2, 6 + tombstones),
            ("public.strict", 1, 4 + tombstones),
            ("public.no_key", 1, 5 + tombstones),
        ];
        assert_both_write_the_same(&job, &more, &[&insert(10), changes], &topics);
    }
}

#[test]
fn the_outbox_router_and_the_new_record_state_write_what_debeziums_do() {
    let job = job("CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL, type text, payload jsonb);
        CREATE TABLE t (id int PRIMARY KEY, price numeric(6,2)); INSERT INTO t VALUES (1, 1.5)");
    let more = json!({
        "transforms": "out,flat", "transforms.out.type": "io.debezium.transforms.outbox.EventRouter", "transforms.out.predicate": "outbox",
        "transforms.out.table.fields.additional.placement": "type:header:eventType", "transforms.out.route.topic.replacement": "NAME.${routedByValue}",
        "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState", "transforms.flat.predicate": "plain", "predicates": "outbox,plain",
        "predicates.outbox.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches", "predicates.outbox.pattern": ".*outbox",
        "predicates.plain.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches", "predicates.plain.pattern": ".*\\.t",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
    });
    let changes = r#"INSERT INTO outbox VALUES (gen_random_uuid(), 'Order', '7', 'Placed', '{"a": 1}'); DELETE FROM outbox;
        INSERT INTO outbox VALUES (gen_random_uuid(), 'Order', '8', NULL, '"text"'); UPDATE t SET price = 2; DELETE FROM t"#;
    assert_both_write_the_same(
        &job,
        &more,
        &[changes],
        &[("Order", 0, 2), ("public.t", 1, 3)],
    );
}

#[test]
fn a_posted_config_waits_for_debezium_to_stop_and_reads_on_from_its_slot() {
    let job = job("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let (worker, topic) = (Worker::shared(), format!("{}.public.t", job.name));
    let config = config(
        &job,
        &job.name,
        &json!({"key.converter.schemas.enable": false}),
    );
    worker.put(&job.name, &config);
    worker.watch(&job.name, || job.kafka.read(&topic).len() == 1);
    until("Debezium to stream", || {
        job.count("pg_replication_slots WHERE database = current_database() AND active") == 1
    });

    let host = Host::start(
        &folder(),
        &["--worker", worker.properties.to_str().unwrap()],
    );
    let (status, reply) = ask(
        "PUT",
        &format!("{}/connectors/{}/config", host.url, job.name),
        &[],
        &config.to_string(),
    );
    assert_eq!(status, 201, "{reply}");
    crate::support::assert_has(
        &reply,
        &[r#""type":"source""#, r#""database.password":"[hidden]""#],
    );
    host.await_log("is being read by another program");
    worker.delete(&job.name);
    job.sql("INSERT INTO t VALUES (2)");
    host.await_log("with no snapshot");
    job.sql("INSERT INTO t VALUES (3)");
    until("the last row", || {
        records(&job, &topic).last().unwrap()[0] == json!({"id": 3})
    });
    let mut operations = Vec::from_iter(
        records(&job, &topic)
            .iter()
            .map(|[key, value]| format!("{}{}", key["id"], value["payload"]["op"])),
    );
    // Debezium may have written a row that it had not yet confirmed.
    operations.dedup();
    assert_eq!(operations, [r#"1"r""#, r#"2"c""#, r#"3"c""#]);
    crate::support::assert_has(
        &host
            .get(&format!("/connectors/{}/offsets", job.name), &[])
            .1,
        &[r#""lsn":"#],
    );
}

#[test]
fn an_imported_jdbc_source_polls_and_writes_connects_own_types() {
    let job = job(
        "CREATE TABLE t (id serial PRIMARY KEY, at timestamp NOT NULL, price numeric(6,2)); INSERT INTO t VALUES (1, '2020-01-01', 1), (2, '2024-01-01 00:00:00.1234', 1.5)",
    );
    import(
        &job,
        &json!({
            "name": job.name, "connector.class": "io.confluent.connect.jdbc.JdbcSourceConnector", "connection.user": "postgres",
            "connection.url": format!("jdbc:postgresql://127.0.0.1:{}/{}", job.postgres.port, job.name), "table.whitelist": "t",
            "mode": "timestamp+incrementing", "timestamp.column.name": "at", "incrementing.column.name": "id",
            "timestamp.initial": 1_700_000_000_000_i64, "topic.prefix": format!("{}-", job.name),
        }),
    );
    job.drain();
    let [[key, value]] = records(&job, &format!("{}-t", job.name))
        .try_into()
        .unwrap();
    assert_eq!(
        (key, &value["payload"]),
        (
            Value::Null,
            &json!({"id": 2, "at": 1_704_067_200_123_i64, "price": "AJY="})
        )
    );
    assert_eq!(
        value["schema"]["fields"][1]["name"],
        "org.apache.kafka.connect.data.Timestamp"
    );
}
