//! The contract of a transform, and how its output replaces a batch's records.

use std::sync::Arc;

use crate::batch::{Buffer, Entry, Rejection, intern};
use crate::{Batch, Cause, Datum, Fault, Headers, Record, Stage};

/// Runs on a thread that may block, and on several batches at once.
pub trait Transform: Send + Sync {
    /// Reports to `output` what becomes of each record, in their order. One that is not mentioned is dropped.
    /// A fault is never the record's doing: the batch is read again later.
    fn apply(&self, records: &[Record], output: &mut Output) -> Result<(), Fault>;
}

/// How a result differs from the record that it came from. `None` leaves a part alone, at no cost.
#[derive(Clone, Copy, Default)]
pub struct Change<'a> {
    pub topic: Option<&'a str>,
    pub timestamp: Option<Option<i64>>,
    pub key: Option<Option<Datum<'a>>>,
    pub value: Option<Option<Datum<'a>>>,
    pub headers: Option<Headers<'a>>,
}

pub struct Output<'a> {
    inputs: &'a [Entry],
    buffer: Buffer,
    topics: Vec<Arc<str>>,
    results: Vec<Entry>,
    rejections: Vec<Rejection>,
}

impl Output<'_> {
    /// The most that one transform may make of one batch.
    pub const MAX_BYTES: usize = 256 << 20;

    pub fn emit(&mut self, input: usize, change: Change) {
        let entry = self.inputs[input];
        if self.is_rejected(entry.origin) {
            return;
        }
        if self.buffer.bytes.len() + self.results.len() * size_of::<Entry>() > Self::MAX_BYTES {
            let cause = format!("the transform made more than {} MiB of one batch", Self::MAX_BYTES >> 20);
            return self.reject(input, Cause::new(cause));
        }
        for (name, datum) in [("key", change.key), ("value", change.value)] {
            if let Some(Err(why)) = datum.flatten().map(Datum::validate) {
                return self.reject(input, Cause::new(format!("a transform made a {name} that {why}")));
            }
        }
        self.results.push(Entry {
            topic: change.topic.map_or(entry.topic, |topic| intern(&mut self.topics, topic)),
            timestamp: change.timestamp.unwrap_or(entry.timestamp),
            key: change.key.map_or(entry.key, |key| self.buffer.part(key)),
            value: change.value.map_or(entry.value, |value| self.buffer.part(value)),
            headers: change.headers.map_or(entry.headers, |headers| self.buffer.span(headers.packed())),
            ..entry
        });
    }

    /// Rejects the source record behind this input, and with it all else that it became.
    pub fn reject(&mut self, input: usize, cause: Cause) {
        let origin = self.inputs[input].origin;
        if !self.is_rejected(origin) {
            while self.results.pop_if(|result| result.origin == origin).is_some() {}
            self.rejections.push(Rejection { origin: origin as usize, stage: Stage::Transform, cause });
        }
    }

    fn is_rejected(&self, origin: u32) -> bool {
        self.rejections.last().is_some_and(|last| last.origin == origin as usize)
    }
}

impl Batch {
    pub(crate) fn transform(&mut self, transform: &dyn Transform) -> Result<(), Fault> {
        let records: Vec<_> = self.results.iter().map(|entry| self.view(entry)).collect();
        let mut output = Output {
            inputs: &self.results,
            buffer: Buffer {
                number: self.buffers.len() as u16,
                bytes: Vec::with_capacity(self.buffers[0].bytes.len()),
            },
            topics: self.topics.clone(),
            results: Vec::with_capacity(records.len()),
            rejections: Vec::new(),
        };
        transform.apply(&records, &mut output)?;
        let Output { buffer, topics, results, rejections, .. } = output;
        self.buffers.push(buffer);
        self.rejections.extend(rejections);
        (self.topics, self.results) = (topics, results);
        Ok(())
    }
}
