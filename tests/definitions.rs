//! Connector files, good and bad.

use rdkafka::message::{Header, OwnedHeaders};
use serde_json::json;

use crate::support::{Done, Job, Message, finish, folder, headrace, project};

const GOOD: &str = "\
source:
  kafka:
    brokers: 127.0.0.1:1
    topics: [orders]
sink:
  postgres:
    url: postgres://app:PRIVATE@127.0.0.1:1/shop
    table: orders
";

fn check(files: &[(&str, &[u8])]) -> Done {
    let folder = folder();
    files.iter().for_each(|(name, text)| std::fs::write(folder.join(name), text).unwrap());
    finish(headrace(&["check", "--offline", "."]).current_dir(folder).env("KAFKA_PASSWORD", "PRIVATE"))
}

#[test]
fn a_mistake_is_refused_with_its_line_its_setting_and_a_remedy() {
    let (table, topics, sink) = ("table: orders", "topics: [orders]", "sink:");
    let mistakes = [
        (table, "tabel: orders", ":8: sink.postgres.tabel: unknown setting `tabel`; did you mean `table`?"),
        (table, "mode: upsart", ":8: sink.postgres.mode: unknown choice `upsart`; did you mean `upsert`?"),
        (table, "pool:\n      max_size: many", ":9: sink.postgres.pool.max_size: `many` is not a count"),
        (table, "pool: {max_size: 0}", ":8: sink.postgres.pool.max_size: must be at least 1"),
        (table, "pool: {max_size: 2, min_idle: 3}", ":8: sink.postgres.pool.min_idle: is more than `max_size`"),
        (table, "statement_timeout: 30", ":8: sink.postgres.statement_timeout: `30` is not a length of time"),
        (table, "table:", ":8: sink.postgres.table: has no value"),
        (
            table,
            "table: {topic}",
            ":8: sink.postgres.table: takes one value, not a section; a value that begins with `{` needs quotes",
        ),
        (table, "table: ${topic}", ":8: sink.postgres.table: write a record's topic as \"{topic}\""),
        (table, &format!("table: {}", "é".repeat(32)), "has 64 bytes, and PostgreSQL would cut it at 63"),
        (table, "on_tombstone: delete", ":8: sink.postgres.on_tombstone: delete needs `key_from: record_key`"),
        (table, "columns: {a: $vaule}", ":8: sink.postgres.columns.a: `$vaule` is none of"),
        (
            table,
            "time_zone: +02:00",
            ":8: sink.postgres.time_zone: PostgreSQL reads an offset here with its sign reversed",
        ),
        (table, "password: ${KAFKA_PASWORD}", "KAFKA_PASWORD is not set; set it, or give a default"),
        (table, "password: ${file:absent}", ":8: sink.postgres.password: cannot read ./absent"),
        (table, "table: a\n    table: b", "duplicate entry with key \"table\""),
        ("    table", "  table", ":8: sink.table: expected just one of: postgres"),
        ("url: ", "url:\u{a0}", ":7: this line has a non-breaking space"),
        ("    table", "\ttable", "indented with spaces"),
        ("/shop", "/shop?sslmode=sure", ":7: sink.postgres.url: sslmode is one of"),
        ("postgres://", "mysql://", ":7: sink.postgres.url: give the database as postgres://"),
        (topics, "topics: ['shop.*']", ":4: source.kafka.topics[0]: `shop.*` cannot name a topic"),
        (topics, "topics: [${TOPIC}]", "put a value with ${...} in quotes"),
        (topics, "topics: [orders.dlq]", ":4: source.kafka.topics: includes this connector's own dead-letter topic"),
        (topics, "start: latest", ":2: source.kafka: name the `topics`"),
        (
            topics,
            "topics: a\n    properties:\n      group.id: g",
            ":6: source.kafka.properties.group.id: cannot be set here; use `group`",
        ),
        (topics, "topics: a\n    properties: {sasl.pasword: PRIVATE}", "did you mean `sasl.password`?"),
        (
            sink,
            "transforms:\n  - wasm:\n      path: gone.wasm\nsink:",
            ":7: transforms[0].wasm.path: cannot read ./gone.wasm",
        ),
        (sink, "transforms: [{wasm: {path: orders.yaml}}]\nsink:", "is not a Headrace plugin: it is not WebAssembly"),
        (sink, "---\nsink:", "several YAML documents"),
        (GOOD, "# nothing\n", "needs the sections `source` and `sink`"),
        (GOOD, &"[".repeat(200_000), "brackets nest more than 128 deep"),
        (GOOD, &"- ".repeat(100_000), "recursion limit"),
        (GOOD, &"#".repeat(300_000), "at most 256 KiB"),
    ];
    for (good, bad, message) in mistakes {
        let done = check(&[("orders.yaml", GOOD.replace(good, bad).as_bytes())]);
        assert!(!done.expect(2, &["orders.yaml", message]).output.contains("PRIVATE"), "{}", done.output);
    }
    check(&[("orders.yaml", b"a: 1\nb: caf\xe9\n")]).expect(2, &["orders.yaml:2: this is not UTF-8"]);
}

#[test]
fn two_files_cannot_share_a_name_or_a_group() {
    check(&[("a.yaml", GOOD.as_bytes()), ("a.yml", GOOD.as_bytes())])
        .expect(2, &["ok: a", "also defines a connector named a"]);
    let grouped = GOOD.replace("    topics", "    group: g\n    topics");
    check(&[("a.yaml", grouped.as_bytes()), ("b.yaml", grouped.as_bytes())])
        .expect(2, &["b.yaml:4: source.kafka.group"]);
}

#[test]
fn a_file_saved_on_windows_with_anchors_and_variables_runs_and_its_values_stay_as_typed() {
    let job = Job::new(r#"CREATE TABLE "007" (n int, "${x}" text, "1.50" text)"#);
    let text = format!(
        "\u{feff}---
# ${{IGNORED}}
x-database: &database
  url: ${{file:url}}
  table: overridden
name: {name}
tasks: ${{TASKS:-2}}
batch:
source: {{kafka: {{brokers: ['{}'], topics: {name}}}}}
sink:
  postgres:
    <<: *database
    table: 007
    create_table: No
    columns: {{'${{x}}': '$value.$${{y}}', 1.50: n}}
---
",
        job.kafka.brokers,
        name = job.name
    );
    std::fs::remove_file(job.folder.join(format!("{}.yaml", job.name))).unwrap();
    std::fs::write(job.folder.join("saved.YML"), text.replace('\n', "\r\n")).unwrap();
    std::fs::write(job.folder.join(".saved.yaml"), "an editor's [leftover").unwrap();
    std::fs::write(job.folder.join("url"), job.postgres.url(&job.name) + "\r\n").unwrap();
    job.send([json!({"n": 1, "${y}": "why"})]).drain();
    assert_eq!(job.sql(r#"TABLE "007""#), ["1|why|1"]);
}

#[test]
fn the_examples_do_what_their_comments_say() {
    let job = Job::new("");
    for example in project("connectors").read_dir().unwrap() {
        let text = std::fs::read_to_string(example.unwrap().path()).unwrap();
        let code: String = text.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
        job.sql(&code[..code.rfind(';').unwrap()]);
    }
    let producer = job.kafka.producer(&[]);
    let order = r#"{"id":7,"email":"ann@example.com","amount":19.90,"address":{"city":"Oslo"},"placedAt":"2026-03-04T12:00:00Z"}"#;
    let customer = |id, version, name| Message::keyed(id, json!({"name": name, "version": version}));
    job.send_with(&producer, "input-topic", [Message::keyed("k", "straße")]).send_with(&producer, "orders", [order]);
    job.send_with(
        &producer,
        "customers",
        [customer(1, 2, "new"), customer(1, 1, "late"), customer(2, 1, "gone"), Message::tombstone(2)],
    );

    let purchase =
        |id, price| json!({"id": id, "status": "paid", "items": [{"sku": "tea", "price": 4}, {"price": price}]});
    job.send_with(&producer, "purchases", [purchase(1, json!(2.5)), purchase(2, json!("free"))]);
    let typed = |name| {
        let headers = OwnedHeaders::new().insert(Header { key: "__TypeId__", value: Some(name) });
        Message { headers: Some(headers), ..json!({"userId": 7, "amount": 2}).into() }
    };
    job.send_with(&producer, "events", [typed("com.example.Paid"), typed("signups"), Message::tombstone(7)]);

    for arguments in [&["check"][..], &["run", "--exit-at-end", "--listen", "127.0.0.1:0"]] {
        let environment = [("KAFKA_BROKERS", job.kafka.brokers.clone()), ("DATABASE_URL", job.postgres.url(&job.name))];
        finish(headrace(arguments).current_dir(project("")).envs(environment)).expect(0, &[]);
    }
    assert_eq!(job.sql("TABLE processed_data"), ["k|STRASSE"]);
    assert_eq!(job.sql("TABLE orders"), ["7|***|19.90|Oslo|2026-03-04 12:00:00+00"]);
    assert_eq!(job.sql("TABLE customers"), ["1|new|free|2"]);
    assert_eq!(job.sql("TABLE purchases"), ["1|paid"]);
    assert_eq!(job.sql("TABLE purchase_items ORDER BY line"), ["1|1|tea|4", "1|2|∅|2.5"]);
    assert_eq!((job.sql("TABLE payments"), job.count("signups")), (vec!["7|2".into()], 0));
}
