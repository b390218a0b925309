//! The templates and SDKs, which are part of the binary so that a plugin needs nothing of ours from
//! a registry.

use std::path::Path;

use anyhow::Context;

use crate::{Kind, Language};

/// The folder within a plugin's that belongs to Headrace. It has the repository's layout, for the
/// SDKs' relative paths.
pub const GENERATED: &str = ".headrace";
/// Stands for the plugin's name in a template.
pub const PLACEHOLDER: &str = "my-plugin";

/// A path and the text there.
pub type File = (&'static str, &'static str);

/// These files of a folder in the repository, each with `$prefix` before its name.
macro_rules! files {
    ($prefix:literal in $folder:literal: $($name:literal),+) => {
        &[$((concat!($prefix, $name), include_str!(concat!("../../../", $folder, $prefix, $name)))),+]
    };
}

pub const CONTRACT: &[File] = files!("wit/v1/" in "": "plugin.wit", "sink.wit");

/// The first file holds the plugin's function.
pub fn template(language: Language, kind: Kind) -> Vec<File> {
    let sources: [&[File]; 2] = match language {
        Language::Rust => [
            files!("" in "plugins/templates/rust/": "src/lib.rs"),
            files!("" in "plugins/templates/sinks/": "src/lib.rs"),
        ],
        Language::Python => [
            files!("" in "plugins/templates/python/": "transform.py"),
            files!("" in "plugins/templates/sinks/": "sink.py"),
        ],
        Language::Js => [
            files!("" in "plugins/templates/js/": "transform.js"),
            files!("" in "plugins/templates/sinks/": "sink.js"),
        ],
        Language::Ts => [
            files!("" in "plugins/templates/ts/": "transform.ts"),
            files!("" in "plugins/templates/sinks/": "sink.ts"),
        ],
        Language::Go => [
            files!("" in "plugins/templates/go/": "transform.go"),
            files!("" in "plugins/templates/sinks/": "sink.go"),
        ],
        Language::C => [
            files!("" in "plugins/templates/c/": "transform.c"),
            files!("" in "plugins/templates/sinks/": "sink.c"),
        ],
    };
    let connectors: [&[File]; 2] = [
        files!("" in "plugins/templates/": "my-plugin.yaml"),
        files!("" in "plugins/templates/sinks/": "my-plugin.yaml"),
    ];
    let package: &[File] = files!("" in "plugins/templates/js/": "package.json");
    let project: &[&[File]] = match language {
        Language::Rust => &[files!("" in "plugins/templates/rust/": "Cargo.toml")],
        Language::Python => &[files!("" in "plugins/templates/python/": "pyproject.toml")],
        Language::Js => &[package],
        Language::Ts => &[
            files!("" in "plugins/templates/ts/": "tsconfig.json"),
            package,
        ],
        Language::Go => &[files!("" in "plugins/templates/go/": "go.mod")],
        Language::C => &[files!("" in "plugins/templates/c/": "compile_flags.txt")],
    };
    [
        sources[kind as usize],
        &project.concat(),
        connectors[kind as usize],
        files!("" in "plugins/templates/": "gitignore"),
    ]
    .concat()
}

pub fn sdk(language: Language) -> Vec<File> {
    let parts: &[&[File]] = match language {
        Language::Rust => &[
            files!("host/json/" in "": "Cargo.toml", "src/lib.rs", "src/layout.rs", "src/plan.rs", "src/scan.rs"),
            files!("plugins/sdk/rust/" in "": "Cargo.toml"),
            files!("plugins/sdk/rust/src/" in "": "lib.rs", "data.rs", "headers.rs", "json.rs", "packed.rs", "record.rs", "sink.rs"),
        ],
        Language::Python => &[
            files!("plugins/sdk/python/" in "": "headrace_plugin.py", "headrace_sink.py", "adapter/bytes.wit"),
            files!("plugins/sdk/python/headrace/" in "": "__init__.py", "_headers.py", "_json.py", "_record.py", "py.typed"),
            files!("plugins/sdk/python/headrace/" in "": "_fields.py", "_host.py", "_imports.py", "_results.py", "sink.py"),
        ],
        Language::Js | Language::Ts => &[
            files!("plugins/sdk/js/" in "": "package.json", "bundle.config.js"),
            files!("plugins/sdk/js/" in "": "index.ts", "headers.ts", "host.ts", "json.ts", "packed.ts", "record.ts", "sink.ts"),
            files!("plugins/sdk/js/" in "": "batch.ts", "column.ts", "fields.ts", "object.ts", "raw.ts", "results.ts"),
        ],
        Language::Go => &[
            files!("plugins/sdk/go/" in "": "go.mod", "headrace.go", "headers.go", "packed.go", "record.go"),
            files!("plugins/sdk/go/" in "": "fields.go", "json_read.go", "json_scan.go", "json_write.go"),
            files!("plugins/sdk/go/" in "": "abi_wasm.go", "memory_wasm.go", "native.go", "sink.go", "sink_wasm.go"),
        ],
        Language::C => &[],
    };
    parts.concat()
}

/// Leaves a file alone that is already right, so that build tools see no change.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> anyhow::Result<()> {
    if std::fs::read(path).is_ok_and(|present| present == contents.as_ref()) {
        return Ok(());
    }
    let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    folder
        .and_then(|()| std::fs::write(path, contents))
        .with_context(|| format!("cannot write {}", path.display()))
}
