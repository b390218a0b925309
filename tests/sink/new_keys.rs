//! Large upserts, whose keys above the table's highest go in a plain INSERT.

use serde_json::json;

use crate::support::Job;

/// Each plain INSERT into its table adds a row to `plain`.
fn upserting(version_column: Option<&str>) -> Job {
    let job = Job::new(
        "CREATE TABLE t (id int PRIMARY KEY, a int CHECK (a >= 0), b int DEFAULT 7, ver int);
         INSERT INTO t SELECT n, 0, 1, n % 2 * 9 FROM generate_series(0, 900, 3) n;
         CREATE TABLE plain ();
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO plain SELECT WHERE current_query() NOT LIKE '%ON CONFLICT%'; RETURN NULL; END $$;
         CREATE TRIGGER note AFTER INSERT ON t FOR EACH STATEMENT EXECUTE FUNCTION note()",
    );
    let sink = json!({"mode": "upsert", "version_column": version_column});
    job.define([json!({"batch": {"linger": "2s"}, "sink": {"postgres": sink}})]);
    job
}

#[test]
fn old_and_new_keys_end_as_under_an_upsert_and_a_bad_one_is_found() {
    let job = upserting(Some("ver"));
    let record = |id: i32| match id {
        4500 => json!({"id": id, "a": -1, "ver": 1}),
        _ if id % 5 == 0 => json!({"id": id, "a": id, "b": 2, "ver": 1}),
        _ => json!({"id": id, "a": id, "ver": 1}),
    };
    job.send((0..5000).map(record)).drain();
    assert_eq!(job.dead_offsets(), [4500]);
    let expected = (0..5000).filter(|&id| id != 4500).map(|id| {
        let existed = id <= 900 && id % 3 == 0;
        match (existed, id % 5 == 0) {
            (true, _) if id % 2 == 1 => format!("{id}|0|1|9"),
            (_, true) => format!("{id}|{id}|2|1"),
            (true, false) => format!("{id}|{id}|1|1"),
            (false, false) => format!("{id}|{id}|7|1"),
        }
    });
    assert_eq!(job.sql("TABLE t ORDER BY id"), Vec::from_iter(expected));
    assert_ne!(job.count("plain"), 0);
}

#[test]
fn a_key_that_another_writer_adds_meanwhile_is_updated() {
    let job = upserting(None);
    job.send((1000..4000).map(|id| json!({"id": id, "a": id, "ver": 1})));
    let other = job.postgres.connect(&job.name);
    other.sql("BEGIN; INSERT INTO t VALUES (2500, 0, 3, 0)");
    let _host = job.start();
    job.await_blocked_backend();
    other.sql("COMMIT");
    job.await_rows(301 + 3000);
    assert_eq!(
        job.sql("SELECT * FROM t WHERE id = 2500"),
        ["2500|2500|3|1"]
    );
    assert_eq!(job.count("t WHERE a = id AND id >= 1000"), 3000);
    assert!(job.dead_letters().is_empty());
    // Only the other writer's INSERT is counted, since the host's was rolled back.
    assert_eq!(job.count("plain"), 1);
}

#[test]
fn lanes_with_the_same_keys_in_different_orders_write_each_once_without_a_deadlock() {
    let job = upserting(None).with_partitions(2);
    let mut dice = fastrand::Rng::with_seed(1);
    for partition in 0..2 {
        let mut ids = Vec::from_iter(0..5000);
        dice.shuffle(&mut ids);
        let records = ids.iter().map(|id| json!({"id": id, "a": id}));
        job.send_to(&job.name, partition, records);
    }
    let log = job.drain();
    assert!(!log.contains("deadlock"), "{log}");
    assert_eq!([job.count("t"), job.count("t WHERE a = id")], [5000; 2]);
    assert!(job.dead_letters().is_empty());
}
