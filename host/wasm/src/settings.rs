//! A `wasm` entry under `transforms`.

use std::path::PathBuf;

use headrace_core::settings::{JsonText, Period, Size};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WasmSettings {
    pub path: PathBuf,
    pub config: Option<JsonText>,
    /// For one instance.
    #[serde(default = "default_memory")]
    pub memory: Size,
    /// For one record.
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    pub sha256: Option<String>,
}

fn default_memory() -> Size {
    Size(256 << 20)
}

fn default_timeout() -> Period {
    Period::seconds(5)
}
