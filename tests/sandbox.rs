//! WASM transforms: the examples, and what a plugin cannot do.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Job, Message, assert_has, folder, project};

const TABLE: &str = "CREATE TABLE t (o int, k text, v text, seen text)";

fn through(job: &Job, format: &str, plugin: Value) {
    let columns = json!({"o": "$offset", "k": "$key", "v": "$value", "seen": "$headers.seen"});
    job.define([json!({"format": {"value": format}, "transforms": [{"wasm": plugin}], "sink": {"postgres": {"columns": columns}}})]);
}

fn assert_examples_work(root: &Path) {
    let job = Job::new(TABLE);
    through(&job, "string", json!({"path": root.join("plugins/prebuilt/uppercase.wasm")}));
    job.send([Message::keyed("k", "straße\t'é'"), "".into(), Message::tombstone("gone")]).drain();
    assert_eq!(job.rows(), ["0|k|STRASSE\t'É'|∅", "1|∅||∅"]);

    let job = Job::new(TABLE);
    through(
        &job,
        "string",
        json!({"path": root.join("plugins/prebuilt/mask.wasm"), "config": {"fields": ["email", "cards.number"]}}),
    );
    let record = |email: &str, number: &str| {
        format!(
            r#"{{ "id": 9007199254740993, "e\u006dail":{email}, "x": 1.10e+2, "s": "\u00e9", "em": 1, "card": {{"s.number": 2}}, "cards": [{{"number": {number}, "email": 1}}, 3]}}"#
        )
    };
    job.send([record(r#"{"a": ["b"]}"#, "4111"), "{}".into(), "plain text".into()]).drain();
    assert_eq!(job.sql("SELECT v FROM t ORDER BY o"), [record(r#""***""#, r#""***""#), "{}".into()]);
    assert_has(&job.errors().concat(), &["mask.wasm rejected it", "cannot be masked"]);
}

#[test]
fn the_prebuilt_examples_work() {
    assert_examples_work(&project(""));
}

#[test]
fn the_examples_work_the_same_when_built_from_source() {
    let root = folder();
    let mut build = Command::new(project("plugins/build"));
    build
        .arg(&root)
        .env("HEADRACE", env!("CARGO_BIN_EXE_headrace"))
        .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugins"));
    if let Some(toolchain) = std::env::var_os("WASM_TOOLCHAIN") {
        build.env("PATH", format!("{}:{}", toolchain.display(), std::env::var("PATH").unwrap()));
    }
    let built = build.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    assert_examples_work(&root);
}

#[test]
fn a_misbehaving_plugin_costs_only_the_guilty_record() {
    let (job, listener) = (Job::new(TABLE), TcpListener::bind("127.0.0.1:0").unwrap());
    through(&job, "json", json!({"path": project("tests/plugins/misbehave.wasm"), "timeout": "2s", "memory": "32MiB"}));
    let guilty = [
        ("loop", "timeout of 2s"),
        ("sleep", "timeout of 2s"),
        ("memory", "memory of 32.0 MiB"),
        ("recurse", "misbehave.wasm failed"),
        ("panic", "told to panic"),
        ("reject", "told to reject"),
        ("garble", "not valid JSON"),
        ("file", "no folder"),
        ("env", "no environment"),
        ("socket", "access-denied"),
    ];
    let value = json!({"port": listener.local_addr().unwrap().port(), "note": "PRIVATE"});
    let innocent = ["leak"; 60].into_iter().chain(["slow"; 300]).chain(["flood", "drop", "stamp"]);
    let keys = guilty.iter().flat_map(|(key, _)| ["fine", key]).chain(innocent);
    let log = job.send(keys.map(|key| Message::keyed(key, &value))).drain();

    assert_eq!(job.dead_offsets(), Vec::from_iter((1..20).step_by(2)));
    job.errors().iter().zip(guilty).for_each(|(error, (_, cause))| assert_has(error, &[cause]));
    let stamped = format!("∅|1|{}[0]@382", job.name);
    assert_eq!(
        job.sql("SELECT k, count(*), max(seen) FROM t GROUP BY 1 ORDER BY 1"),
        ["fine|10|∅", "flood|1|∅", "leak|60|∅", "slow|300|∅", &stamped]
    );
    assert!(log.lines().count() < 100 && !log.contains("PRIVATE"), "{log}");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_file_that_is_no_plugin_a_wrong_pin_and_a_wrong_config_are_refused() {
    let (job, mask) = (Job::new(""), project("plugins/prebuilt/mask.wasm"));
    std::fs::write(job.folder.join("module.wasm"), wat::parse_str("(module)").unwrap()).unwrap();
    std::fs::write(job.folder.join("other.wasm"), wat::parse_str("(component)").unwrap()).unwrap();
    for (plugin, message) in [
        (json!({"path": "module.wasm"}), "a core module"),
        (json!({"path": "other.wasm"}), "headrace:plugin/"),
        (json!({"path": mask, "sha256": "00"}), "its SHA-256 is"),
        (json!({"path": mask, "config": {"feilds": []}}), "wasm.config: mask.wasm refuses it"),
    ] {
        through(&job, "json", plugin);
        job.command("check", &["--offline"]).expect(2, &[message]);
    }
}
