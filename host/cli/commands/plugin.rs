//! `headrace plugin build`: compiles a Rust transform and wraps it as a component.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde::Deserialize;

use crate::Exit;

const TARGET: &str = "wasm32-unknown-unknown";

/// One line of Cargo's report.
#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    filenames: Vec<PathBuf>,
}

pub fn build(folder: &Path) -> anyhow::Result<Exit> {
    ensure!(folder.join("Cargo.toml").is_file(), "{} has no Cargo.toml", folder.display());
    let rustc =
        Command::new("rustc").args(["--print", "target-libdir", "--target", TARGET]).current_dir(folder).output();
    let library = String::from_utf8(rustc.context("cannot run rustc; install Rust, with rustup")?.stdout)?;
    ensure!(Path::new(library.trim()).is_dir(), "Rust lacks its WebAssembly target; run: rustup target add {TARGET}");

    let arguments = ["build", "--release", "--target", TARGET, "--message-format=json-render-diagnostics"];
    let built = Command::new("cargo")
        .args(arguments)
        .current_dir(folder)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(built.status.success(), "the plugin does not compile");
    let messages =
        serde_json::Deserializer::from_slice(&built.stdout).into_iter().collect::<Result<Vec<Message>, _>>()?;
    let module = messages
        .into_iter()
        .flat_map(|message| message.filenames)
        .rfind(|file| file.extension().is_some_and(|end| end == "wasm"));
    let module =
        module.context("the build made no .wasm file; set crate-type = [\"cdylib\"] under [lib] in Cargo.toml")?;
    let component =
        wit_component::ComponentEncoder::default().validate(true).module(&std::fs::read(module)?)?.encode()?;

    let plugin = folder.join("plugin.wasm");
    std::fs::write(&plugin, &component).with_context(|| format!("cannot write {}", plugin.display()))?;
    println!("built {} ({} KiB)", plugin.display(), component.len() >> 10);
    Ok(Exit::Done)
}
