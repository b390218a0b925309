//! The contract of a transform, and how its output replaces a batch's records.

use std::collections::HashMap;
use std::iter::Peekable;
use std::sync::Arc;
use std::vec::IntoIter;

use crate::batch::{Buffer, Entry, Rejection};
use crate::{Batch, Cause, Datum, Fault, Headers, Record, Stage, Step};

/// How much one transform may add to one source record, over all that it makes of it.
pub const MAX_GROWTH: usize = 64 << 20;
/// Once a transform has added this much to a batch, the rest of the batch waits until that is
/// written.
pub(crate) const BATCH_GROWTH: usize = 16 << 20;
const MAX_TOPIC_BYTES: usize = 249;

/// Runs on a thread that may block, and on several batches at once.
pub trait Transform: Send + Sync {
    /// Reports to `output` what becomes of each record, in their order. One that is not mentioned
    /// is dropped. A fault is never the record's doing: the batch is read again later.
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
    batch: &'a Batch,
    /// For each input, its place among the batch's results.
    chosen: Vec<usize>,
    /// The places of the results that the transform is not given. One with a cause is rejected, and
    /// the others pass.
    bypassing: Peekable<IntoIter<(usize, Option<Cause>)>>,
    buffer: Buffer,
    topics: Vec<Arc<str>>,
    new_topics: HashMap<Arc<str>, u32>,
    results: Vec<Entry>,
    rejections: Vec<Rejection>,
    /// The size of all that was emitted. Parts that results share count each time, as they do for
    /// the sink.
    made: usize,
    current: Option<OutputMark>,
    /// The first source record that is left for later.
    cut: Option<u32>,
}

/// A source record, and how far the output had come before it.
#[derive(Clone, Copy)]
struct OutputMark {
    origin: u32,
    made: usize,
    buffered: usize,
}

impl Output<'_> {
    /// Nothing further is taken, so the transform may as well return. It will see the remaining
    /// records again.
    pub fn is_full(&self) -> bool {
        self.cut.is_some()
    }

    /// The topic that this input was read from, whatever earlier transforms have made of it.
    pub fn source_topic(&self, input: usize) -> &str {
        let origin = self.batch.results[self.chosen[input]].origin;
        &self.batch.topics[self.batch.sources[origin as usize].topic as usize]
    }

    pub fn emit(&mut self, input: usize, change: Change) {
        let at = self.catch_up(input);
        self.keep(at, change);
    }

    /// Rejects the source record behind this input, and with it all else that it became.
    pub fn reject(&mut self, input: usize, cause: Cause) {
        let at = self.catch_up(input);
        self.refuse(at, cause);
    }

    /// Deals with the bypassing records that precede this input, and returns its place.
    fn catch_up(&mut self, input: usize) -> usize {
        let at = self.chosen.get(input).copied().unwrap_or(usize::MAX);
        while let Some((earlier, cause)) = self.bypassing.next_if(|&(earlier, _)| earlier < at) {
            match cause {
                Some(cause) => self.refuse(earlier, cause),
                None => self.keep(earlier, Change::default()),
            }
        }
        at
    }

    fn keep(&mut self, at: usize, change: Change) {
        let entry = self.batch.results[at];
        let Some(mark) = self.begin(entry.origin) else {
            return;
        };
        if let Some(why) = change.problem() {
            return self.refuse(at, Cause::new(format!("a transform made {why}")));
        }
        let result = Entry {
            topic: change
                .topic
                .map_or(entry.topic, |topic| self.number_of(topic, entry.topic)),
            timestamp: change.timestamp.unwrap_or(entry.timestamp),
            key: change.key.map_or(entry.key, |key| self.buffer.part(key)),
            value: change
                .value
                .map_or(entry.value, |value| self.buffer.part(value)),
            headers: change
                .headers
                .map_or(entry.headers, |headers| self.buffer.span(headers.packed())),
            ..entry
        };
        self.results.push(result);
        self.made += result.size();
        if self.made - mark.made > MAX_GROWTH + self.batch.sources[entry.origin as usize].size() {
            self.refuse(
                at,
                Cause::new(format!(
                    "a transform added more than {} MiB to it",
                    MAX_GROWTH >> 20
                )),
            );
        }
    }

    fn refuse(&mut self, at: usize, cause: Cause) {
        let Some(OutputMark {
            origin, buffered, ..
        }) = self.begin(self.batch.results[at].origin)
        else {
            return;
        };
        while self
            .results
            .pop_if(|result| result.origin == origin)
            .is_some()
        {}
        self.buffer.bytes.truncate(buffered);
        self.rejections.push(Rejection {
            origin: origin as usize,
            stage: Stage::Transform,
            cause,
        });
    }

    /// `None` if nothing more is wanted of this source record.
    fn begin(&mut self, origin: u32) -> Option<OutputMark> {
        if self.current.is_none_or(|current| current.origin != origin) {
            if self.made > self.batch.bytes() + BATCH_GROWTH {
                self.cut.get_or_insert(origin);
            }
            self.current = Some(OutputMark {
                origin,
                made: self.made,
                buffered: self.buffer.bytes.len(),
            });
        }
        let is_rejected = self
            .rejections
            .last()
            .is_some_and(|last| last.origin == origin as usize);
        self.current.filter(|_| !is_rejected && !self.is_full())
    }

    fn number_of(&mut self, topic: &str, before: u32) -> u32 {
        if *self.topics[before as usize] == *topic {
            return before;
        }
        self.new_topics.get(topic).copied().unwrap_or_else(|| {
            let (topic, number) = (Arc::<str>::from(topic), self.topics.len() as u32);
            self.made += topic.len();
            self.topics.push(topic.clone());
            self.new_topics.insert(topic, number);
            number
        })
    }
}

impl Change<'_> {
    fn problem(&self) -> Option<String> {
        if self
            .topic
            .is_some_and(|topic| !(1..=MAX_TOPIC_BYTES).contains(&topic.len()))
        {
            return Some(format!(
                "a topic that is empty or longer than {MAX_TOPIC_BYTES} bytes"
            ));
        }
        Some(format!("a key that {}", self.key??.validate().err()?))
    }
}

impl Batch {
    /// Returns the first source record that the transform had no room for. Nothing is made of those
    /// from there on. Values are left for [`Self::check_values`].
    pub(crate) fn transform(
        &mut self,
        Step {
            transform,
            when,
            watches,
        }: &Step,
    ) -> Result<Option<usize>, Fault> {
        self.separate_results();
        let mut records: Vec<_> = self.results().collect();
        let mut chosen = Vec::with_capacity(records.len());
        let mut bypassing = Vec::new();
        if let Some(when) = when {
            for (at, verdict) in when.test(&records)?.into_iter().enumerate() {
                match verdict {
                    Ok(true) => chosen.push(at),
                    Ok(false) => bypassing.push((at, None)),
                    Err(cause) => bypassing.push((at, Some(cause))),
                }
            }
            records = chosen.iter().map(|&at| records[at]).collect();
        } else {
            chosen.extend(0..records.len());
        }
        watches
            .iter()
            .for_each(|watch| watch.observe(records.iter().copied()));
        let mut output = Output {
            batch: self,
            chosen,
            bypassing: bypassing.into_iter().peekable(),
            buffer: Buffer::new(self.buffers.len(), self.buffers[0].bytes.len()),
            topics: self.topics.clone(),
            new_topics: HashMap::new(),
            results: Vec::with_capacity(records.len()),
            rejections: Vec::new(),
            made: 0,
            current: None,
            cut: None,
        };
        transform.apply(&records, &mut output)?;
        output.catch_up(records.len());
        let Output {
            buffer,
            topics,
            results,
            rejections,
            made,
            cut,
            ..
        } = output;
        self.buffers.push(buffer);
        self.rejections.extend(rejections);
        (self.topics, self.results, self.made) = (topics, results, made.max(self.made));
        Ok(cut.map(|origin| origin as usize))
    }
}
