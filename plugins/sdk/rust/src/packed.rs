//! Runs a per-record function behind the interface `batch-transform`. Only the macros use this
//! module.

use std::cell::OnceCell;
use std::rc::Rc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use self::bindings::exports::headrace::plugin::batch_transform::{Batch, Results};
use crate::data::Bytes;
use crate::{Data, Format, Headers, Outcome, Record, Result};

pub mod bindings {
    wit_bindgen::generate!({ path: "../../../wit/v1", world: "batch-plugin", pub_export_macro: true });
}

const NO_TIMESTAMP: i64 = i64::MIN;
const UNCHANGED: i32 = -1;
const FORMATS: [Option<Format>; 4] = [
    None,
    Some(Format::Bytes),
    Some(Format::Text),
    Some(Format::Json),
];
const EMIT: i32 = 0;
const DROP: i32 = 1;
const REJECT: i32 = 2;

#[derive(Deserialize)]
#[serde(from = "Box<RawValue>")]
pub struct NoConfig;

impl From<Box<RawValue>> for NoConfig {
    fn from(config: Box<RawValue>) -> Self {
        if config.get() != "{}" {
            crate::log(
                crate::Level::Warn,
                "its config is not used; `transform!(f, Config)` would read it",
            );
        }
        Self
    }
}

pub fn configure<C: DeserializeOwned>(slot: &OnceCell<C>, json: &str) -> Result<(), String> {
    std::panic::set_hook(Box::new(|panic| {
        bindings::headrace::plugin::host::panicking(&panic.to_string())
    }));
    // A position in this JSON would mean nothing to the author of a YAML file.
    let config = serde_json::from_str(json).map_err(|error| {
        error
            .to_string()
            .trim_end_matches(&format!(
                " at line {} column {}",
                error.line(),
                error.column()
            ))
            .to_owned()
    })?;
    slot.set(config).map_err(|_| "configured twice".into())
}

pub(crate) fn records(batch: Batch) -> impl Iterator<Item = Record> {
    let topics: Vec<Rc<str>> = batch.topics.into_iter().map(Rc::from).collect();
    let (data, mut end) = (Rc::new(batch.data), 0);
    let mut take = move |length: i32| {
        end += length as usize;
        Bytes::InBatch(data.clone(), end - length as usize..end)
    };
    (0..batch.offsets.len()).map(move |index| {
        let [
            topic,
            partition,
            key_format,
            key,
            value_format,
            value,
            headers,
        ] = batch.shapes.as_chunks().0[index];
        Record {
            topic: topics[topic as usize].clone(),
            partition,
            offset: batch.offsets[index],
            timestamp: Some(batch.timestamps[index]).filter(|&time| time != NO_TIMESTAMP),
            key: Data {
                format: FORMATS[key_format as usize],
                bytes: take(key),
            },
            value: Data {
                format: FORMATS[value_format as usize],
                bytes: take(value),
            },
            headers: Headers(take(headers)),
        }
    })
}

pub fn apply<C, O: Outcome>(
    config: &OnceCell<C>,
    batch: Batch,
    function: impl Fn(Record, &C) -> Result<O>,
) -> Results {
    let config = config.get().expect("the host configures a plugin first");
    let count = batch.offsets.len();
    let mut results = Results {
        shapes: Vec::with_capacity(8 * count),
        timestamps: Vec::with_capacity(count),
        data: Vec::with_capacity(batch.data.len()),
    };
    // The iterator keeps the batch and its topics alive, so no other bytes can take their places.
    for (index, record) in records(batch).enumerate() {
        let before = results.timestamps.len();
        let input = Places::of(&record);
        match function(record, config) {
            Ok(outcome) => outcome
                .into_records()
                .for_each(|record| results.emit(index, &input, &record)),
            Err(error) => results.emit_nothing(index, REJECT, &error.to_string()),
        }
        if results.timestamps.len() == before {
            results.emit_nothing(index, DROP, "");
        }
    }
    results
}

/// Where the parts of a record lie. What a function leaves alone still lies there, so no bytes are
/// compared.
struct Places {
    topic: *const [u8],
    key: (Option<Format>, *const [u8]),
    value: (Option<Format>, *const [u8]),
    headers: *const [u8],
}

impl Places {
    #[inline]
    fn of(record: &Record) -> Self {
        Self {
            topic: record.topic.as_bytes(),
            key: (record.key.format, &*record.key.bytes),
            value: (record.value.format, &*record.value.bytes),
            headers: &*record.headers.0,
        }
    }
}

impl Results {
    #[inline]
    fn emit(&mut self, index: usize, input: &Places, record: &Record) {
        let topic = self.append_changed(input.topic, record.topic.as_bytes());
        let [key_format, key] = self.append_datum(input.key, &record.key);
        let [value_format, value] = self.append_datum(input.value, &record.value);
        let headers = self.append_changed(input.headers, &record.headers.0);
        self.shapes.extend([
            index as i32,
            EMIT,
            topic,
            key_format,
            key,
            value_format,
            value,
            headers,
        ]);
        self.timestamps
            .push(record.timestamp.unwrap_or(NO_TIMESTAMP));
    }

    fn emit_nothing(&mut self, index: usize, action: i32, reason: &str) {
        let reason = self.append(reason.as_bytes());
        self.shapes.extend([
            index as i32,
            action,
            reason,
            UNCHANGED,
            0,
            UNCHANGED,
            0,
            UNCHANGED,
        ]);
        self.timestamps.push(NO_TIMESTAMP);
    }

    fn append(&mut self, bytes: &[u8]) -> i32 {
        self.data.extend_from_slice(bytes);
        bytes.len() as i32
    }

    #[inline]
    fn append_changed(&mut self, before: *const [u8], after: &[u8]) -> i32 {
        if std::ptr::eq(before, after) {
            UNCHANGED
        } else {
            self.append(after)
        }
    }

    #[inline]
    fn append_datum(&mut self, before: (Option<Format>, *const [u8]), after: &Data) -> [i32; 2] {
        if before.0 == after.format && std::ptr::eq(before.1, &*after.bytes) {
            return [UNCHANGED, 0];
        }
        [
            after.format.map_or(0, |format| format as i32),
            self.append(&after.bytes),
        ]
    }
}
