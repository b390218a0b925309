//! Snapshots that are interrupted, and tables that come and go.

use serde_json::{Value, json};

use super::{assert_copied, await_copy, copy, job, rows, source};
use crate::support::{Job, assert_has, until};

/// It stops at the row whose `stop` is set, and so leaves a snapshot half done.
fn stopping() -> Value {
    json!({
        "transforms": [{"reject": {"cause": "it is the marked row"}, "when": {"if": "value !== null && value.stop"}}],
        "errors": {"on_bad_record": "stop"},
    })
}

/// It appends every record, so a row that came twice would show.
fn appending() -> Value {
    json!({"sink": {"postgres": {"schema": "copy", "table": "{topic}", "on_tombstone": "skip", "create_table": true}}})
}

fn snapshot_state(job: &Job) -> String {
    job.command("offsets", &[]).expect(0, &[]).output.clone()
}

#[test]
fn a_snapshot_goes_on_in_the_order_of_its_keys_collation_and_brings_each_row_once() {
    let job = job(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE TABLE t (name ext.citext, n int, stop boolean, PRIMARY KEY (name, n));
        INSERT INTO t VALUES ('a', 2, false), ('B', 9, false), ('b', 10, false), ('c', 1, true), ('D', 1, false);
        CREATE TABLE copy.t (name text, n int, stop boolean)",
    );
    job.define([source(&job, json!({})), appending(), stopping()])
        .try_drain()
        .expect(1, &["the marked row"]);
    assert_has(&snapshot_state(&job), &["snapshot at 3 of about"]);
    // These come before the last row that was copied, and after it.
    job.sql("INSERT INTO t VALUES ('a', 1, false), ('B', 8, false), ('B', 11, false), ('C', 2, false); UPDATE t SET stop = false WHERE stop");
    job.drain();
    assert_copied(&job, "t");
    assert_has(&snapshot_state(&job), &["streaming"]);
}

#[test]
fn a_snapshot_of_a_table_with_no_key_goes_on_among_equal_rows() {
    let job = job("CREATE TABLE t (n int, doc json); ALTER TABLE t REPLICA IDENTITY FULL;
        INSERT INTO t SELECT n % 3, '{}' FROM generate_series(1, 30) n;
        CREATE TABLE copy.t (n int, doc json); CREATE TABLE copy.room AS SELECT 14 AS rows;
        CREATE FUNCTION copy.has_room() RETURNS boolean LANGUAGE sql AS 'SELECT (SELECT count(*) FROM copy.t) < rows FROM copy.room';
        ALTER TABLE copy.t ADD CHECK (copy.has_room())");
    let singly = json!({"batch": {"records": 1}, "errors": {"on_bad_record": "stop"}});
    job.define([
        source(&job, json!({"tables": ["public.t"]})),
        appending(),
        singly,
    ])
    .try_drain()
    .expect(1, &[]);
    assert_eq!(job.count("copy.t"), 14);
    job.sql("INSERT INTO t SELECT n, '{}' FROM generate_series(0, 9) n; UPDATE copy.room SET rows = 100");
    job.drain();
    assert_copied(&job, "t");
}

#[test]
fn a_table_that_is_rewritten_while_the_snapshot_waits_for_it_is_not_taken_for_empty() {
    let job = job("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY, n int);
        INSERT INTO a SELECT generate_series(1, 300000); INSERT INTO t VALUES (1, 1); CREATE TABLE copy.a (LIKE a INCLUDING ALL)");
    // The sink is held up by an advisory lock, which needs no transaction for the slot to wait for.
    job.sql("CREATE FUNCTION copy.hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE TRIGGER hold BEFORE INSERT ON copy.a EXECUTE FUNCTION copy.hold()");
    let holder = job.postgres.connect(&job.name);
    holder.sql("SELECT pg_advisory_lock(1)");
    let host = job
        .define([source(&job, json!({"tables": ["a", "t"]})), copy()])
        .start();
    job.await_blocked_backend();
    until("the progress", || {
        host.metric("snapshot_tables_left", &[]) == 2.0
    });
    job.sql("ALTER TABLE t ALTER n TYPE bigint");
    drop(holder);
    host.await_log("read the snapshot of public.t");
    await_copy(&job, "t");
    assert_has(&host.process.log(), &["public.t was rewritten"]);
    assert_eq!(job.count("copy.a"), 300_000);
}

#[test]
fn a_table_that_is_added_or_matched_later_gets_its_own_snapshot_after_its_parents() {
    let job = job("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE z_parent (id int PRIMARY KEY);
        CREATE TABLE child (id int PRIMARY KEY REFERENCES z_parent); INSERT INTO t VALUES (1); INSERT INTO z_parent VALUES (1); INSERT INTO child VALUES (1);
        CREATE TABLE copy.z_parent (id int PRIMARY KEY); CREATE TABLE copy.child (id int PRIMARY KEY REFERENCES copy.z_parent)");
    job.define([source(&job, json!({})), appending()]).drain();
    job.sql("INSERT INTO t VALUES (2); INSERT INTO z_parent VALUES (2)");
    let pattern = json!({"tables": null, "table_pattern": r"public\..*"});
    let host = job.define([source(&job, pattern), appending()]).start();
    await_copy(&job, "child");
    job.sql("CREATE TABLE later (id int PRIMARY KEY); CREATE TABLE keyless (n int); INSERT INTO later VALUES (1), (2)");
    await_copy(&job, "later");
    job.sql(
        "INSERT INTO later VALUES (3); INSERT INTO keyless VALUES (1); UPDATE keyless SET n = 2",
    );
    await_copy(&job, "later");
    for table in ["t", "z_parent", "child"] {
        assert_copied(&job, table);
    }
    host.stop().expect(
        0,
        &["leaving out a table: public.keyless has no replica identity"],
    );

    job.define([source(&job, json!({})), appending()]).drain();
    assert_eq!(
        job.sql("SELECT tablename FROM pg_publication_tables"),
        ["t"]
    );
}

#[test]
fn snapshot_never_reads_only_changes_and_exit_at_end_stops_though_writes_go_on() {
    let job = job("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t VALUES (0)");
    job.define([source(&job, json!({"snapshot": "never"})), copy()])
        .drain();
    job.sql("INSERT INTO t DEFAULT VALUES");
    let is_done = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(std::sync::atomic::Ordering::Relaxed) {
                job.sql("INSERT INTO t DEFAULT VALUES");
            }
        });
        let done = job.try_drain();
        is_done.store(true, std::sync::atomic::Ordering::Relaxed);
        done.expect(0, &[]);
    });
    assert_eq!(rows(&job, "(SELECT min(id) FROM copy.t)"), ["(1)"]);
}
