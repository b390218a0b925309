//! Seeded random values, each of which must be stored as PostgreSQL itself reads it.

use base64::Engine;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::string::string_regex;
use proptest::test_runner::TestRunner;
use serde_json::json;

use crate::support::Job;

const SAMPLES: usize = 400;
const ZONE: &str = "Europe/Berlin";
const LOCAL: &str = r"(19[89]|20[0-3])[0-9]-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])[T ]([01][0-9]|2[0-4]):[0-5][0-9](:([0-5][0-9]|60)(\.[0-9]{1,10})?)?";
const OFFSET: &str = r"(Z|z| UTC| EST| ?[-+](0[0-9]|1[0-7])(:?[0-5][0-9])?)";
const NUMBER: &str = r"-?(0|[1-9][0-9]{0,21})(\.0{0,3}[0-9]{0,3}0)?([eE][-+]?[0-2]?[0-9])?";
const TEXT: &str = r#"[a-c \\"'\t\n\r\x01,{}.Né😀]{0,8}"#;

fn matching(pattern: &str) -> BoxedStrategy<String> {
    string_regex(pattern).unwrap().boxed()
}

fn quoted(pattern: &str) -> BoxedStrategy<String> {
    matching(pattern).prop_map(|text| json!(text).to_string()).boxed()
}

/// A column's type, JSON for it, and SQL that reads that JSON as `j`, or its text as `s`, with no help from Headrace.
fn kinds() -> Vec<(&'static str, BoxedStrategy<String>, &'static str)> {
    let texts = || {
        prop::collection::vec(prop::option::of(matching(TEXT)), 0..4).prop_map(|texts| json!(texts).to_string()).boxed()
    };
    let bytes = prop::collection::vec(any::<u8>(), 0..9)
        .prop_map(|bytes| json!(base64::prelude::BASE64_STANDARD.encode(bytes)).to_string());
    let whole = "CASE WHEN s::numeric = trunc(s::numeric) THEN s::numeric ELSE 'NaN' END";
    vec![
        ("smallint", matching(NUMBER), whole),
        ("bigint", matching(NUMBER), whole),
        ("numeric(30,3)", matching(NUMBER), "s::numeric(30,3)"),
        ("float8", matching(NUMBER), "s::float8"),
        ("varchar(5)", quoted(TEXT), "s"),
        ("text[]", texts(), "ARRAY(SELECT json_array_elements_text(j))"),
        ("jsonb", texts(), "j::jsonb"),
        ("bytea", bytes.boxed(), "decode(s, 'base64')"),
        ("timestamp", quoted(LOCAL), "s::timestamp"),
        ("timestamp", quoted(&format!("{LOCAL}{OFFSET}")), "s::timestamptz::timestamp"),
        ("timestamptz", quoted(&format!("{LOCAL}{OFFSET}?")), "s::timestamptz"),
        (
            "timestamptz",
            matching(r"-?[1-9][0-9]{0,12}"),
            "timestamptz 'epoch' + (s::bigint / 1000 / 3600 || ' hours')::interval + (s::bigint % 3600000 || ' ms')::interval",
        ),
    ]
}

#[test]
fn our_spelling_of_a_value_reads_as_postgresql_reads_the_original() {
    let (kinds, mut runner) = (kinds(), TestRunner::deterministic());
    let columns = kinds.iter().enumerate().map(|(at, (kind, ..))| format!(", c{at} {kind}")).collect::<String>();
    let mut samples = Vec::new();
    for (at, (_, values, _)) in kinds.iter().enumerate() {
        samples.extend((0..SAMPLES).map(|_| (at, values.new_tree(&mut runner).unwrap().current())));
    }
    for mode in ["insert", "upsert"] {
        let job = Job::new(&format!("CREATE TABLE t (id int PRIMARY KEY {columns}); CREATE TABLE expected (LIKE t)"));
        job.sink(json!({"mode": mode, "time_zone": ZONE, "epoch_unit": "ms"}));
        job.send(samples.iter().enumerate().map(|(id, (at, json))| format!(r#"{{"id":{id},"c{at}":{json}}}"#))).drain();

        let oracle = job.postgres.connect(&job.name);
        oracle.sql(&format!("SET timezone = '{ZONE}'"));
        let refused = samples.iter().enumerate().filter(|(id, (at, json))| {
            let input = format!("(SELECT j, j #>> '{{}}' AS s FROM (SELECT $j${json}$j$::json AS j) j) input");
            oracle
                .try_sql(&format!("INSERT INTO expected (id, c{at}) SELECT {id}, {} FROM {input}", kinds[*at].2))
                .is_err()
        });
        let refused: Vec<_> = refused.map(|(id, _)| id).collect();
        let differing = oracle.sql(
            "SELECT id, t, e FROM t FULL JOIN expected e USING (id) WHERE t::text IS DISTINCT FROM e::text LIMIT 5",
        );
        let describe =
            |row: &String| format!("{:?}: {row}", samples[row.split('|').next().unwrap().parse::<usize>().unwrap()]);
        assert_eq!(differing.iter().map(describe).collect::<Vec<_>>(), [""; 0], "by {mode}");
        assert_eq!(job.dead_offsets(), refused);
        assert!((SAMPLES..samples.len() / 3).contains(&refused.len()));
    }
}
