//! The positions of the PostgreSQL source.
//!
//! The files in `postgres-source-1` are of a connector `sample` that had read all of the table `a`,
//! and the first two rows of `t`. One is from a snapshot into Kafka, and one from a poll of `t`.

use serde_json::json;

use crate::capture::{copy, job, records, source, topic};
use crate::support::{Job, Message, project};

const TABLES: &str = r#"CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1);
    CREATE TABLE t (name text COLLATE "C", id int, PRIMARY KEY (name, id)); INSERT INTO t SELECT 'é', generate_series(1, 4)"#;

/// The numbers that belong to the sample's server, each with SQL for that of another.
const NUMBERS: [(&str, &str); 6] = [
    (
        "7725730767943334860",
        "system_identifier FROM pg_control_system()",
    ),
    ("26711136", "pg_current_wal_flush_lsn() - '0/0'"),
    ("16444", "'a'::regclass::oid"),
    ("16449", "'t'::regclass::oid"),
    (
        "16457",
        "oid FROM pg_publication_rel WHERE prrelid = 'a'::regclass",
    ),
    (
        "16458",
        "oid FROM pg_publication_rel WHERE prrelid = 't'::regclass",
    ),
];

/// The file, with the job's name and numbers in place of the sample's.
fn sample(job: &Job, file: &str) -> String {
    let text = std::fs::read(project("tests/stored/postgres-source-1").join(file)).unwrap();
    let runs = text.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let replaced = runs.map(|run| {
        let run = str::from_utf8(run).unwrap();
        match NUMBERS.iter().find(|(number, _)| *number == run) {
            Some((_, sql)) => job.sql(&format!("SELECT {sql}")).remove(0),
            None => run.replace("sample", &job.name),
        }
    });
    replaced.collect()
}

#[test]
fn a_snapshot_that_is_half_done_in_the_topic_of_offsets() {
    let job = job(TABLES);
    let reading = |snapshot| source(&job, json!({"tables": ["a", "t"], "snapshot": snapshot}));
    job.define([reading("never"), topic(&job)]).drain();
    let stored = Message::keyed(
        format!("postgres-{}", job.name),
        sample(&job, "offsets-topic.json"),
    );
    let offsets = format!("{}.offsets", job.name);
    job.send_with(&job.kafka.producer(&[]), &offsets, [stored]);
    job.define([reading("initial"), topic(&job)]).drain();
    let keys = Vec::from_iter(records(&job, &job.name).into_iter().map(|[key, _]| key));
    assert_eq!(keys, [3, 4].map(|id| json!({"name": "é", "id": id})));
}

#[test]
fn a_polls_cursor_in_the_table_of_offsets() {
    let job = job(TABLES);
    job.define([source(&job, json!({"poll": {"cursor": ["id"]}})), copy()])
        .drain();
    job.sql("TRUNCATE copy.t, copy.headrace_offsets");
    job.sql(&sample(&job, "poll.sql"));
    job.drain();
    assert_eq!(job.sql("SELECT id FROM copy.t ORDER BY id"), ["3", "4"]);
}
