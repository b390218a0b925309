//! Transforms as sandboxed WebAssembly components.
//!
//! Internal to Headrace: this crate has no stable API. The contract with plugins is in `wit/`.

mod abi;
mod engine;
mod instance;
mod plugin;
mod sandbox;
mod settings;

pub use plugin::Plugin;
pub use settings::WasmSettings;
