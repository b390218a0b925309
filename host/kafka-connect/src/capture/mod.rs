//! Connect's source connectors, as `source.postgres` and `sink.kafka`.

mod debezium;
mod jdbc;
mod producer;

use crate::reader::ConfigReader;
use crate::section::Section;
use crate::transforms::{self, TransformContext};
use crate::{Class, converters, errors};

/// What the connector's class decides.
struct Capture {
    source: Section,
    /// What the connector does to a record before its transforms.
    first_steps: Vec<Section>,
    /// Whether times are in Connect's own types, which count milliseconds.
    has_millis: bool,
}

pub(crate) fn define(reader: &ConfigReader, class: Class, definition: &mut Section) {
    let top = reader.connector();
    top.warn_no_effect("tasks.max exactly.once.support transaction.boundary transaction.boundary.interval.ms offsets.storage.topic");
    let Capture {
        source,
        first_steps: mut steps,
        has_millis,
    } = match class {
        Class::DebeziumSource => debezium::read(&top),
        _ => jdbc::read(&top),
    };
    definition.set("source.postgres", source);

    let (mut format, keeps_nulls) = converters::output_format(reader);
    format.set_if(has_millis, "times", "millis");
    let context = TransformContext {
        // A topic's readers get the placeholder of an unchanged value, as they did.
        unwrap: Section::from_iter([("truncates", "drop"), ("placeholder", "")]),
        has_debezium_times: false,
        has_schemas: true,
        writes_schemas: true,
        keeps_nulls,
    };
    steps.extend(transforms::steps(&top, &context));
    definition.set_if(!steps.is_empty(), "transforms", steps);

    let mut sink = producer::kafka(reader);
    sink.set("format", format);
    definition.set("sink.kafka", sink);
    definition.set("errors", errors::section(&top));
    for name in top
        .unread()
        .iter()
        .filter(|name| !name.starts_with("spec."))
    {
        top.without_effect(
            &[name],
            "is unknown here, and is left out; compare the records with `headrace preview`",
        );
    }
}
