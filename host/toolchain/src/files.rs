//! The templates and SDKs, which are part of the binary so that a plugin needs nothing of ours from a registry.

use std::path::Path;

use anyhow::Context;

use crate::Language;

/// The folder within a plugin's that belongs to Headrace. It has the repository's layout, for the SDKs' relative paths.
pub const GENERATED: &str = ".headrace";
/// Stands for the plugin's name in a template.
pub const PLACEHOLDER: &str = "my-transform";

/// A path and the text there.
pub type File = (&'static str, &'static str);

/// These files of a folder in the repository, each with `$prefix` before its name.
macro_rules! files {
    ($prefix:literal in $folder:literal: $($name:literal),+) => {
        &[$((concat!($prefix, $name), include_str!(concat!("../../../", $folder, $prefix, $name)))),+]
    };
}

pub const CONTRACT: File = files!("wit/v1/" in "": "plugin.wit")[0];
const PACKAGE: &[File] = files!("" in "plugins/templates/js/": "package.json");
const COMMON: &[File] = files!("" in "plugins/templates/": "my-transform.yaml", "gitignore");

/// The first file holds the transform.
pub fn template(language: Language) -> Vec<File> {
    let parts: &[&[File]] = match language {
        Language::Rust => &[files!("" in "plugins/templates/rust/": "src/lib.rs", "Cargo.toml")],
        Language::Python => &[files!("" in "plugins/templates/python/": "transform.py", "pyproject.toml")],
        Language::Js => &[files!("" in "plugins/templates/js/": "transform.js"), PACKAGE],
        Language::Ts => &[files!("" in "plugins/templates/ts/": "transform.ts", "tsconfig.json"), PACKAGE],
        Language::Go => &[files!("" in "plugins/templates/go/": "transform.go", "go.mod")],
        Language::C => &[files!("" in "plugins/templates/c/": "transform.c", "compile_flags.txt")],
    };
    [&parts.concat(), COMMON].concat()
}

pub fn sdk(language: Language) -> Vec<File> {
    let parts: &[&[File]] = match language {
        Language::Rust => &[
            files!("host/json/" in "": "Cargo.toml", "src/lib.rs", "src/scan.rs"),
            files!("plugins/sdk/rust/" in "": "Cargo.toml"),
            files!("plugins/sdk/rust/src/" in "": "lib.rs", "data.rs", "headers.rs", "json.rs", "packed.rs", "record.rs"),
        ],
        Language::Python => &[
            files!("plugins/sdk/python/" in "": "headrace_plugin.py"),
            files!("plugins/sdk/python/headrace/" in "": "__init__.py", "_headers.py", "_json.py", "_record.py", "py.typed"),
        ],
        Language::Js | Language::Ts => &[
            files!("plugins/sdk/js/" in "": "package.json", "bundle.config.js"),
            files!("plugins/sdk/js/" in "": "index.ts", "headers.ts", "host.ts", "json.ts", "packed.ts", "record.ts"),
        ],
        Language::Go => &[
            files!("plugins/sdk/go/" in "": "go.mod", "headrace.go", "headers.go", "packed.go", "record.go"),
            files!("plugins/sdk/go/" in "": "abi_wasm.go", "memory_wasm.go", "native.go"),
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
    folder.and_then(|()| std::fs::write(path, contents)).with_context(|| format!("cannot write {}", path.display()))
}
