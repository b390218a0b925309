//! Builds a plugin in Python, with componentize-py.

use std::path::Path;

use wit_component::{StringEncoding, embed_component_metadata};

use crate::Kind;
use crate::component::world;
use crate::files::{GENERATED, write};
use crate::tools::{cached, command, compile, require, run};

const VERSION: &str = "0.25.1";
const PIP_INSTALL: [&str; 5] = [
    "-m",
    "pip",
    "install",
    "--quiet",
    "--disable-pip-version-check",
];

/// Exports the contract's interface for a transform. Its source says why.
const ADAPTER: &[u8] = include_bytes!("../../../plugins/sdk/python/adapter/adapter.wasm");

/// componentize-py links in each file below its path that is named as a native extension is. It
/// fails if it finds this one twice, so the file is below only one entry, and only during a build.
const ADAPTER_NAME: &str = "adapter.cpython-314-wasm32-wasi.so";

fn write_adapter(path: &Path) -> anyhow::Result<()> {
    let (contract, world) = world(Kind::Transform.world())?;
    let mut library = ADAPTER.to_vec();
    embed_component_metadata(&mut library, &contract, world, StringEncoding::UTF8)?;
    write(path, library)
}

pub fn build(folder: &Path, kind: Kind, built: &Path) -> anyhow::Result<()> {
    let tool = cached(&format!("componentize-py-{VERSION}"), |home| {
        let probe = &mut command(home, "python3", &["-c", "import ensurepip, venv"]);
        require(
            "Python 3 with venv",
            probe,
            "sudo apt-get install python3 python3-venv",
        )?;
        run(
            &mut command(home, "python3", &["-m", "venv", "."]),
            "python3 -m venv failed",
        )?;
        let mut pip = command(home, home.join("bin/python"), &PIP_INSTALL);
        run(pip.arg(format!("componentize-py=={VERSION}")), "pip failed")
    })?;

    let packages = format!("{GENERATED}/packages");
    _ = std::fs::remove_dir_all(folder.join(&packages));
    std::fs::create_dir_all(folder.join(&packages))?;
    if folder.join("requirements.txt").exists() {
        let mut pip = command(folder, tool.join("bin/python"), &PIP_INSTALL);
        // Wheels for the interpreter that goes into the plugin, which loads no native code.
        pip.args([
            "--python-version",
            "3.14",
            "--platform",
            "any",
            "--only-binary",
            ":all:",
            "--no-compile",
        ]);
        pip.args(["--target", &packages, "--requirement", "requirements.txt"]);
        run(
            &mut pip,
            "cannot install requirements.txt; each package needs a wheel in pure Python",
        )?;
    }

    let (contract, sdk) = (
        format!("{GENERATED}/wit/v1"),
        format!("{GENERATED}/plugins/sdk/python"),
    );
    let mut componentize = command(
        folder,
        tool.join("bin/componentize-py"),
        &["--quiet", "-d", &contract],
    );
    let adapter = folder.join(GENERATED).join(ADAPTER_NAME);
    _ = std::fs::remove_file(&adapter);
    match kind {
        Kind::Transform => {
            write_adapter(&adapter)?;
            componentize.args(["-d", &format!("{sdk}/adapter/bytes.wit")]);
            componentize.args(["-w", "sdk:python/bytes-plugin"]);
            componentize.args(["componentize", "headrace_plugin"]);
        }
        Kind::Sink => {
            componentize.args(["-w", kind.world(), "componentize", "headrace_sink"]);
        }
    }
    componentize.args(["-p", &sdk, "-p", ".", "-p", &packages]);
    let compiled = compile(componentize.arg("-o").arg(built).env("RUST_BACKTRACE", "0"));
    _ = std::fs::remove_file(&adapter);
    compiled?;
    // The SDK writes these while the plugin is imported, since what it prints then is not shown.
    let warnings = std::fs::read_to_string(folder.join(GENERATED).join("warnings.txt"))?;
    for warning in warnings.lines() {
        eprintln!("warning: {warning}");
    }
    Ok(())
}
