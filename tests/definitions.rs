//! Connector files as the binary reads them. The crate `config` tests each mistake.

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
    files
        .iter()
        .for_each(|(name, text)| std::fs::write(folder.join(name), text).unwrap());
    finish(
        headrace(&["check", "--offline", "."])
            .current_dir(folder)
            .env("KAFKA_PASSWORD", "PRIVATE"),
    )
}

#[test]
fn check_names_each_file_that_is_wrong_and_passes_the_others() {
    let sink = "sink:";
    let mistakes = [
        (
            "table: orders",
            "password: ${KAFKA_PASWORD}",
            "did you mean `KAFKA_PASSWORD`?",
        ),
        (
            sink,
            "transforms:\n  - wasm:\n      path: gone.wasm\nsink:",
            ":7: transforms[0].wasm.path: cannot read ./gone.wasm",
        ),
        (
            sink,
            "transforms: [{wasm: {path: orders.yaml}}]\nsink:",
            "is not a Headrace plugin: it is not WebAssembly",
        ),
    ];
    for (good, bad, message) in mistakes {
        let done = check(&[
            ("good.yaml", GOOD.as_bytes()),
            ("orders.yaml", GOOD.replace(good, bad).as_bytes()),
        ]);
        done.expect(2, &["ok: good", "orders.yaml", message]);
        assert!(!done.output.contains("PRIVATE"), "{}", done.output);
    }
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
    let (job, copy) = (crate::capture::job(""), Job::new(""));
    for example in project("connectors").read_dir().unwrap() {
        let text = std::fs::read_to_string(example.unwrap().path()).unwrap();
        let code: String = text
            .lines()
            .filter_map(|line| line.strip_prefix("#   "))
            .collect();
        job.sql(&code[..code.rfind(';').unwrap()]);
    }
    job.sql("INSERT INTO products VALUES (1, 'tea', 4); INSERT INTO suppliers VALUES (1, 'mill', '2020-01-02', '{a}')");
    let producer = job.kafka.producer(&[]);
    let order = r#"{"id":7,"email":"ann@example.com","amount":19.90,"address":{"city":"Oslo"},"placedAt":"2026-03-04T12:00:00Z"}"#;
    let customer =
        |id, version, name| Message::keyed(id, json!({"name": name, "version": version}));
    job.send_with(&producer, "input-topic", [Message::keyed("k", "straße")])
        .send_with(&producer, "orders", [order]);
    job.send_with(
        &producer,
        "customers",
        [
            customer(1, 2, "new"),
            customer(1, 1, "late"),
            customer(2, 1, "gone"),
            Message::tombstone(2),
        ],
    );

    let purchase = |id, price| json!({"id": id, "status": "paid", "items": [{"sku": "tea", "price": 4}, {"price": price}]});
    job.send_with(
        &producer,
        "purchases",
        [purchase(1, json!(2.5)), purchase(2, json!("free"))],
    );
    let typed = |name| {
        let headers = OwnedHeaders::new().insert(Header {
            key: "__TypeId__",
            value: Some(name),
        });
        Message {
            headers: Some(headers),
            ..json!({"userId": 7, "amount": 2}).into()
        }
    };
    job.send_with(
        &producer,
        "events",
        [
            typed("com.example.Paid"),
            typed("signups"),
            Message::tombstone(7),
        ],
    );

    for arguments in [
        &["check"][..],
        &["run", "--exit-at-end", "--listen", "127.0.0.1:0"],
    ] {
        let environment = [
            ("KAFKA_BROKERS", job.kafka.brokers.clone()),
            ("DATABASE_URL", job.postgres.url(&job.name)),
            ("COPY_URL", copy.postgres.url(&copy.name)),
        ];
        finish(
            headrace(arguments)
                .current_dir(project(""))
                .envs(environment),
        )
        .expect(0, &[]);
    }
    assert_eq!(copy.sql("TABLE suppliers"), job.sql("TABLE suppliers"));
    assert_eq!(
        crate::capture::records(&job, "shop.products"),
        [[
            json!({"id": 1}),
            json!({"id": 1, "name": "tea", "price": "4.00"})
        ]]
    );
    assert_eq!(job.sql("TABLE processed_data"), ["k|STRASSE"]);
    assert_eq!(
        job.sql("TABLE orders"),
        ["7|***|19.90|Oslo|2026-03-04 12:00:00+00"]
    );
    assert_eq!(job.sql("TABLE customers"), ["1|new|free|2"]);
    assert_eq!(job.sql("TABLE purchases"), ["1|paid"]);
    assert_eq!(
        job.sql("TABLE purchase_items ORDER BY line"),
        ["1|1|tea|4", "1|2|∅|2.5"]
    );
    assert_eq!(
        (job.sql("TABLE payments"), job.count("signups")),
        (vec!["7|2".into()], 0)
    );
}
