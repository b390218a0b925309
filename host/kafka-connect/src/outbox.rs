//! Debezium's outbox event router, as `route_outbox`.

use crate::reader::PrefixedSettings;
use crate::section::Section;

pub(crate) const CLASS: &str = "io.debezium.transforms.outbox.EventRouter";

pub(crate) fn settings(own: &PrefixedSettings) -> Section {
    let mut ours = Section::default();
    let topic = own.text("route.topic.replacement");
    ours.set_some(
        "topic",
        topic.map(|topic| topic.replace("${routedByValue}", "{route}")),
    );
    ours.set_some("route_by", own.word("route.by.field"));
    ours.set_some("key", own.word("table.field.event.key"));
    ours.set_some("payload", own.word("table.field.event.payload"));

    const PLACEMENT: &str = "table.fields.additional.placement";
    let mut headers = Section::of(
        "id",
        own.word("table.field.event.id").unwrap_or("id".into()),
    );
    let mut fields = Section::default();
    for entry in own.list(PLACEMENT) {
        let parts = Vec::from_iter(entry.split(':'));
        let (column, alias) = (parts[0], *parts.get(2).unwrap_or(&parts[0]));
        match parts.get(1).copied() {
            Some("header") => headers.put(alias, column),
            Some("envelope") => fields.put(alias, column),
            _ => own.error(
                PLACEMENT,
                format!("`{entry}` must place its column in a `header` or the `envelope`"),
            ),
        }
    }
    ours.set("headers", headers);
    ours.set_if(!fields.is_empty(), "fields", fields);
    ours.set("parse", own.flag("table.expand.json.payload") == Some(true));
    let on_update = own.choice("table.op.invalid.behavior", &["warn", "error", "fatal"]);
    ours.set(
        "updates",
        if on_update == Some("fatal") {
            "reject"
        } else {
            "drop"
        },
    );

    own.unsupported(
        &["route.topic.regex"],
        &["(?<routedByValue>.*)"],
        "is not translated; follow this transform with a RegexRouter",
    );
    own.unsupported(
        &["table.field.event.timestamp"],
        &[],
        "a message has the time of its commit; a `script` can set another",
    );
    own.without_effect(
        &["route.tombstone.on.empty.payload", "table.json.payload.null.behavior"],
        "a null payload is always a tombstone, an empty one never is, and nulls within a payload are kept",
    );
    own.warn_no_effect(
        "tracing.span.context.field tracing.operation.name tracing.with.context.field.only",
    );
    ours
}
