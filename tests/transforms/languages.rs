//! Each language, from `plugin new` to the conformance suite, and the plugins that are frozen
//! against the contract.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::fields::assert_fields_conform;
use super::{succeed, with_toolchains};
use crate::support::{assert_has, finish, folder, headrace, project, setting};

const CASES: &str = "plugins/conformance/cases.yaml";

#[derive(Deserialize)]
struct Shown {
    value: Option<BTreeMap<String, Box<RawValue>>>,
    error: Option<String>,
}

fn build(plugin: &Path) {
    succeed(with_toolchains(headrace(&["plugin", "build"]).arg(plugin)));
}

/// Makes, builds and tests a scaffold, far from the repository.
fn scaffold(language: &str) -> PathBuf {
    let plugin = folder().join("a folder/My_first-1");
    succeed(headrace(&["plugin", "new", "--lang", language]).arg(&plugin));
    // As in a fresh clone of the user's own repository.
    std::fs::remove_dir_all(plugin.join(".headrace")).unwrap();
    build(&plugin);
    assert_has(
        &succeed(headrace(&["test"]).arg(&plugin))[0],
        &["1 passed, 0 failed"],
    );

    let definition = std::fs::read_to_string(plugin.join("My_first-1.yaml")).unwrap();
    let configured = definition.replace(
        "path: plugin.wasm",
        "path: plugin.wasm\n      config: {unwanted: 1}",
    );
    std::fs::write(plugin.join("configured.yaml"), configured).unwrap();
    let check = finish(headrace(&["check", "--offline"]).arg(plugin.join("configured.yaml")));
    check.expect(0, &["WARN", "its config is not used"]);
    plugin
}

/// Builds the language's conformance plugin in a scaffold, and holds it to the suite.
fn conforming(language: &str, source: &str) -> PathBuf {
    let plugin = scaffold(language);
    std::fs::copy(
        project("plugins/conformance").join(language).join(source),
        plugin.join(source),
    )
    .unwrap();
    build(&plugin);
    assert_conforms(&plugin.join("plugin.wasm"));
    plugin.join("plugin.wasm")
}

/// The suite, with a script in place of the plugin if that is JavaScript.
fn cases_for(plugin: &Path) -> String {
    let cases = std::fs::read_to_string(project(CASES)).unwrap();
    if plugin.extension().is_some_and(|end| end == "js") {
        cases.replace("- wasm:", "- script:")
    } else {
        cases
    }
}

fn with_cases(arguments: &[&str], plugin: &Path) -> Command {
    let (mut command, cases) = (headrace(arguments), folder().join("cases.yaml"));
    std::fs::write(&cases, cases_for(plugin)).unwrap();
    command.arg(cases).env("PLUGIN", plugin);
    command
}

fn preview(plugin: &Path, records: &str) -> (Vec<Shown>, String) {
    let input = folder().join("input");
    std::fs::write(&input, records).unwrap();
    let [lines, log] = succeed(
        with_cases(&["preview", "--log-level", "debug"], plugin)
            .arg("--input")
            .arg(input),
    );
    (
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect(),
        log,
    )
}

fn assert_conforms(plugin: &Path) {
    assert_has(
        &succeed(&mut with_cases(&["test"], plugin))[0],
        &["12 passed, 0 failed"],
    );

    let (_, log) = preview(plugin, &"{\"key\": \"speak\"}\n".repeat(3));
    assert_has(
        &log,
        &[
            "ERROR logged this",
            "INFO printed this",
            "counted \"spoken\": 6",
        ],
    );

    let (bare, cases) = (folder().join("bare.yaml"), cases_for(plugin));
    std::fs::write(&bare, cases.replace("config: {label: é😀}", "")).unwrap();
    let is_script = cases.contains("- script:");
    let refusal = if is_script { "TypeError" } else { "refuses it" };
    finish(headrace(&["test"]).arg(bare).env("PLUGIN", plugin)).expect(2, &[refusal, "label"]);

    assert_numbers_survive(plugin, "edit");
}

/// For an SDK in which `edit` sets one field in the text, and `rewrite` parses the whole value.
fn assert_conforms_with_fields(plugin: &Path) {
    assert_fields_conform(plugin);
    assert_numbers_survive(plugin, "rewrite");
}

/// So many records, and one so large, also take an instance through its garbage collector and the
/// growth of its memory.
fn assert_numbers_survive(plugin: &Path, key: &str) {
    let mut random = fastrand::Rng::with_seed(setting("SEED", 1));
    let mut number = || {
        let digits = |random: &mut fastrand::Rng, most| -> String {
            let zeros = random.u8(..100);
            (0..random.usize(1..=most))
                .map(|_| {
                    if random.u8(..100) < zeros {
                        '0'
                    } else {
                        random.digit(10)
                    }
                })
                .collect()
        };
        let most = [3, 17, 40][random.usize(..3)];
        let whole = format!("{}{}", random.u8(1..10), &digits(&mut random, most)[1..]);
        let (sign, fraction) = (["", "-"][random.usize(..2)], digits(&mut random, most));
        match random.u8(..8) {
            0..3 => format!("{sign}{whole}"),
            3..5 => format!("{sign}{whole}.{fraction}"),
            5..7 => format!("{sign}0.{fraction}"),
            _ => format!("{sign}{whole}.{fraction}e{:+}", random.i16(-400..400)),
        }
    };
    let mut sent: Vec<_> = (0..30_000)
        .map(|_| [number(), format!("[{},1]", number())])
        .collect();
    sent[20_000][0] = json!("x".repeat(10 << 20)).to_string();
    let line = |[a, b]: &[String; 2]| {
        format!("{{\"key\": \"{key}\", \"value\": {{\"a\": {a}, \"b\": {b}}}}}\n")
    };
    let (shown, log) = preview(plugin, &sent.iter().map(line).collect::<String>());
    assert!(!log.contains("replacing an instance"), "{log}");
    assert_eq!(shown.len(), sent.len());
    for (Shown { value, error }, sent) in shown.into_iter().zip(sent) {
        let value = value.unwrap();
        assert_eq!(
            (error, ["a", "b"].map(|name| value[name].get().to_owned())),
            (None, sent)
        );
        assert_eq!(value["label"].get(), "\"é😀\"");
    }
}

fn error_of(plugin: &Path, key: &str) -> String {
    preview(plugin, &json!({"key": key}).to_string())
        .0
        .remove(0)
        .error
        .unwrap()
}

#[test]
fn rust_conforms() {
    conforming("rust", "src/lib.rs");
}

#[test]
fn python_conforms_and_takes_no_forgotten_return_for_a_drop() {
    let plugin = conforming("python", "transform.py");
    assert_conforms_with_fields(&plugin);
    assert_has(
        &error_of(&plugin, "forget"),
        &["return the record to keep it"],
    );
    assert_has(&error_of(&plugin, "edit"), &["TypeError", "(transform.py:"]);
}

#[test]
fn the_adapter_of_the_python_sdk_is_that_of_its_source() {
    let committed = project("plugins/sdk/python/adapter/adapter.wasm");
    let assembled = wat::parse_file(committed.with_extension("wat")).unwrap();
    if std::env::var_os("ASSEMBLE").is_some() {
        std::fs::write(&committed, &assembled).unwrap();
    }
    assert!(
        std::fs::read(committed).unwrap() == assembled,
        "adapter.wasm is out of date; run this test with ASSEMBLE=1"
    );
}

#[test]
fn typescript_conforms_and_takes_no_forgotten_return_for_a_drop() {
    let plugin = conforming("ts", "transform.ts");
    assert_conforms_with_fields(&plugin);
    assert_has(
        &error_of(&plugin, "forget"),
        &["return the record to keep it"],
    );
}

#[test]
fn a_module_for_the_javascript_sdk_conforms_as_a_script() {
    let module = folder().join("transform.js");
    let mut strip_types = Command::new("npx");
    strip_types.args(["--yes", "--prefer-offline", "esbuild@0.28.2"]);
    let [code, _] = succeed(strip_types.arg(project("plugins/conformance/ts/transform.ts")));
    std::fs::write(&module, code).unwrap();
    assert_conforms(&module);
    assert_conforms_with_fields(&module);
    assert_has(
        &error_of(&module, "forget"),
        &["return the record to keep it"],
    );
}

#[test]
fn a_late_import_in_python_is_explained_by_the_build_and_by_the_dead_letter() {
    let plugin = folder().join("late");
    succeed(headrace(&["plugin", "new", "--lang", "python"]).arg(&plugin));
    let source = "def configure(settings):\n    return None\n\n\n\
        def transform(record, config):\n    import json\n    import colorsys\n    return record\n";
    std::fs::write(plugin.join("transform.py"), source).unwrap();
    let [_, log] = succeed(headrace(&["plugin", "build"]).arg(&plugin));
    assert_has(&log, &["transform.py:7: `import colorsys` will fail"]);
    assert!(!log.contains("import json"), "{log}");
    assert_has(
        &error_of(&plugin.join("plugin.wasm"), "any"),
        &["put `import colorsys` at the top of the file"],
    );
}

#[test]
fn the_javascript_scaffold_works_and_a_wrong_import_fails_the_build() {
    let plugin = scaffold("js");
    let before = std::fs::read(plugin.join("plugin.wasm")).unwrap();
    std::fs::write(
        plugin.join("transform.js"),
        "export { transform } from 'not-installed';",
    )
    .unwrap();
    finish(headrace(&["plugin", "build"]).arg(&plugin))
        .expect(1, &["not-installed", "does not compile"]);
    assert!(std::fs::read(plugin.join("plugin.wasm")).unwrap() == before);
}

#[test]
fn go_conforms() {
    assert_conforms_with_fields(&conforming("go", "transform.go"));
}

#[test]
fn c_conforms() {
    conforming("c", "transform.c");
}

/// If this fails, mend the host. These files stand for every plugin that users have compiled.
#[test]
fn the_contract_and_the_plugins_compiled_against_it_never_change_and_still_work() {
    for (path, sha256) in [
        (
            "wit/v1/plugin.wit",
            "1424716ab2211d035d6e3d2e8d2fcd62d1bdeaa4accac2c60c3f2e959e9ad92d",
        ),
        (
            "wit/v1/sink.wit",
            "aaddb55ee959c1644267376ab0b39b8206e0b14eb2469da33a11ccd83f0edbeb",
        ),
        (
            "tests/plugins/v1/sink.wasm",
            "73256348cd0f0a57cd474871ff432c630630088b21622898d62870cf06b45d7d",
        ),
        (
            "tests/plugins/v1/packed.wasm",
            "14bcd9f5c4aabae2dde43c48264fb5c1ceb23fc2cbca08b830f8e9d24e7d4649",
        ),
        (
            "tests/plugins/v1/plain.wasm",
            "25aedf649c873728a5eb41479d238758c0e9d83c2e1da2e4fa007d246b1fac1d",
        ),
    ] {
        assert_eq!(super::sha256(path), sha256, "{path}");
        if path.ends_with(".wasm") && !path.contains("sink") {
            assert_conforms(&project(path));
        }
    }
}
