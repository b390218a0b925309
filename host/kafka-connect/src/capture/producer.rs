//! The producer's settings from the worker and the connector, and those for new topics, as
//! `sink.kafka`.

use crate::reader::{ConfigReader, PrefixedSettings};
use crate::section::Section;
use crate::source::{self, Client};

pub(super) fn kafka(reader: &ConfigReader) -> Section {
    let (general, security) = Client::general_and_security(reader, "producer");
    let mut kafka = Section::of("brokers", source::brokers(reader, &general));
    kafka.set(
        "create_topics",
        new_topics(&reader.connector().under("topic.creation")),
    );

    let mut properties = Section::default();
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    if let Some(codec) = general
        .owner("compression.type")
        .choice("compression.type", &codecs)
    {
        properties.put("compression.type", codec);
    }
    for settings in general.both() {
        settings.unsupported(
            &["partitioner.class"],
            &[],
            "is Java code; a key goes where Java's default partitioner would put it",
        );
    }
    source::log_in(&security, &mut properties);
    for (theirs, ours) in source::TLS_PROPERTIES {
        security
            .text(theirs)
            .into_iter()
            .for_each(|value| properties.put(ours, value));
    }
    source::finish_properties(&security, &mut properties);
    kafka.set_if(!properties.is_empty(), "properties", properties);
    kafka
}

/// Without these settings Connect leaves it to the broker, which by default creates topics too.
fn new_topics(creation: &PrefixedSettings) -> Section {
    creation.warn_no_effect("enable");
    creation.unsupported(
        &["groups"],
        &[],
        "only the group `default` is translated; create the other topics beforehand",
    );
    let (default, mut section) = (creation.under("default"), Section::default());
    for (theirs, ours) in [
        ("partitions", "partitions"),
        ("replication.factor", "replication_factor"),
    ] {
        if default.word(theirs).is_some_and(|count| count != "-1") {
            section.set_some(ours, default.count(theirs, 1));
        }
    }
    let config = default
        .unread()
        .into_iter()
        .filter_map(|name| Some((name.clone(), default.text(&name)?)));
    let config = Section::from_iter(config);
    section.set_if(!config.is_empty(), "config", config);
    section
}
