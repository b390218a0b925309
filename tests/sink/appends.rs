//! Appends that are encoded ahead, for binary COPY.

use serde_json::json;

use crate::support::{Job, assert_has, header};

const IN_BINARY: &str = "in_binary boolean DEFAULT (current_query() LIKE '%binary%')";

#[test]
fn a_field_that_some_records_lack_gets_its_default_and_a_constant_one_keeps_copy_binary() {
    let columns =
        "n int, a text DEFAULT 'new', b numeric(4, 1) DEFAULT 1.25, c varchar(3) DEFAULT 'é', d boolean DEFAULT true,
        e jsonb DEFAULT '{}', f timestamptz DEFAULT '2020-01-01 12:00+02', g int";
    let given = json!({"n": 1, "a": "x", "b": 2, "c": null, "d": false, "e": [1], "f": "2021-01-01T00:00:00Z", "g": 3, "h": 4});
    for (default, rows) in [
        ("7", ["4|t", "7|t"]),
        ("3 + 4", ["4|f", "7|f"]),
        ("0.1::real * 70", ["4|f", "7|f"]),
    ] {
        let job = Job::new(&format!(
            "CREATE TABLE t ({columns}, h float8 DEFAULT {default}, {IN_BINARY})"
        ));
        job.define([json!({"batch": {"linger": "1s"}})])
            .send([given.clone(), json!({"n": 2})])
            .drain();
        assert_eq!(
            job.sql("SELECT round(h), in_binary FROM t ORDER BY n"),
            rows
        );
        assert_eq!(
            job.sql("SELECT n, a, b, c, d, e, f, g FROM t ORDER BY n"),
            [
                "1|x|2.0|∅|f|[1]|2021-01-01 00:00:00+00|3",
                "2|new|1.3|é|t|{}|2020-01-01 10:00:00+00|∅"
            ]
        );
    }
}

#[test]
fn bad_records_of_every_stage_leave_their_neighbours_in_binary_and_in_order_in_each_table() {
    let table = |name| {
        format!(
            "CREATE TABLE {name} (place serial, n int UNIQUE CHECK (n % 50 <> 7), {IN_BINARY});"
        )
    };
    let job = Job::new("");
    let [odd, even] = ["odd", "even"].map(|name| format!("{}_{name}", job.name));
    job.sql(&[&odd, &even].map(table).concat());
    let record = |n: i32| match n % 50 {
        10 | 11 => format!(r#"{{"n": {n}"#),
        20 | 21 => r#"{"n": "many"}"#.into(),
        30 | 31 => format!(r#"{{"n": {}}}"#, n - 2),
        _ => format!(r#"{{"n": {n}}}"#),
    };
    let producer = job.kafka.producer(&[]);
    job.send_with(&producer, &even, (0..3000).step_by(2).map(record));
    job.send_with(&producer, &odd, (1..3000).step_by(2).map(record));
    job.define([json!({
        "source": {"kafka": {"topics": [odd, even]}},
        "sink": {"postgres": {"table": "{topic}"}},
    })]);
    job.drain();
    for (table, first) in [(even, 0), (odd, 1)] {
        let good = (first..3000)
            .step_by(2)
            .filter(|n| ![7, 10, 11, 20, 21, 30, 31].contains(&(n % 50)));
        let rows = job.sql(&format!("SELECT n, in_binary FROM {table} ORDER BY place"));
        assert_eq!(rows, Vec::from_iter(good.map(|n| format!("{n}|t"))));
    }
    let stages = Vec::from_iter(
        job.dead_letters()
            .iter()
            .map(|letter| header(letter, "stage")),
    );
    let count = |stage| stages.iter().filter(|it| *it == stage).count();
    assert_eq!(
        [count("VALUE_CONVERTER"), count("TASK_PUT"), stages.len()],
        [120, 300, 420]
    );
}

#[test]
fn rows_that_break_constraints_each_get_their_own_cause_and_the_rest_share_one_copy() {
    let job = Job::new(&format!(
        "CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN price AS numeric(4, 1);
        CREATE TABLE t (
            id int GENERATED ALWAYS AS IDENTITY, n int CONSTRAINT no_sevens CHECK (n % 10 <> 7),
            name varchar(3) NOT NULL, mood mood, doc json, cost price CONSTRAINT cheap CHECK (cost < 10),
            began timestamptz DEFAULT statement_timestamp(), {IN_BINARY}
        )"
    ))
    .with_partitions(1);
    let record = |n: usize| {
        let name = (n % 10 != 3).then_some("é");
        // Only the column's rounding makes it too much.
        let cost = if n % 10 == 5 { 9.96 } else { 9.94 };
        json!({"n": n, "name": name, "mood": "glad", "doc": {"a": n}, "cost": cost})
    };
    job.define([json!({"batch": {"linger": "2s"}})])
        .send_to(&job.name, 0, (0..200).map(record))
        .drain();

    let (bad, good): (Vec<_>, Vec<_>) = (0..200).partition(|n| [3, 5, 7].contains(&(n % 10)));
    assert_eq!(
        job.sql("SELECT n FROM t ORDER BY id"),
        Vec::from_iter(good.iter().map(usize::to_string))
    );
    assert_eq!(
        job.sql("SELECT count(DISTINCT began), bool_and(in_binary) FROM t"),
        ["1|t"]
    );
    assert_eq!(job.dead_offsets(), bad);
    for letter in job.dead_letters() {
        let n: usize = header(&letter, "offset").parse().unwrap();
        let constraint = match n % 10 {
            3 => "not-null",
            5 => "cheap",
            _ => "no_sevens",
        };
        assert_has(
            &header(&letter, "exception.message"),
            &[constraint, &format!(", {n}, ")],
        );
    }
}

#[test]
fn a_row_whose_check_reads_other_rows_is_judged_after_those_before_it() {
    let job = Job::new(
        "CREATE TABLE t (n int, parent int);
        CREATE FUNCTION has_row(wanted int) RETURNS boolean LANGUAGE plpgsql
            AS $$ BEGIN RETURN EXISTS (SELECT FROM t WHERE n = wanted); END $$;
        ALTER TABLE t ADD CHECK (parent IS NULL OR has_row(parent))",
    )
    .with_partitions(1);
    let parents = [None, Some(0), Some(9), Some(1)];
    let records = (0..)
        .zip(parents)
        .map(|(n, parent)| json!({"n": n, "parent": parent}));
    job.define([json!({"batch": {"linger": "1s"}})])
        .send_to(&job.name, 0, records)
        .drain();
    assert_eq!(job.sql("SELECT n FROM t ORDER BY n"), ["0", "1", "3"]);
    assert_eq!(job.dead_offsets(), [2]);
}
