//! The converters of a source connector, as `sink.kafka.format`.

use super::{CONVERTER_SETTINGS, PACKAGES, check_together, named, registry};
use crate::reader::{ConfigReader, PrefixedSettings, simple_name};
use crate::section::Section;

/// Each with the one value under which records are written as Headrace writes them.
const FIXED_FOR_AVRO: [(&str, &str); 7] = [
    ("use.latest.version", "false"),
    ("use.schema.id", "-1"),
    ("connect.meta.data", "true"),
    ("key.subject.name.strategy", BY_TOPIC),
    ("value.subject.name.strategy", BY_TOPIC),
    ("rule.executors", ""),
    ("context.name.strategy", ""),
];
const BY_TOPIC: &str = "io.confluent.kafka.serializers.subject.TopicNameStrategy";

struct Converter {
    encoding: &'static str,
    registry: Option<Section>,
    registers: bool,
    keeps_nulls: bool,
}

/// Also returns whether a null stays null where its schema has a default.
pub(crate) fn output_format(reader: &ConfigReader) -> (Section, bool) {
    let [key, value] = CONVERTER_SETTINGS.map(|setting| converter(reader, setting));
    check_together(reader, [&key.registry, &value.registry]);
    let mut section = Section::from_iter([("key", key.encoding), ("value", value.encoding)]);
    section.set_some("registry", value.registry.or(key.registry));
    section.set_if(
        !key.registers || !value.registers,
        "register_schemas",
        false,
    );
    section.set_if(!value.keeps_nulls, "nulls", "default");
    (section, value.keeps_nulls)
}

fn converter(reader: &ConfigReader, setting: &str) -> Converter {
    let plain = |encoding| Converter {
        encoding,
        registry: None,
        registers: true,
        keeps_nulls: true,
    };
    let Some((class, owner)) = named(reader, setting) else {
        return Converter {
            keeps_nulls: false,
            ..plain("connect_json")
        };
    };
    let own = owner.under(setting);
    let name = simple_name(&class, &PACKAGES).unwrap_or_default();
    match name.strip_suffix("Converter").unwrap_or(name) {
        "Json" => {
            own.warn_no_effect("schemas.cache.size");
            own.unsupported(&["decimal.format"], &["BASE64"], "decimals are written as base64; Debezium's decimal.handling.mode has other forms");
            let has_schemas = own.flag("schemas.enable") != Some(false);
            Converter {
                keeps_nulls: own.flag("replace.null.with.default") == Some(false),
                ..plain(if has_schemas { "connect_json" } else { "connect_payload" })
            }
        }
        "Avro" => avro(&own),
        "String" => {
            owner.warn(setting, "a struct is written as JSON, where Connect writes Struct{...}; a string is written as Connect does");
            plain("string")
        }
        _ => owner
            .refuse(setting, format!("Headrace cannot write what {class} writes; it has Connect's JSON, strings and Confluent's Avro"))
            .unwrap_or(plain("plain")),
    }
}

fn avro(own: &PrefixedSettings) -> Converter {
    own.warn("schema.registry.url", "a schema that differs in any way from Connect's gets a new id, and then a key may go to another partition; try it on a new topic first");
    for (name, harmless) in FIXED_FOR_AVRO {
        own.unsupported(
            &[name],
            &[harmless],
            "Headrace writes each record's own schema, under the subject TOPIC-key or TOPIC-value",
        );
    }
    own.warn_no_effect("normalize.schemas schemas.cache.config max.schemas.per.subject schemas.enable scrub.invalid.names");
    Converter {
        encoding: "avro",
        registers: own.flag("auto.register.schemas") != Some(false),
        registry: Some(registry::of_confluent(own)),
        keeps_nulls: own.flag("ignore.default.for.nullables") == Some(true),
    }
}
