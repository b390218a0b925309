//! Polling by a cursor.

use serde_json::{Value, json};

use super::{assert_copied, await_copy, copy, job, job_on, records, source, topic};
use crate::support::{Job, Postgres, assert_has};

fn polling(job: &Job, cursor: &[&str], mut more: Value) -> Value {
    more["poll"] = json!({"cursor": cursor, "every": "100ms"});
    source(job, more)
}

#[test]
fn a_row_that_commits_late_is_not_missed_and_the_wait_shows_even_to_a_user_with_no_privileges() {
    let postgres = Postgres::with("wal_level = replica\nmax_prepared_transactions = 1\n");
    let job = job_on(postgres, "CREATE TABLE t (id bigserial PRIMARY KEY, at timestamptz NOT NULL DEFAULT now()); INSERT INTO t DEFAULT VALUES;
        CREATE ROLE reader LOGIN; GRANT SELECT ON t TO reader");
    let reader = json!({"user": "reader"});
    job.define([polling(&job, &["at"], reader.clone()), copy()]);
    let by_id = json!({"sink": {"postgres": {"table": "by_id", "mode": "insert"}}});
    job.define_as("z", [polling(&job, &["id"], reader), copy(), by_id]);
    let host = job.start();
    await_copy(&job, "t");

    // This one has its time before it has written anything.
    let (idle, writing) = (
        job.postgres.connect(&job.name),
        job.postgres.connect(&job.name),
    );
    idle.sql("BEGIN");
    writing.sql("BEGIN; INSERT INTO t DEFAULT VALUES");
    job.sql("INSERT INTO t SELECT FROM generate_series(1, 3000)");
    host.await_state("waiting");
    assert_has(
        &host.get("/status", &[]).1,
        &["for the open transaction of process"],
    );
    idle.sql("INSERT INTO t DEFAULT VALUES; COMMIT");
    writing.sql("PREPARE TRANSACTION 'late'");
    crate::support::until("the next obstacle", || {
        host.get("/status", &[])
            .1
            .contains("the prepared transaction 'late'")
    });
    job.sql("COMMIT PREPARED 'late'");
    await_copy(&job, "t");
    crate::support::until("the other copy", || job.count("copy.by_id") == 3003);
    host.await_state("running");
}

#[test]
fn a_view_with_equal_rows_is_read_once_across_restarts_and_a_future_time_hides_nothing() {
    let job = job("CREATE TABLE base (at timestamptz, n int); CREATE VIEW t AS TABLE base;
        INSERT INTO base VALUES ('2024-01-01', 1), ('2024-01-01', 1), ('2024-01-01', 2), (now() + '1 day', 9)");
    job.define([polling(&job, &["at"], json!({})), topic(&job)])
        .drain();
    job.drain();
    job.sql("INSERT INTO base VALUES (now(), 3)");
    job.drain();
    let mut numbers = Vec::from_iter(
        records(&job, &job.name)
            .iter()
            .map(|[_, value]| value["n"].as_u64().unwrap()),
    );
    numbers.sort();
    assert_eq!(numbers, [1, 1, 2, 3]);
}

#[test]
fn a_cursor_that_is_unfit_or_changed_is_named_and_can_be_reset() {
    let job = job(
        "CREATE TABLE t (id serial PRIMARY KEY, day date, at timestamp); INSERT INTO t VALUES (1, NULL, '2024-01-01')",
    );
    let define = |cursor: &[&str], more| job.define([polling(&job, cursor, more), copy()]);
    define(&["day", "ids"], json!({}))
        .command("check", &[])
        .expect(1, &["does not rise with each write", "did you mean `id`"]);
    define(&["at"], json!({}))
        .command("check", &[])
        .expect(0, &["is NULL is never read", "CREATE INDEX ON public.t"]);
    define(&["id"], json!({"snapshot": "never"})).drain();
    job.sql("INSERT INTO t VALUES (2, NULL, '2024-01-02')");
    job.drain();
    assert_eq!(job.sql("SELECT id FROM copy.t"), ["2"]);
    job.command("offsets", &[]).expect(0, &["after id = 2"]);
    define(&["at"], json!({}))
        .try_drain()
        .expect(1, &["has been read by another cursor"]);
    job.command("offsets", &["--reset", "earliest"])
        .expect(0, &["not begun"]);
    job.drain();
    assert_copied(&job, "t");
}
