//! All that a guest can reach: bounded memory, clocks, random numbers and the log.

use std::sync::Arc;

use headrace_core::Throttle;
use wasmtime::component::ResourceTable;
use wasmtime::{ResourceLimiter, bail};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

const MAX_LINE_BYTES: usize = 1000;
/// Enough for an interpreter made of many core modules.
const MAX_INSTANCES: usize = 256;
const MAX_MEMORIES: usize = 4;
/// Handles on WASI resources live in the host's memory.
const MAX_HANDLES: usize = 10_000;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// The log that all instances of a plugin share.
pub(crate) struct PluginLog {
    pub connector: String,
    pub plugin: String,
    pub throttle: Throttle,
}

pub(crate) struct Sandbox {
    wasi: WasiCtx,
    handles: ResourceTable,
    log: Arc<PluginLog>,
    /// The bytes by which memories and tables, taken together, may still grow.
    allowance: usize,
    pub out_of_memory: bool,
    pub last_words: Option<String>,
}

impl Sandbox {
    pub fn new(memory: usize, log: Arc<PluginLog>) -> Self {
        let mut wasi = WasiCtx::builder();
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).max_random_size(MAX_RANDOM_BYTES);
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(MAX_HANDLES);
        Self { wasi: wasi.build(), handles, log, allowance: memory, out_of_memory: false, last_words: None }
    }

    pub fn log(&self, level: tracing::Level, message: &str) {
        let PluginLog { connector, plugin, throttle } = &*self.log;
        let wanted = level <= tracing::level_filters::LevelFilter::current();
        let Some(unlogged) = wanted.then(|| throttle.admit()).flatten() else { return };
        let unlogged = Some(unlogged).filter(|&count| count > 0);
        // Without line breaks, so that a plugin cannot forge a line of the host's.
        let message = message[..message.floor_char_boundary(MAX_LINE_BYTES)].replace(char::is_control, " ");
        match level {
            tracing::Level::ERROR => tracing::error!(%connector, %plugin, unlogged, "{message}"),
            tracing::Level::WARN => tracing::warn!(%connector, %plugin, unlogged, "{message}"),
            tracing::Level::INFO => tracing::info!(%connector, %plugin, unlogged, "{message}"),
            _ => tracing::debug!(%connector, %plugin, unlogged, "{message}"),
        }
    }

    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        let Some(left) = self.allowance.checked_sub(bytes) else {
            self.out_of_memory = true;
            bail!("out of memory");
        };
        self.allowance = left;
        Ok(true)
    }
}

impl WasiView for Sandbox {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.handles }
    }
}

impl ResourceLimiter for Sandbox {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired - current)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow((desired - current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        MAX_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_INSTANCES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}
