//! PostgreSQL as a source. A job's database is read, and copies go to its schema `copy`, or to topics.

mod commands;
mod debezium;
mod formats;
mod kafka;
mod polling;
mod safety;
mod snapshots;
mod values;

use std::sync::{Arc, LazyLock};

use rdkafka::Message as _;
use serde_json::{Value, json};

use crate::support::{Job, Kafka, Postgres, merge, until};

/// A new slot waits for every open transaction of its server, so these tests have a server apart
/// from those that hold locks.
pub fn job(schema: &str) -> Job {
    static SERVER: LazyLock<Arc<Postgres>> =
        LazyLock::new(|| Postgres::with("max_connections = 200\n"));
    job_on(SERVER.clone(), schema)
}

pub fn job_on(postgres: Arc<Postgres>, schema: &str) -> Job {
    Job::on(
        Kafka::shared(),
        postgres,
        &format!("CREATE SCHEMA copy; {schema}"),
    )
}

/// It reads the table `t`, unless `more` says otherwise.
pub fn source(job: &Job, more: Value) -> Value {
    let mut source = json!({"url": job.postgres.url(&job.name), "tables": ["t"]});
    merge(&mut source, more);
    json!({"source": {"postgres": source}})
}

/// A sink that keeps a copy of each table in the schema `copy`.
pub fn copy() -> Value {
    json!({"sink": {"postgres": {
        "schema": "copy", "table": "{topic}", "mode": "upsert", "key_from": "record_key", "on_tombstone": "delete",
        "create_table": true, "unknown_fields": "add_column",
    }}})
}

/// A sink that writes to the job's topic, which it creates.
pub fn topic(job: &Job) -> Value {
    json!({"sink": {"kafka": {"brokers": job.kafka.brokers, "topic": job.name, "create_topics": {"partitions": 1}}}})
}

pub fn rows(job: &Job, table: &str) -> Vec<String> {
    let sql = format!(
        "SET TimeZone = UTC; SET DateStyle = ISO; SET IntervalStyle = postgres; SELECT it::text FROM {table} it ORDER BY 1"
    );
    job.postgres
        .connect(&job.name)
        .try_sql(&sql)
        .unwrap_or_default()
}

#[track_caller]
pub fn assert_copied(job: &Job, table: &str) {
    assert_eq!(
        rows(job, &format!("copy.{table}")),
        rows(job, &format!("public.{table}"))
    );
}

#[track_caller]
pub fn await_copy(job: &Job, table: &str) {
    until("the copy", || {
        rows(job, &format!("copy.{table}")) == rows(job, &format!("public.{table}"))
    });
}

/// The key and the value of each record, with null for none.
pub fn records(job: &Job, topic: &str) -> Vec<[Value; 2]> {
    let parse = |bytes: Option<&[u8]>| {
        bytes.map_or(Value::Null, |bytes| serde_json::from_slice(bytes).unwrap())
    };
    let messages = job.kafka.read(topic);
    messages
        .iter()
        .map(|message| [message.key(), message.payload()].map(parse))
        .collect()
}

/// SQL for a value that is too long to stay in its row.
pub const LARGE: &str =
    "(SELECT string_agg(md5(n::text || random()), '') FROM generate_series(1, 300) n)";
