//! WASM transforms: writing, trying and running them.

mod commands;
mod examples;
mod fields;
mod languages;
mod sandbox;
mod swap;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Job, outputs, project};

const TABLE: &str = "CREATE TABLE t (o int, k text, v text, seen text)";

fn through(job: &Job, format: &str, plugin: Value) {
    let columns = json!({"o": "$offset", "k": "$key", "v": "$value", "seen": "$headers.seen"});
    job.define([json!({"format": {"value": format}, "transforms": [{"wasm": plugin}], "sink": {"postgres": {"columns": columns}}})]);
}

fn sha256(path: &str) -> String {
    openssl::sha::sha256(&std::fs::read(project(path)).unwrap())
        .map(|byte| format!("{byte:02x}"))
        .concat()
}

/// For a command that builds plugins.
pub fn with_toolchains(command: &mut Command) -> &mut Command {
    if let Some(toolchain) = std::env::var_os("WASM_TOOLCHAIN") {
        command.env(
            "PATH",
            format!("{}:{}", toolchain.display(), std::env::var("PATH").unwrap()),
        );
    }
    command.env(
        "CARGO_TARGET_DIR",
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugins"),
    )
}

/// Runs a command that may keep every core busy for minutes, behind the other tests. Returns its
/// two outputs.
#[track_caller]
pub fn succeed(command: &mut Command) -> [String; 2] {
    let mut nice = Command::new("nice");
    nice.arg(command.get_program())
        .args(command.get_args())
        .current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    let given = command.get_envs();
    outputs(nice.envs(given.filter_map(|(name, value)| Some((name, value?)))))
}
