//! What the encoders write, as Apache's Avro library and our own decoders read it.

use apache_avro::types::Value as Avro;
use headrace_core::schema::{Field, TypeName, Unit};
use headrace_core::{DecodeContext, Decoder};
use serde_json::{Value, json};

use super::*;
use crate::connect_json::ConnectJson;

fn structure(name: &str, fields: Vec<(&str, Schema)>) -> Schema {
    let fields = fields.into_iter().map(|(name, schema)| Field {
        name: name.into(),
        schema: Arc::new(schema),
    });
    Schema::required(Type::Struct(Arc::new(fields.collect()))).named(TypeName::new(name))
}

/// Connect's schema and payload, as [`PartWriter`] finds them.
fn lowered(
    schema: Option<Schema>,
    json: &str,
    nulls: Nulls,
) -> Result<(ConnectSchema, String), String> {
    let schema = infer::complete(schema.map(Arc::new).as_ref(), &[json], true)?;
    let (connect, mut payload) = (ConnectSchema::of(&schema, Times::Exact)?, String::new());
    payload::write(&connect, json, nulls, &mut payload)?;
    Ok((connect, payload))
}

fn as_avro(schema: Option<Schema>, json: &str) -> Result<(Value, Avro), String> {
    let (connect, payload) = lowered(schema, json, Nulls::Keep)?;
    let (text, mut body) = (avro::schema(&connect)?, Vec::new());
    avro::write(&connect, &payload, &mut body)?;
    let schema = apache_avro::Schema::parse_str(&text).unwrap();
    let reader = apache_avro::reader::datum::GenericDatumReader::builder(&schema)
        .build()
        .unwrap();
    let mut rest = &body[..];
    let value = reader.read_value(&mut rest).unwrap();
    assert_eq!(rest, [0; 0]);
    Ok((serde_json::from_str(&text).unwrap(), value))
}

fn typed_row() -> (Schema, &'static str) {
    let decimal = Type::Decimal {
        precision: Some(6),
        scale: Some(2),
    };
    let fields = [
        ("small", Type::Int { bits: 16 }),
        ("price", decimal),
        ("day", Type::Date),
        ("time", Type::Time(Unit::Micro)),
        ("local", Type::LocalTimestamp(Unit::Micro)),
        ("at", Type::Timestamp(Unit::Milli)),
        ("raw", Type::Bytes),
        ("ratio", Type::Float { bits: 64 }),
        (
            "tags",
            Type::Array(Arc::new(Schema::optional(Type::String))),
        ),
    ];
    let json = r#"{"small":-7,"price":"-123.45","day":"0044-03-15 BC","time":"01:02:03.000004","local":"infinity","at":"1969-12-31T23:59:59.999Z","raw":"AP8=","ratio":"NaN","tags":["a\"",null]}"#;
    (
        structure(
            "shop.my-row",
            fields
                .map(|(name, kind)| (name, Schema::optional(kind)))
                .into(),
        ),
        json,
    )
}

#[test]
fn each_logical_type_reads_back_from_connects_json() {
    let (schema, json) = typed_row();
    let (connect, payload) = lowered(Some(schema), json, Nulls::Keep).unwrap();
    let envelope = format!(r#"{{"schema":{},"payload":{payload}}}"#, connect.to_json());
    let (decoder, mut read) = (ConnectJson::new(Default::default()), String::new());
    decoder.begin()(
        Datum::new(Format::Bytes, envelope.as_bytes()),
        DecodeContext::default(),
        &mut read,
    )
    .unwrap();
    assert_eq!(read, json);
}

#[test]
fn avro_has_the_logical_types_and_valid_names() {
    let (schema, json) = typed_row();
    let (schema, Avro::Record(fields)) = as_avro(Some(schema), json).unwrap() else {
        panic!("it is no record")
    };
    assert_eq!(
        [&schema["name"], &schema["connect.name"]],
        ["my_row", "shop.my-row"]
    );
    let values = Vec::from_iter(fields.into_iter().map(|(_, value)| match value {
        Avro::Union(1, value) => *value,
        other => panic!("{other:?}"),
    }));
    let expected = [
        Avro::Int(-7),
        Avro::Decimal(apache_avro::Decimal::new((-12345_i16).to_be_bytes()).unwrap()),
        Avro::Date(-735_160),
        Avro::Long(3_723_000_004),
        Avro::Long(i64::MAX),
        Avro::TimestampMillis(-1),
        Avro::Bytes(vec![0, 255]),
    ];
    assert_eq!(values[..7], expected);
}

#[test]
fn a_record_type_is_defined_once_and_a_default_comes_first_in_its_union() {
    let count = Schema {
        default: Some("5".into()),
        ..Schema::optional(Type::Int { bits: 32 })
    };
    let row = Schema {
        is_optional: true,
        ..structure("a.Row", vec![("n", count)])
    };
    let event = structure(
        "a.Event",
        vec![("before", row.clone()), ("after", row.clone())],
    );
    let (schema, value) = as_avro(Some(event), r#"{"before":{"n":null},"after":{"n":1}}"#).unwrap();
    assert_eq!(schema["fields"][1]["type"], json!(["null", "a.Row"]));
    assert_eq!(
        schema["fields"][0]["type"][1]["fields"][0]["type"][1],
        "null"
    );
    assert_eq!(
        Value::try_from(value).unwrap(),
        json!({"before": {"n": null}, "after": {"n": 1}})
    );
    assert_eq!(
        lowered(Some(row), r#"{"n":null}"#, Nulls::Default)
            .unwrap()
            .1,
        r#"{"n":5}"#
    );
}

#[test]
fn plain_json_gets_a_schema_from_its_values_unless_that_would_lose_something() {
    let json = json!({"n": 1, "prices": [1, 2.5, 3], "inner": {"on": true, "none": null}, "lines": [{"a": 1, "b": null}, {"a": 1.5, "b": 2}, {}]});
    let read = Value::try_from(as_avro(None, &json.to_string()).unwrap().1).unwrap();
    let lines = json!([{"a": 1.0, "b": null}, {"a": 1.5, "b": 2}, {"a": null, "b": null}]);
    assert_eq!(
        read,
        json!({"n": 1, "prices": [1.0, 2.5, 3.0], "inner": json["inner"], "lines": lines})
    );
    for (json, why) in [
        (
            r#"{"n":0.12345678901234567890123}"#,
            "field `n` that is a number with more digits",
        ),
        (r#"{"n":[9007199254740993,0.5]}"#, "more digits"),
        (r#"{"n":[1,"a"]}"#, "field `n` that does not fit"),
        (r#"{"n":["a",1]}"#, "field `n` that does not fit"),
        (r#"{"a b":1,"a-b":2}"#, "same name in Avro"),
    ] {
        let error = as_avro(None, json).unwrap_err();
        assert!(error.contains(why), "{json}: {error}");
    }
}

#[test]
fn a_value_that_has_outgrown_its_schema_keeps_every_field() {
    let known = || {
        Some(structure(
            "r",
            vec![("id", Schema::required(Type::Int { bits: 16 }))],
        ))
    };
    assert_eq!(
        lowered(known(), r#"{"new":"x","id":null}"#, Nulls::Keep)
            .unwrap()
            .1,
        r#"{"id":null,"new":"x"}"#
    );
    let error = lowered(known(), r#"{"id":40000}"#, Nulls::Keep)
        .err()
        .unwrap();
    assert_eq!(
        error,
        "has a field `id` that does not fit its type, which is int16"
    );
}
