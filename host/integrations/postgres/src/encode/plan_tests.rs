//! Holds the plan to the full rules, on records that are mostly good and sometimes anything.

use std::sync::Arc;

use headrace_core::schema::Field;
use headrace_core::settings::Formats;
use headrace_core::{
    Batch, Chain, Datum, Encoded, Format, Headers, Offset, Record, Records, Schema, Screened, Type,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::plan::MANY_MISSES;
use super::{Cell, Routing, Rows, Tuples};
use crate::target::Target;

/// Each column's name, type and type modifier, with values that suit it.
const COLUMNS: [(&str, &str, i32, &[&str]); 9] = [
    ("id", "int8", -1, &["1", "-0", "9223372036854775807"]),
    ("small", "int2", -1, &["-32768", "32767", "\"7\"", "3.0"]),
    ("user_name", "varchar", 7, &["\"é😀\"", "\"a\\n\"", "5"]),
    ("code", "bpchar", 7, &["\"a \"", "\"abc  \"", "\"\""]),
    ("amount", "numeric", -1, &["1.50", "\"-2\"", "\"1010\""]),
    ("paid", "bool", -1, &["true", "false", "null"]),
    ("at", "timestamptz", -1, &["\"2024-02-29T10:00:00.5+01\""]),
    ("doc", "jsonb", -1, &["{\"id\": [1]}", "\"x\"", "null"]),
    ("state", "text", -1, &["\"new\"", "null"]),
];
const ODD_NAMES: [&str; 7] = ["ID", "\\u0069d", "userName", "extra", "more", "data", "doc"];
const ODD_VALUES: [&str; 10] = [
    "null",
    "32768",
    "1e2",
    "01",
    "\"long text\"",
    "\"\\u0000\"",
    "[]",
    "\"2023-02-29T10:00:00Z\"",
    "\"",
    "",
];

fn target(settings: &Value) -> Arc<Target> {
    let columns = (1..).zip(COLUMNS).map(|(number, (name, sql, modifier, _))| {
        let layer = json!({"builtin": sql, "is_domain": false, "is_enum": false, "modifier": modifier,
            "delimiter": ",", "sql": sql, "unlimited_sql": sql});
        let default = (name == "state").then_some("'open'::text");
        json!({"number": number, "name": name, "not_null": false, "is_generated": false,
            "is_partition_key": false, "default": default, "type": [layer]})
    });
    let mut table = json!({"oid": 1, "name": "t", "schema": "public", "kind": "r", "version": "", "user": "u", "is_owned": true,
        "privileges": ["SELECT", "INSERT", "UPDATE"], "columns": Vec::from_iter(columns), "takes_updates": true,
        "indexes": [{"is_primary": true, "is_key": true, "excludes": true, "columns": [1]}]});
    for flag in "is_on_search_path has_row_security has_policy is_unlogged has_rules has_triggers \
        has_children has_rules_in_partitions has_deferrable calls_user_functions"
        .split_whitespace()
    {
        table[flag] = false.into();
    }
    for list in ["parents", "foreign_columns", "generating_columns", "checks"] {
        table[list] = json!([]);
    }
    let table = serde_json::from_value(table).unwrap();
    let settings = Arc::new(serde_json::from_value(settings.clone()).unwrap());
    Arc::new(Target::new(table, &settings).unwrap())
}

fn settings() -> impl Strategy<Value = Value> {
    prop::sample::select(vec![
        json!({}),
        json!({"unknown_fields": "reject"}),
        json!({"unknown_fields": "add_column"}),
        json!({"columns": {"doc": "$value", "small": "$offset"}}),
        json!({"columns": {"amount": "doc.id"}}),
        json!({"mode": "upsert"}),
        json!({"mode": "upsert", "version_column": "small"}),
        json!({"mode": "upsert", "key_from": "record_key"}),
    ])
}

fn object() -> impl Strategy<Value = String> {
    let usual = COLUMNS.map(|(name, _, _, values)| {
        let value = prop_oneof![40 => prop::sample::select(values), 1 => prop::sample::select(&ODD_VALUES[..])];
        prop::option::weighted(0.9, (Just(name), value))
    });
    let odd = (
        prop::sample::select(&ODD_NAMES[..]),
        prop::sample::select(&ODD_VALUES[..7]),
    );
    let fields = (usual, prop::option::weighted(0.3, odd))
        .prop_map(|(usual, odd)| Vec::from_iter(usual.into_iter().chain([odd]).flatten()));
    let order = prop_oneof![2 => fields.clone(), 1 => fields.prop_shuffle()];
    (order, " ?").prop_map(|(fields, space)| {
        let fields = fields
            .iter()
            .map(|(name, value)| format!("\"{name}\":{space}{value}"));
        format!("{{{}}}", Vec::from_iter(fields).join(","))
    })
}

fn record<'a>(value: &'a str, key: Option<&'a str>) -> Record<'a> {
    Record {
        topic: "t",
        partition: 0,
        offset: Offset(5),
        timestamp: None,
        key: key.map(|key| Datum::new(Format::Json, key.as_bytes())),
        value: Some(Datum::new(Format::Json, value.as_bytes())),
        headers: Headers::default(),
    }
}

fn routing(settings: &Value) -> Routing<'static> {
    let mut routing = Routing::default();
    routing.add("t", target(settings));
    routing
}

/// For each row from `first` on, its cells or why it is bad.
fn shown(rows: &Rows, first: usize) -> Vec<String> {
    let show = |index: usize| match rows.screened.iter().find(|(at, _)| *at == index) {
        Some((_, Screened::Bad(cause))) => cause.in_full(),
        Some((_, Screened::Skipped)) => "skipped".into(),
        None => {
            let cell = |&cell: &Cell| (cell == Cell::Missing, cell.form(), rows.text(cell));
            format!("{:?}", Vec::from_iter(rows.cells(index).iter().map(cell)))
        }
    };
    (first..rows.rows.len()).map(show).collect()
}

fn tuples(values: &[String], routing: &Routing) -> Option<Tuples> {
    let mut batch = Batch::with_capacity(0, 0);
    for value in values {
        batch.push(record(value, None));
    }
    let chain = Chain {
        formats: Formats {
            key: Format::Json,
            value: Format::Json,
        },
        decoders: Default::default(),
        steps: Vec::new(),
        sink_watches: Vec::new(),
    };
    chain.apply(&mut batch, None, drop).unwrap();
    Tuples::encode(&Records::results_of(&[batch]), routing)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, failure_persistence: None, ..Default::default() })]

    #[test]
    fn rows_are_those_of_the_full_rules(
        settings in settings(),
        records in prop::collection::vec((object(), prop::option::of("3|\\{\"(id|other)\":4\\}"), any::<bool>()), 1..12),
    ) {
        let bits = Field { name: "amount".into(), schema: Arc::new(Schema::optional(Type::Bits(None))) };
        let schema = Arc::new(Schema::optional(Type::Partial(Arc::new(vec![bits]))));
        let records = Vec::from_iter(records.iter().map(|(value, key, has_schema)| {
            let mut record = record(value, key.as_deref());
            record.value.as_mut().unwrap().schema = has_schema.then_some(&schema);
            record
        }));
        let routing = routing(&settings);
        // After so many bad records the plan is not tried again.
        let unplanned = [vec![record("{", None); MANY_MISSES], records.clone()].concat();

        let (rows, expected) = (Rows::encode(&records, &routing), Rows::encode(&unplanned, &routing));

        prop_assert_eq!(shown(&rows, 0), shown(&expected, MANY_MISSES));
        prop_assert_eq!(&rows.ignored, &expected.ignored);
        prop_assert_eq!(rows.wanted[0].is_empty(), expected.wanted[0].is_empty());

        let parts = records.chunks(3).map(|part| {
            Some(Encoded { data: Box::new(Rows::encode_ahead(part, &routing)?), bytes: 0 })
        });
        if let Some(parts) = parts.collect::<Option<Vec<_>>>() {
            let is_valid = |it: &Record| serde_json::from_slice::<Value>(it.value.unwrap().bytes).is_ok();
            prop_assert!(records.iter().all(is_valid));
            let joined = Rows::join(&Vec::from_iter((0..).step_by(3).zip(&parts)), &routing).unwrap();
            prop_assert_eq!(shown(&joined, 0), shown(&rows, 0));
            prop_assert_eq!(joined.ignored, rows.ignored);
        }
    }

    /// The first record of a batch goes by the full rules.
    #[test]
    fn tuples_are_those_of_each_record_alone(
        settings in settings().prop_filter("it appends", |it| it.get("mode").is_none()),
        values in prop::collection::vec(object(), 1..12),
    ) {
        let routing = routing(&settings);
        let bytes = |all: &[Tuples]| Vec::from_iter(all.iter().flat_map(|it| &it.tables).flat_map(|it| it.bytes.clone()));
        let bad = |all: &[Tuples]| all.iter().map(|it| it.screened.len()).sum::<usize>();
        let alone: Option<Vec<_>> = values.chunks(1).map(|value| tuples(value, &routing)).collect();

        let together = tuples(&values, &routing).map(|all| vec![all]);

        let [together, alone] = [together, alone].map(|all| all.map(|all| (bytes(&all), bad(&all))));
        prop_assert_eq!(together, alone);
    }
}
