//! Transforms as sandboxed WebAssembly components.
//!
//! Internal to Headrace: this crate has no stable API. The contract with plugins is in `wit/`.

mod abi;
mod engine;
mod file;
mod instance;
mod plugin;
mod printed;
mod sandbox;
mod settings;
mod voice;

pub use file::{Compiled, PluginFile, Stamp};
pub use plugin::Plugin;
pub use settings::WasmSettings;
pub use voice::Voice;
