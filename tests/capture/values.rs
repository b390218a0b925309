//! Every kind of value and of change reaches a copy exactly.

use serde_json::json;

use super::{LARGE, assert_copied, copy, job, records, rows, source, topic};

pub const TYPES: &str = "CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('calm', 'cross'); CREATE TYPE pair AS (a int, b text); CREATE DOMAIN price AS numeric(8,3);";

/// A column's type, and the texts of values for it.
const COLUMNS: &[(&str, &[&str])] = &[
    ("boolean", &["t", "f"]),
    ("smallint", &["-32768"]),
    ("bigint", &["9223372036854775807", "0"]),
    ("oid", &["4294967295"]),
    ("real", &["0.1", "-3.4e38", "NaN", "-0"]),
    (
        "double precision",
        &["0.30000000000000004", "5e-324", "-Infinity"],
    ),
    (
        "numeric",
        &[
            "1.50",
            "-1e-30",
            "123456789012345678901234567890123456789012",
            "NaN",
        ],
    ),
    ("numeric(20,4)", &["-9999999999999999.9999", "0"]),
    ("money", &["-1234.56", "0.05"]),
    ("text", &["", "\\N", "\"\\\t\n\r\u{8}\u{1}'é😀", "null"]),
    ("character varying(9)", &[" a "]),
    ("character(3)", &["a"]),
    ("\"char\"", &["x"]),
    ("name", &["n"]),
    ("bytea", &["\\x00ff", ""]),
    ("json", &["{\"b\": 1,\n  \"b\": [2]}", "null", "\"text\""]),
    (
        "jsonb",
        &["{\"n\": 1.10, \"big\": 9007199254740993}", "null", "\"{}\""],
    ),
    ("xml", &["<a b=\"1\"/>"]),
    ("uuid", &["c4b1d2a0-5b1e-4a57-9a53-0f6f3f1d2e11"]),
    (
        "date",
        &["2024-02-29", "0044-03-15 BC", "12345-01-01", "infinity"],
    ),
    ("time without time zone", &["23:59:59.999999", "24:00"]),
    ("time with time zone", &["01:02:03.5+05:30", "00:00-11"]),
    (
        "timestamp(3) without time zone",
        &["1969-12-31 23:59:59.999", "-infinity"],
    ),
    (
        "timestamp without time zone",
        &[
            "2024-03-31 02:30:00.000001",
            "0001-01-01 00:00 BC",
            "294276-01-01",
        ],
    ),
    (
        "timestamp with time zone",
        &[
            "2024-03-31 02:30:00.123456+05:30",
            "0044-03-15 01:00+00 BC",
            "infinity",
        ],
    ),
    (
        "interval",
        &[
            "1 year -2 days 00:00:00.5",
            "-100 hours",
            "0",
            "-1 mon +3 sec",
        ],
    ),
    ("bit(10)", &["0010000001"]),
    ("bit varying", &["0010", ""]),
    ("inet", &["10.0.0.1/8", "::1"]),
    ("macaddr", &["08:00:2b:01:02:03"]),
    ("int4range", &["[1,5)", "empty"]),
    (
        "tstzrange",
        &["[2024-01-01 00:00+02,)", "[0044-03-15 BC,infinity]"],
    ),
    ("daterange", &["[2024-01-01,2024-02-01)"]),
    ("point", &["(1.5,-2e30)"]),
    ("box", &["(2,2),(0,0)"]),
    ("tsvector", &["a:1 'b c'"]),
    (
        "integer[]",
        &["{1,NULL}", "{}", "{{1,2},{3,4}}", "[0:1]={1,2}"],
    ),
    (
        "text[]",
        &["{\"a,b\",\"c\\\"d\",\"NULL\",NULL,\"\",\"{x}\"}"],
    ),
    ("numeric(5,2)[]", &["{1.5,NaN}"]),
    ("double precision[]", &["{1e300,Infinity}"]),
    ("bytea[]", &["{\"\\\\x00\"}"]),
    (
        "jsonb[]",
        &["{\"[1]\",\"null\",NULL}", "{{\"1\"},{\"[2]\"}}"],
    ),
    (
        "timestamp with time zone[]",
        &[
            "{\"2024-01-01 00:00+02\",infinity}",
            "{{2024-01-01},{2024-01-02}}",
        ],
    ),
    ("box[]", &["{(1,1),(0,0);(2,2),(1,1)}"]),
    ("hstore", &["a=>1, \"b c\"=>NULL", ""]),
    ("ltree", &["a.b"]),
    ("citext", &["Hi"]),
    ("geometry(Point,4326)", &["SRID=4326;POINT(10.5 59.25)"]),
];

/// The type in the source, the one that a new copy gets, and a value.
const OWN_TYPES: [(&str, &str, &str); 4] = [
    ("mood", "text", "cross"),
    ("mood[]", "text[]", "{calm}"),
    ("pair", "text", "(1,\"a b\")"),
    ("price", "numeric(8,3)", "1.5"),
];

/// One row for each place in the lists of values, and one of nulls.
fn insert_rows(first_id: usize) -> String {
    let row = |at: usize| {
        let values = COLUMNS.iter().map(|(_, values)| values.get(at).copied());
        let own = OWN_TYPES
            .iter()
            .map(|(.., value)| (at == 0).then_some(*value));
        let literals = values
            .chain(own)
            .map(|value| value.map_or("NULL".into(), |text| format!("$v${text}$v$")));
        format!(
            "({}, {})",
            first_id + at,
            Vec::from_iter(literals).join(", ")
        )
    };
    format!(
        "SET DateStyle = ISO; SET IntervalStyle = postgres; INSERT INTO t VALUES {}",
        Vec::from_iter((0..5).map(row)).join(", ")
    )
}

#[test]
fn every_type_is_copied_exactly_into_a_new_table_and_an_existing_one_whatever_the_session_says() {
    let types = COLUMNS
        .iter()
        .map(|it| it.0)
        .chain(OWN_TYPES.map(|it| it.0));
    let columns =
        Vec::from_iter(types.enumerate().map(|(at, kind)| format!("c{at} {kind}"))).join(", ");
    for is_new in [true, false] {
        let job = job(&format!(
            "{TYPES} CREATE EXTENSION postgis; CREATE TABLE t (id int PRIMARY KEY, {columns})"
        ));
        if !is_new {
            job.sql("CREATE TABLE copy.t (LIKE t INCLUDING INDEXES)");
        }
        job.sql(&insert_rows(0));
        for setting in [
            "DateStyle = 'SQL, DMY'",
            "TimeZone = 'Asia/Kolkata'",
            "IntervalStyle = sql_standard",
            "bytea_output = escape",
        ] {
            job.sql(&format!("ALTER DATABASE {} SET {setting}", job.name));
        }
        job.define([
            source(&job, json!({})),
            copy(),
            json!({"errors": {"on_bad_record": "stop"}}),
        ])
        .drain();
        job.sql(&insert_rows(10));
        job.drain();
        assert_eq!(job.count("copy.t"), 10);
        assert_copied(&job, "t");
        if is_new {
            let made = job.sql("SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'copy.t'::regclass AND attnum > 1 ORDER BY attnum");
            assert_eq!(
                made,
                Vec::from_iter(
                    COLUMNS
                        .iter()
                        .map(|it| it.0)
                        .chain(OWN_TYPES.map(|it| it.1))
                )
            );
        }
    }
}

#[test]
fn a_large_value_outlasts_updates_and_changes_of_key() {
    let job = job(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text NOT NULL); CREATE TABLE copy.t (LIKE t INCLUDING ALL)",
    );
    job.define([
        source(&job, json!({})),
        copy(),
        json!({"errors": {"on_bad_record": "stop"}}),
    ])
    .drain();
    job.sql(&format!(
        "INSERT INTO t VALUES (1, 0, {LARGE}), (2, 0, {LARGE}), (3, 0, {LARGE}); UPDATE t SET n = 1"
    ));
    job.drain();
    assert_copied(&job, "t");
    job.sql("UPDATE t SET n = 2; UPDATE t SET id = 4 WHERE id = 1; UPDATE t SET n = 3");
    job.drain();
    assert_copied(&job, "t");
    // The first two changes of key name rows that are gone by the time that they are read.
    job.sql("UPDATE t SET id = -id WHERE id < 4; UPDATE t SET n = 4; UPDATE t SET id = 5 + id WHERE id < 0");
    job.drain();
    assert_copied(&job, "t");
}

#[test]
fn a_topic_gets_rows_and_tombstones_and_an_unchanged_value_is_absent_unless_it_is_read() {
    let job =
        job("CREATE TABLE t (a int, b text, n int, secret text, body text, PRIMARY KEY (b, a))");
    let define = |unchanged| {
        let more = json!({"exclude_columns": r"public\.t\.secret", "unchanged_values": unchanged});
        job.define([source(&job, more), topic(&job)]).drain();
    };
    define("omit");
    job.sql(&format!(
        "INSERT INTO t VALUES (1, 'x', 0, 's', {LARGE}); UPDATE t SET n = 1"
    ));
    let body = job.sql("SELECT body FROM t").remove(0);
    define("omit");
    job.sql("UPDATE t SET n = 2");
    define("read");
    job.sql("DELETE FROM t; TRUNCATE t");
    define("read");
    let key = json!({"b": "x", "a": 1});
    assert_eq!(
        records(&job, &job.name),
        [
            [key.clone(), json!({"a": 1, "b": "x", "n": 0, "body": body})],
            [key.clone(), json!({"a": 1, "b": "x", "n": 1})],
            [key.clone(), json!({"a": 1, "b": "x", "n": 2, "body": body})],
            [key, json!(null)],
            [json!(null), json!(null)],
        ]
    );
}

#[test]
fn partitions_new_columns_and_names_that_need_quotes_reach_the_copy() {
    let job = job(
        r#"CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED, gone int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF t DEFAULT;
        ALTER TABLE t DROP gone; INSERT INTO t VALUES (1), (11);
        CREATE TABLE "It's ""odd""" ("a'b" text PRIMARY KEY, "c""d" int); INSERT INTO "It's ""odd""" VALUES ('\''', 1)"#,
    );
    let tables = json!({"tables": null, "table_pattern": r"public\..*", "publication": "P'ub\"\\"});
    job.define([source(&job, tables), copy()]).drain();
    job.sql(r#"ALTER TABLE t ADD note varchar(9); UPDATE t SET id = 12, note = 'moved' WHERE id = 1; UPDATE "It's ""odd""" SET "c""d" = 2"#);
    job.drain();
    assert_eq!(rows(&job, "copy.t"), ["(11,)", "(12,moved)"]);
    assert_copied(&job, r#""It's ""odd""""#);
    assert_eq!(
        job.count("pg_tables WHERE schemaname = 'copy' AND tablename IN ('low', 'high')"),
        0
    );
}

#[test]
fn a_publication_with_a_row_filter_and_a_column_list_limits_the_snapshot_too() {
    let job = job(
        "CREATE TABLE t (id int PRIMARY KEY, n int, hidden text); INSERT INTO t VALUES (1, 0, 'a'), (20, 0, 'b')",
    );
    // PostgreSQL has both from version 15 on.
    let has_filters =
        job.sql("SELECT current_setting('server_version_num')::int >= 150000") == ["t"];
    job.sql(&format!(
        "CREATE PUBLICATION part FOR TABLE t {}",
        if has_filters {
            "(id, n) WHERE (id < 10)"
        } else {
            ""
        }
    ));
    job.define([source(&job, json!({"publication": "part"})), copy()])
        .drain();
    job.sql("UPDATE t SET id = 2 WHERE id = 20; UPDATE t SET id = 30 WHERE id = 1; INSERT INTO t VALUES (40, 0, 'c')");
    job.drain();
    let expected = if has_filters {
        vec!["(2,0)"]
    } else {
        vec!["(2,0,b)", "(30,0,a)", "(40,0,c)"]
    };
    assert_eq!(rows(&job, "copy.t"), expected);
}

#[test]
fn a_truncation_empties_a_plain_copy_and_is_a_dead_letter_where_tables_are_merged() {
    let job = job(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t VALUES (1); INSERT INTO u VALUES (2)",
    );
    let both = || source(&job, json!({"tables": ["t", "u"]}));
    job.define([both(), copy()]);
    job.define_as(
        &format!("{}m", job.name),
        [
            both(),
            copy(),
            json!({"sink": {"postgres": {"table": "merged"}}}),
        ],
    )
    .drain();
    job.sql("INSERT INTO t VALUES (3); TRUNCATE t; INSERT INTO t VALUES (4)");
    job.drain();
    assert_eq!(
        [rows(&job, "copy.t"), rows(&job, "copy.u")],
        [["(4)"], ["(2)"]]
    );
    assert_eq!(job.count("copy.merged"), 4);
    assert_eq!(
        job.count("copy.headrace_dead_letters WHERE error LIKE '%was truncated%'"),
        1
    );
}
