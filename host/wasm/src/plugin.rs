//! A loaded plugin as a transform. When a call fails it finds the guilty record, and spares the others.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use headrace_core::{Cause, Fault, Output, Record, Throttle, Transform};
use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::WasmSettings;
use crate::abi::v1::{Template, Verdict};
use crate::engine::ENGINE;
use crate::instance::{Crash, Instance};
use crate::sandbox::PluginLog;

const MAX_CALL_RECORDS: usize = 1024;
/// Keeps a guest's memory small, whatever the size of the batch.
const MAX_CALL_BYTES: usize = 256 << 10;
const CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";

pub struct Plugin {
    settings: WasmSettings,
    engine: &'static Engine,
    template: Template,
    log: Arc<PluginLog>,
    idle: Mutex<Vec<Instance>>,
    /// How many records a call takes. A whole call has one record's time limit, so a slow plugin gets few.
    stride: AtomicUsize,
}

impl Plugin {
    /// Compiles the plugin and tries its config. It blocks, and must be called within a Tokio runtime.
    pub fn load(connector: &str, settings: WasmSettings) -> Result<Self, Fault> {
        let path = settings.path.display();
        let bytes = std::fs::read(&settings.path)
            .map_err(|error| Fault::setting("path", format!("cannot read {path}: {error}")))?;
        let digest = hex::encode(Sha256::digest(&bytes));
        if settings.sha256.as_ref().is_some_and(|pin| !pin.trim().eq_ignore_ascii_case(&digest)) {
            return Err(Fault::setting("sha256", format!("{path} is another file: its SHA-256 is {digest}")));
        }
        let unfit = |why: &str| Fault::setting("path", format!("{path} is not a Headrace plugin: {why}"));
        if bytes.starts_with(CORE_MODULE) {
            return Err(unfit("it is a core module, and not a component; `headrace plugin build` makes one"));
        }
        if !bytes.starts_with(&CORE_MODULE[..4]) {
            return Err(unfit("it is not WebAssembly"));
        }
        let engine = ENGINE.as_ref().map_err(Fault::operator)?;
        let template = Component::from_binary(engine, &bytes).and_then(|component| Template::link(&component));
        let template = template.map_err(|error| unfit(&format!("{error:#}")))?;

        let plugin = settings.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let log = Arc::new(PluginLog { connector: connector.into(), plugin, throttle: Throttle::default() });
        let idle = Mutex::new(vec![Instance::start(engine, &template, &settings, &log)?]);
        Ok(Self { settings, engine, template, log, idle, stride: AtomicUsize::new(1) })
    }

    fn start(&self) -> Result<Instance, Fault> {
        Instance::start(self.engine, &self.template, &self.settings, &self.log)
    }

    /// The first of `records` that the next call should take.
    fn next_call<'a>(&self, records: &'a [Record<'a>]) -> &'a [Record<'a>] {
        let mut bytes = 0;
        let fitting = records.iter().take(self.stride.load(Ordering::Relaxed)).take_while(|record| {
            bytes += record.size();
            bytes <= MAX_CALL_BYTES
        });
        &records[..fitting.count().max(1)]
    }
}

impl Transform for Plugin {
    fn apply(&self, records: &[Record], output: &mut Output) -> Result<(), Fault> {
        let (plugin, limit) = (&self.log.plugin, self.settings.timeout.0);
        let idle = self.idle.lock().unwrap().pop();
        let mut instance = idle.map_or_else(|| self.start(), Ok)?;
        // The records below `singly_until` were in a call that failed.
        let (mut next, mut singly_until) = (0, 0);
        while next < records.len() {
            let singly = next < singly_until || !instance.takes_batches();
            let call = if singly { &records[next..=next] } else { self.next_call(&records[next..]) };
            let (started, was_fresh) = (Instant::now(), instance.is_fresh);
            let outcome = instance.apply(call, limit, &mut |index, verdict| match verdict {
                Verdict::Emit(change) => output.emit(next + index, change),
                Verdict::Reject(reason) => {
                    output.reject(next + index, Cause::new(format!("{plugin} rejected it")).quoting(reason))
                }
            });
            match outcome {
                Ok(()) => {
                    let fit = limit.div_duration_f64(started.elapsed()) / 10.0 * call.len() as f64;
                    let most = MAX_CALL_RECORDS.min(4 * self.stride.load(Ordering::Relaxed));
                    self.stride.store((fit as usize).clamp(1, most), Ordering::Relaxed);
                    next += call.len();
                }
                Err(crash) => {
                    instance = self.start()?;
                    if matches!(crash, Crash::OutOfTime) {
                        self.stride.store(1, Ordering::Relaxed);
                    }
                    // A record is guilty only if it brings down a fresh instance alone.
                    if call.len() == 1 && was_fresh {
                        output.reject(next, crash.cause(plugin, &self.settings));
                        next += 1;
                    } else {
                        singly_until = singly_until.max(next + call.len());
                    }
                }
            }
        }
        self.idle.lock().unwrap().push(instance);
        Ok(())
    }
}
