//! Compares an SDK's methods for single fields with what serde_json makes of the whole value.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fastrand::Rng;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::succeed;
use crate::support::{assert_has, folder, headrace, project, setting};

/// Few, so that they repeat. Some are also what lies between two strings of an object.
const NAMES: [&str; 18] = [
    "a",
    "ab",
    "id",
    "",
    "é",
    "😀",
    "a/b",
    "a\"",
    "\\",
    "\\u0061",
    "line\n",
    ":",
    ",",
    ":0,",
    "{",
    ".*",
    "__proto__",
    "toString",
];
const STRINGS: [&str; 7] = ["\"a\":1", "{", "}", "]", "\\", ": \"", "\u{0}\u{2028}"];
/// Each number is spelled as every SDK writes it.
const SCALARS: [&str; 9] = [
    "null",
    "true",
    "false",
    "0",
    "-19.9",
    "9007199254740993",
    "-123456789012345678901234567890",
    "0.10000000000000000001",
    "1.5e+400",
];

/// JSON in which a number is its text, and the last of a repeated name counts.
#[derive(Clone, Debug, PartialEq)]
enum Tree {
    Scalar(String),
    String(String),
    Array(Vec<Tree>),
    Object(BTreeMap<String, Tree>),
}

fn parse(text: &str) -> Tree {
    let text = text.trim();
    match text.as_bytes()[0] {
        b'{' => Tree::Object(parse_object(text)),
        b'[' => {
            let items: Vec<Box<RawValue>> = serde_json::from_str(text).unwrap();
            Tree::Array(items.iter().map(|item| parse(item.get())).collect())
        }
        b'"' => Tree::String(serde_json::from_str(text).unwrap()),
        _ => Tree::Scalar(text.to_owned()),
    }
}

fn parse_object(text: &str) -> BTreeMap<String, Tree> {
    let fields: BTreeMap<String, Box<RawValue>> = serde_json::from_str(text).unwrap();
    fields
        .into_iter()
        .map(|(name, value)| (name, parse(value.get())))
        .collect()
}

/// Writes random JSON. Some records have no spaces or needless escapes, for the SDKs' quick paths.
struct Writer {
    random: Rng,
    has_spaces: bool,
    has_escapes: bool,
}

impl Writer {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.random.usize(..choices.len())]
    }

    fn space(&mut self) -> &'static str {
        if self.has_spaces {
            self.pick(&["", " ", "\n  ", "\t\r"])
        } else {
            ""
        }
    }

    fn string(&mut self, text: &str) -> String {
        let mut written = String::new();
        for character in text.chars() {
            if self.has_escapes && character == '/' && self.random.bool() {
                written += "\\/";
            } else if self.has_escapes && self.random.u8(..4) == 0 {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    written += &if self.random.bool() {
                        format!("\\u{unit:04x}")
                    } else {
                        format!("\\u{unit:04X}")
                    };
                }
            } else {
                let quoted = json!(character).to_string();
                written += &quoted[1..quoted.len() - 1];
            }
        }
        format!("\"{written}\"")
    }

    fn field(&mut self, name: &str, value: &str) -> String {
        let name = self.string(name);
        format!("{name}{}:{}{value}", self.space(), self.space())
    }

    fn list(&mut self, opening: char, items: &[String], closing: char) -> String {
        let mut spaced = Vec::new();
        for item in items {
            spaced.push(format!("{}{item}{}", self.space(), self.space()));
        }
        format!("{opening}{}{}{closing}", spaced.join(","), self.space())
    }

    fn value(&mut self, depth: u8) -> String {
        let mut items = Vec::new();
        match self.random.u8(..if depth < 3 { 7 } else { 5 }) {
            0..2 => self.pick(&SCALARS).to_owned(),
            2..4 => {
                let name = self.pick(&NAMES);
                self.string(name)
            }
            4 => {
                let text = self.pick(&STRINGS);
                self.string(text)
            }
            5 => {
                for _ in 0..self.random.u8(..4) {
                    items.push(self.value(depth + 1));
                }
                self.list('[', &items, ']')
            }
            _ => {
                for _ in 0..self.random.u8(..4) {
                    let (name, value) = (self.pick(&NAMES), self.value(depth + 1));
                    items.push(self.field(name, &value));
                }
                self.list('{', &items, '}')
            }
        }
    }
}

/// A record, and what must become of it.
struct Case {
    line: String,
    found: Vec<Tree>,
    fields: BTreeMap<String, Tree>,
    /// The text of the fields that no step changes, unless one parses the whole value.
    untouched: Vec<String>,
    /// Values that were replaced or removed, and that are nowhere else in the record.
    secrets: Vec<String>,
}

fn case(seed: u64) -> Case {
    let mut random = Rng::with_seed(seed);
    let mut writer = Writer {
        has_spaces: random.bool(),
        has_escapes: random.bool(),
        random: random.fork(),
    };
    let (mut names, mut values, mut texts) = (Vec::new(), Vec::new(), Vec::new());
    for at in 0..random.usize(..8) {
        let name = writer.pick(&NAMES);
        let value = if random.u8(..3) == 0 {
            format!("\"secret {at}\"")
        } else {
            writer.value(0)
        };
        texts.push(writer.field(name, &value));
        names.push(name);
        values.push(value);
    }
    let object = writer.list('{', &texts, '}');
    let object = format!("{}{object}{}", writer.space(), writer.space());

    let mut fields = parse_object(&object);
    let (mut steps, mut found, mut changed) = (Vec::new(), Vec::new(), Vec::new());
    // Only in Go can a value that is held as text or bytes be read whole.
    let (mut is_json, mut is_parsed) = (true, false);
    for _ in 0..random.u8(1..7) {
        let name = if names.is_empty() || random.u8(..3) == 0 {
            writer.pick(&NAMES)
        } else {
            writer.pick(&names)
        };
        let action = writer.pick(&[
            "get", "get", "get", "set", "set", "set", "remove", "remove", "remove", "assign",
            "copy", "raw", "text", "bytes",
        ]);
        let value = writer.value(1);
        match action {
            "assign" if !is_json => continue,
            "get" => found.push(Tree::Array(fields.get(name).cloned().into_iter().collect())),
            "set" | "assign" => {
                fields.insert(name.to_owned(), parse(&value));
                changed.push(name);
                is_json = true;
                is_parsed |= action == "assign";
            }
            "remove" => {
                fields.remove(name);
                changed.push(name);
            }
            "text" | "bytes" => is_json = false,
            _ => {}
        }
        let name = json!(name);
        steps.push(format!(
            r#"{{"do":"{action}","name":{name},"value":{value}}}"#
        ));
    }
    // As text, the result is shown byte for byte.
    steps.push(r#"{"do":"text"}"#.to_owned());

    let (mut untouched, mut secrets) = (Vec::new(), Vec::new());
    for ((name, value), text) in names.iter().zip(values).zip(texts) {
        if changed.contains(name) && value.starts_with("\"secret") {
            secrets.push(value);
        } else if !changed.contains(name) && !is_parsed {
            untouched.push(text);
        }
    }
    let line = json!({
        "key": "fields",
        "value_base64": STANDARD.encode(&object),
        "headers": {"steps": format!("[{}]", steps.join(","))},
    });
    Case {
        line: format!("{line}\n"),
        found,
        fields,
        untouched,
        secrets,
    }
}

#[derive(Deserialize)]
struct Shown {
    key: String,
    value: String,
}

/// For a conformance plugin, or else its JavaScript as a script.
pub fn assert_fields_conform(plugin: &Path) {
    let is_script = plugin.extension().is_some_and(|end| end == "js");
    let mut suite = std::fs::read_to_string(project("plugins/conformance/fields.yaml")).unwrap();
    if is_script {
        suite = suite.replace("- wasm:", "- script:");
    }
    let (connector, input) = (folder().join("fields.yaml"), folder().join("input"));
    std::fs::write(&connector, suite).unwrap();
    let [report, _] = succeed(headrace(&["test"]).arg(&connector).env("PLUGIN", plugin));
    assert_has(&report, &["6 passed, 0 failed"]);

    let mut seeds = Rng::with_seed(setting("SEED", 1));
    let cases: Vec<_> = (0..3000).map(|_| case(seeds.u64(..))).collect();
    let lines: String = cases.iter().map(|case| case.line.as_str()).collect();
    std::fs::write(&input, lines).unwrap();
    let mut preview = headrace(&["preview", "--input"]);
    let [lines, _] = succeed(preview.arg(input).arg(connector).env("PLUGIN", plugin));
    assert_eq!(lines.lines().count(), cases.len());

    for (line, case) in lines.lines().zip(cases) {
        let about = format!("{} gave {line}", case.line);
        let Shown { key, value } = serde_json::from_str(line).expect(&about);
        assert_eq!(parse(&key), Tree::Array(case.found), "{about}");
        assert_eq!(parse_object(&value), case.fields, "{about}");
        for secret in &case.secrets {
            assert!(!value.contains(secret.as_str()), "{about}");
        }
        // A script writes the names and spaces of an object anew.
        if !is_script {
            let mut rest = value.as_str();
            for text in &case.untouched {
                rest = rest.split_once(text.as_str()).expect(&about).1;
            }
        }
    }
}
