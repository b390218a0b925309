//! Connect's transforms and predicates, as ours.

use std::sync::LazyLock;

use headrace_core::Path;
use regex::Regex;

use crate::reader::{PrefixedSettings, simple_name};
use crate::section::Section;
use crate::{filter, outbox};

const PACKAGES: [&str; 2] = [
    "org.apache.kafka.connect.transforms",
    "io.debezium.transforms",
];
const NULLS: &str = "replace.null.with.default";
const WITH_NULLS: [&str; 9] = [
    "Cast",
    "ExtractField",
    "ExtractNewRecordState",
    "HeaderFrom",
    "InsertField",
    "MaskField",
    "ReplaceField",
    "TimestampConverter",
    "ValueToKey",
];

/// What the transforms must know of the rest of the connector.
pub(crate) struct TransformContext {
    /// The settings of `unwrap_debezium` that Connect has no choice of.
    pub unwrap: Section,
    /// Whether Debezium's timestamps are read as times, and not as numbers.
    pub has_debezium_times: bool,
    pub has_schemas: bool,
    /// Whether the schemas are written with the records.
    pub writes_schemas: bool,
    /// Whether a null stays null where its schema has a default.
    pub keeps_nulls: bool,
}

pub(crate) fn steps(top: &PrefixedSettings, context: &TransformContext) -> Vec<Section> {
    let TransformContext {
        keeps_nulls,
        has_schemas,
        ..
    } = *context;
    let predicates = top.list("predicates");
    let steps_of = |alias: &String| {
        let own = top.under("transforms").under(alias);
        let class = Some(own.needed("type")).filter(|class| !class.is_empty())?;
        let (name, part) = class.split_once('$').unwrap_or((&class, ""));
        let confluents = name.strip_prefix("io.confluent.connect.transforms.");
        if let (Some("Filter"), "Key" | "Value") = (confluents, part) {
            let part = if part == "Key" { "key" } else { "value" };
            let when = when(top, &own, &predicates);
            return Some(filter::steps(&own, part, when, has_schemas));
        }
        let name = simple_name(name, &PACKAGES).unwrap_or_default();
        let Some((ours, mut settings)) = with_part(&own, name)
            .filter(|_| matches!(part, "Key" | "Value"))
            .or_else(|| plain(&own, name, context))
            .or_else(|| (class == outbox::CLASS).then(|| ("route_outbox", outbox::settings(&own))))
            .or_else(|| of_confluent(&own, confluents?, part))
        else {
            own.unread()
                .iter()
                .for_each(|setting| _ = own.pass_over(setting));
            return own.refuse(
                "type",
                format!("Headrace has no transform like {class}; a `script` or a WASM plugin can take its place"),
            );
        };
        if name == "SetSchemaMetadata" && context.writes_schemas {
            own.error(
                "type",
                "is not translated for a source, whose schemas are named after their tables",
            );
        }
        settings.set_if(part == "Key", "part", "key");
        if WITH_NULLS.contains(&name) && own.flag(NULLS) != Some(false) && keeps_nulls {
            own.warn(
                NULLS,
                "nulls stay null here, as the converter and the sink leave them; Connect would fill in defaults",
            );
        }
        let mut step = Section::of(ours, settings);
        step.set_some("when", when(top, &own, &predicates));
        step.set_if(
            confluents == Some("TombstoneHandler"),
            "when.tombstone",
            true,
        );
        Some(vec![step])
    };
    let aliases = top.list("transforms");
    aliases.iter().filter_map(steps_of).flatten().collect()
}

fn when(
    top: &PrefixedSettings,
    transform: &PrefixedSettings,
    declared: &[String],
) -> Option<Section> {
    let alias = transform.word("predicate")?;
    if !declared.contains(&alias) {
        return transform.refuse(
            "predicate",
            format!("{alias} is not among the `predicates`"),
        );
    }
    let own = top.under("predicates").under(&alias);
    let class = own.needed("type");
    let condition = match simple_name(&class, &["org.apache.kafka.connect.transforms.predicates"]) {
        Some("TopicNameMatches") => Section::of("topic", own.needed("pattern")),
        Some("HasHeaderKey") => Section::of("header", own.needed("name")),
        Some("RecordIsTombstone") => Section::of("tombstone", true),
        _ => return own.refuse("type", format!("Headrace has no predicate like {class}")),
    };
    Some(if transform.flag("negate") == Some(true) {
        Section::of("not", condition)
    } else {
        condition
    })
}

fn names(own: &PrefixedSettings, setting: &str) -> Vec<String> {
    own.list(setting)
        .iter()
        .map(|name| Path::escape(name))
        .collect()
}

fn needed_list(own: &PrefixedSettings, setting: &str) -> Vec<String> {
    let list = own.list(setting);
    own.require(setting);
    list
}

/// Under the syntax V2 a dot leads into an object, unless backticks are around it.
fn path(own: &PrefixedSettings, field: &str) -> String {
    static STEP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"`((?:\\`|[^`]|`[^.])*?)`(?:\.|$)|([^.]*)(?:\.|$)").unwrap());
    if own.choice("field.syntax.version", &["V1", "V2"]) != Some("V2") {
        return Path::escape(field);
    }
    let steps = STEP
        .captures_iter(field)
        .map(|step| Path::escape(&step.extract::<1>().1[0].replace("\\`", "`")));
    Vec::from_iter(steps).join(".")
}

fn pairs(
    own: &PrefixedSettings,
    setting: &str,
    entries: &[String],
    second: impl Fn(&str) -> String,
) -> Section {
    let pair = |entry: &String| {
        let (first, rest) = entry
            .split_once(':')
            .or_else(|| own.refuse(setting, format!("`{entry}` lacks its colon")))?;
        Some((Path::escape(first.trim()), second(rest.trim())))
    };
    entries.iter().filter_map(pair).collect()
}

/// Those that come as `$Key` and `$Value`.
fn with_part(own: &PrefixedSettings, name: &str) -> Option<(&'static str, Section)> {
    let mut ours = Section::default();
    let kind = match name {
        "Cast" => {
            match &needed_list(own, "spec")[..] {
                [whole] if !whole.contains(':') => ours.set("to", whole.to_lowercase()),
                entries => ours.set("fields", pairs(own, "spec", entries, str::to_lowercase)),
            }
            ours.set_if(ours.has("fields"), "add_missing", true);
            "cast"
        }
        "ExtractField" => {
            ours.set("field", path(own, &own.needed("field")));
            "extract"
        }
        "Flatten" => {
            ours.set_some("delimiter", own.any_text("delimiter"));
            "flatten"
        }
        "HeaderFrom" => {
            let (fields, headers) = (needed_list(own, "fields"), needed_list(own, "headers"));
            let by_header = Section::from_iter(
                headers
                    .into_iter()
                    .zip(fields.iter().map(|field| Path::escape(field))),
            );
            if by_header.len() != fields.len() {
                own.error(
                    "headers",
                    "must name one header for each field, and none twice",
                );
            }
            ours.set("headers", by_header);
            ours.set_if(
                own.choice("operation", &["move", "copy"]) == Some("move"),
                "remove",
                true,
            );
            own.require("operation");
            "fields_to_headers"
        }
        "HoistField" => {
            ours.set("field", Path::escape(&own.needed("field")));
            "wrap"
        }
        "InsertField" => return Some(("insert_fields", insert_fields(own))),
        "MaskField" => {
            ours.set("fields", names(own, "fields"));
            own.require("fields");
            ours.set_some("with", own.text("replacement"));
            ours.set("add_missing", true);
            "mask"
        }
        "ReplaceField" => {
            ours.set_list(
                "include",
                [names(own, "include"), names(own, "whitelist")].concat(),
            );
            ours.set_list(
                "exclude",
                [names(own, "exclude"), names(own, "blacklist")].concat(),
            );
            ours.set_if(
                own.has("renames"),
                "rename",
                pairs(own, "renames", &own.list("renames"), str::to_owned),
            );
            "replace_fields"
        }
        "SetSchemaMetadata" => {
            if own
                .word("schema.name")
                .is_some_and(|name| name.starts_with("org.apache.kafka.connect.data."))
            {
                own.error(
                    "schema.name",
                    "would give a value a logical type; use TimestampConverter",
                );
            }
            own.warn_no_effect("schema.name schema.version");
            "require_schema"
        }
        "TimestampConverter" => {
            ours.set_some("field", own.word("field").map(|field| Path::escape(&field)));
            ours.set_some(
                "to",
                own.choice(
                    "target.type",
                    &["string", "unix", "date", "time", "timestamp"],
                ),
            );
            own.require("target.type");
            ours.set_some("format", own.text("format"));
            let unit = match own.choice(
                "unix.precision",
                &["seconds", "milliseconds", "microseconds", "nanoseconds"],
            ) {
                Some("seconds") => "s",
                Some("microseconds") => "us",
                Some("nanoseconds") => "ns",
                _ => "ms",
            };
            ours.set("unit", unit);
            ours.set_if(ours.has("field"), "add_missing", true);
            "convert_time"
        }
        _ => return None,
    };
    Some((kind, ours))
}

/// A field's name may end in `!` if it is required, or in `?`.
fn insert_fields(own: &PrefixedSettings) -> Section {
    let (mut ours, mut required) = (Section::default(), Vec::new());
    let mut field = |what: &str| {
        let given = own.word(&format!("{what}.field"))?;
        let path = Path::escape(given.strip_suffix(['!', '?']).unwrap_or(&given));
        required.extend(given.ends_with('!').then(|| path.clone()));
        Some(path)
    };
    let facts = ["topic", "partition", "offset", "timestamp"].into_iter();
    let from =
        Section::from_iter(facts.filter_map(|fact| Some((field(fact)?, format!("${fact}")))));
    ours.set_if(!from.is_empty(), "from", from);
    if let Some(name) = field("static") {
        let value = own
            .any_text("static.value")
            .or_else(|| own.refuse("static.value", "is missing"));
        ours.set_some("values", value.map(|value| Section::of(&name, value)));
    }
    ours.set_list("required", required);
    ours
}

fn plain(
    own: &PrefixedSettings,
    name: &str,
    context: &TransformContext,
) -> Option<(&'static str, Section)> {
    let text = |setting| {
        own.any_text(setting)
            .or_else(|| own.refuse(setting, "is missing"))
            .unwrap_or_default()
    };
    Some(match name {
        "ByLogicalTableRouter" => {
            const UNIQUE: &str = "key.enforce.uniqueness";
            if own.flag(UNIQUE) != Some(false) {
                own.error(UNIQUE, "must be false, since no field is added to the key; `insert_fields` can add one from $topic");
            }
            let settings = [
                ("pattern", text("topic.regex")),
                ("to", text("topic.replacement")),
            ];
            ("route", Section::from_iter(settings))
        }
        "DropHeaders" => (
            "drop_headers",
            Section::of("names", needed_list(own, "headers")),
        ),
        "ExtractNewRecordState" => ("unwrap_debezium", unwrap(own, context.unwrap.clone())),
        "Filter" if own.has("condition") => return None,
        "Filter" => ("drop", Section::default()),
        "InsertHeader" => (
            "insert_headers",
            Section::of(
                "values",
                Section::of(&own.needed("header"), text("value.literal")),
            ),
        ),
        "RegexRouter" => (
            "route",
            Section::from_iter([("pattern", text("regex")), ("to", text("replacement"))]),
        ),
        "TimestampRouter" => {
            let mut ours = Section::default();
            let to = own.text("topic.format");
            ours.set_some(
                "to",
                to.map(|to| {
                    to.replace("${topic}", "{topic}")
                        .replace("${timestamp}", "{timestamp}")
                }),
            );
            ours.set_some("format", own.text("timestamp.format"));
            ("route_by_time", ours)
        }
        "TimezoneConverter" => {
            if !context.has_debezium_times {
                own.error("type", "is translated only for Debezium's sink, since the others leave its timestamps numbers");
            }
            own.unsupported(
                &["include.list", "exclude.list"],
                &[],
                "only all timestamps can be converted; `times_to_utc` can have a `when` for the topic",
            );
            let mut ours = Section::of("zone", own.needed("converted.timezone"));
            ours.set("within", vec!["before", "after"]);
            ("times_to_utc", ours)
        }
        "ValueToKey" => {
            let fields = Vec::from_iter(
                needed_list(own, "fields")
                    .iter()
                    .map(|field| path(own, field)),
            );
            ("key_from_fields", Section::of("fields", fields))
        }
        _ => return None,
    })
}

fn of_confluent(own: &PrefixedSettings, name: &str, part: &str) -> Option<(&'static str, Section)> {
    Some(match (name, part) {
        ("TombstoneHandler", "") => match own.choice("behavior", &["ignore", "warn", "fail"]) {
            Some("fail") => ("reject", Section::of("cause", "the record is a tombstone")),
            _ => ("drop", Section::default()),
        },
        ("Drop", "Key" | "Value") => {
            own.warn_no_effect("schema.behavior");
            ("clear", Section::of("part", part.to_lowercase()))
        }
        ("ExtractTopic", "Key" | "Value" | "Header") => {
            let mut ours = Section::default();
            own.unsupported(
                &["field.format"],
                &["PLAIN"],
                "is not supported; `route_by_field` takes a path such as a.b",
            );
            if part == "Header" {
                ours.set("header", own.needed("field"));
            } else {
                ours.set_some("field", own.word("field").map(|field| Path::escape(&field)));
            }
            ours.set_if(
                own.flag("skip.missing.or.null") == Some(true),
                "keep_missing",
                true,
            );
            ("route_by_field", ours)
        }
        _ => return None,
    })
}

fn unwrap(own: &PrefixedSettings, mut ours: Section) -> Section {
    const MODE: &str = "delete.tombstone.handling.mode";
    const OLD: [&str; 2] = ["delete.handling.mode", "drop.tombstones"];
    let mode = own.choice(
        MODE,
        &[
            "drop",
            "tombstone",
            "rewrite",
            "rewrite-with-tombstone",
            "delete-to-tombstone",
        ],
    );
    let (deletes, keeps_tombstones) = match mode {
        None if OLD.iter().any(|old| own.has(old)) => {
            let deletes = own
                .choice(OLD[0], &["drop", "none", "rewrite"])
                .unwrap_or("drop");
            (deletes, own.flag(OLD[1]) == Some(false))
        }
        _ => {
            own.without_effect(&OLD, &format!("Connect ignores this beside {MODE}"));
            (
                mode.unwrap_or("tombstone"),
                mode == Some("rewrite-with-tombstone"),
            )
        }
    };
    let deletes = match deletes {
        "drop" => "drop",
        "rewrite" | "rewrite-with-tombstone" => "mark",
        _ => "tombstone",
    };
    ours.set("deletes", deletes);
    ours.set("tombstones", if keeps_tombstones { "keep" } else { "drop" });
    for (theirs, list, prefix) in [
        ("add.fields", "add_fields", "field_prefix"),
        ("add.headers", "add_headers", "header_prefix"),
    ] {
        ours.set_list(list, own.list(theirs));
        ours.set_some(prefix, own.any_text(&format!("{theirs}.prefix")));
    }
    ours.set_some(
        "route",
        own.word("route.by.field")
            .map(|field| format!("{{row.{field}}}")),
    );
    own.unsupported(
        &["drop.fields.header.name"],
        &[],
        "fields cannot be dropped by a header",
    );
    own.without_effect(
        &["drop.fields.from.key", "drop.fields.keep.schema.compatible"],
        "has no effect without drop.fields.header.name",
    );
    ours
}
