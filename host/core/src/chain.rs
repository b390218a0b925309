//! All that happens to a batch before it is written: decoding, each transform, and the sink's
//! encoder.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::settings::Formats;
use crate::{Batch, Cause, Datum, Decoders, Fault, PathWatch, Record, Sink, Stage, Transform};

#[derive(Clone)]
pub struct Chain {
    pub formats: Formats,
    pub decoders: Decoders,
    pub steps: Vec<Step>,
    /// The paths that the sink reads.
    pub sink_watches: Vec<Arc<PathWatch>>,
}

#[derive(Clone)]
pub struct Step {
    pub transform: Arc<dyn Transform>,
    /// Records that fail it go past the transform unchanged.
    pub when: Option<Arc<dyn Condition>>,
    /// The paths that the transform reads.
    pub watches: Vec<Arc<PathWatch>>,
}

/// Runs on a thread that may block, and on several batches at once.
pub trait Condition: Send + Sync {
    /// For each record, whether it holds. A record for which that cannot be decided is bad.
    fn test(&self, records: &[Record]) -> Result<Vec<Result<bool, Cause>>, Fault>;
}

impl<Holds: Fn(&Record) -> bool + Send + Sync> Condition for Holds {
    fn test(&self, records: &[Record]) -> Result<Vec<Result<bool, Cause>>, Fault> {
        Ok(records.iter().map(|record| Ok(self(record))).collect())
    }
}

impl Chain {
    /// Whether [`Self::apply`] waits for nothing, and takes a time in proportion to the bytes.
    pub fn only_encodes(&self) -> bool {
        self.steps.is_empty() && self.decoders.is_empty()
    }

    /// Makes the results of a batch, and has `sink` encode them. It blocks, and tells `timed` how
    /// long each transform took.
    ///
    /// A batch that grows too much keeps only its first source records. The rest is returned
    /// untouched.
    pub fn apply(
        &self,
        batch: &mut Batch,
        sink: Option<&dyn Sink>,
        mut timed: impl FnMut(Duration),
    ) -> Result<Option<Batch>, Fault> {
        let mut rest_from = batch.decode(self.formats, &self.decoders)?;
        // The stage that made the values which are still to be checked.
        let mut unchecked = Stage::Value;
        for step in &self.steps {
            batch.check_values(unchecked);
            let started = Instant::now();
            if let Some(origin) = batch.transform(step)? {
                rest_from = Some(origin);
            }
            timed(started.elapsed());
            unchecked = Stage::Transform;
        }
        for watch in &self.sink_watches {
            watch.observe(batch.results());
        }
        match sink {
            Some(sink) => encode_and_check(batch, sink, unchecked),
            None => batch.check_values(unchecked),
        }
        let rest = rest_from.map(|origin| batch.split_off(origin));
        batch.is_one_to_one =
            batch.passthrough_formats.is_some() || batch.origins().eq(0..batch.records());
        Ok(rest)
    }

    /// Calls `show`, in order, for each record that the sink would get, and for each bad source
    /// record with its cause. Returns the time that the transforms took.
    pub fn dry_run(
        &self,
        batch: Batch,
        mut show: impl FnMut(Record, Option<&Cause>),
    ) -> Result<Duration, Fault> {
        let mut total = Duration::ZERO;
        let mut next = Some(batch);
        while let Some(mut batch) = next {
            next = self.apply(&mut batch, None, |took| total += took)?;
            let mut outcomes = Vec::new();
            for (origin, result) in batch.origins().zip(batch.results()) {
                outcomes.push((origin, result, None));
            }
            for rejection in &batch.rejections {
                let source = batch.view(&batch.sources[rejection.origin]);
                outcomes.push((
                    rejection.origin,
                    self.with_formats(source),
                    Some(&rejection.cause),
                ));
            }
            outcomes.sort_by_key(|&(origin, ..)| origin);
            for (_, record, cause) in outcomes {
                show(record, cause);
            }
        }
        Ok(total)
    }

    /// A source record has only bytes. This marks them with the formats that they should have had.
    fn with_formats<'a>(&self, source: Record<'a>) -> Record<'a> {
        let key = source.key.map(|key| Datum {
            format: self.formats.key,
            ..key
        });
        let value = source.value.map(|value| Datum {
            format: self.formats.value,
            ..value
        });
        Record {
            key,
            value,
            ..source
        }
    }
}

/// A sink that encodes a batch has read every value, so they are checked only if it could not.
fn encode_and_check(batch: &mut Batch, sink: &dyn Sink, unchecked: Stage) {
    batch.encoded = sink.encode(batch);
    if batch.encoded.is_none() {
        let results_before = batch.results().len();
        batch.check_values(unchecked);
        if batch.results().len() < results_before {
            batch.encoded = sink.encode(batch);
        }
    }
    let encoded_bytes = batch.encoded.as_ref().map_or(0, |encoded| encoded.bytes);
    let append_bytes = batch.sum_by_topic(|topic| sink.bytes_per_record(topic));
    batch.made = batch.made.max(encoded_bytes).max(append_bytes);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Change, Format, Headers, Offset, Output};

    /// Makes as many results of a record as its partition says.
    struct Repeat;

    impl Transform for Repeat {
        fn apply(&self, records: &[Record], output: &mut Output) -> Result<(), Fault> {
            for (index, record) in records.iter().enumerate() {
                (0..record.partition).for_each(|_| output.emit(index, Change::default()));
            }
            Ok(())
        }
    }

    fn repeating(conditions: [Option<Arc<dyn Condition>>; 2]) -> Chain {
        Chain {
            formats: Formats {
                key: Format::Bytes,
                value: Format::String,
            },
            decoders: Decoders::default(),
            steps: conditions
                .map(|when| Step {
                    transform: Arc::new(Repeat),
                    when,
                    watches: Vec::new(),
                })
                .into(),
            sink_watches: Vec::new(),
        }
    }

    #[test]
    fn records_that_fail_a_condition_keep_their_place() {
        let chain = repeating([
            Some(Arc::new(|record: &Record| record.offset.0 % 2 == 1)),
            Some(Arc::new(|_: &Record| false)),
        ]);
        let mut batch = Batch::with_capacity(0, 0);
        for (offset, partition) in (0..).zip([2, 2, 0, 0, 3, 1, 0]) {
            let (offset, headers) = (Offset(offset), Headers::default());
            batch.push(Record {
                topic: "t",
                partition,
                offset,
                timestamp: None,
                key: None,
                value: None,
                headers,
            });
        }
        let mut seen = Vec::new();
        chain
            .dry_run(batch, |record, _| seen.push(record.offset.0))
            .unwrap();
        assert_eq!(seen, [0, 1, 1, 2, 4, 5, 6]);
    }

    #[test]
    fn a_batch_that_swells_is_done_in_parts_and_only_a_record_that_swells_alone_is_bad() {
        let chain = repeating([None, None]);
        let (text, mut batch) = (vec![b'x'; 1 << 20], Batch::with_capacity(0, 0));
        for (offset, (times, bytes)) in (0..).zip([
            (5, &*text),
            (0, &text),
            (9, &text),
            (1, b"\xff"),
            (30, &text),
            (6, &text),
            (1, &text),
        ]) {
            let (offset, value) = (Offset(offset), Some(Datum::new(Format::Bytes, bytes)));
            let headers = Headers::default();
            batch.push(Record {
                topic: "t",
                partition: times,
                offset,
                timestamp: None,
                key: None,
                value,
                headers,
            });
        }
        let mut seen = Vec::new();
        chain
            .dry_run(batch, |record, cause| {
                seen.push((record.offset.0, cause.is_some()))
            })
            .unwrap();
        let runs: Vec<_> = seen
            .chunk_by(PartialEq::eq)
            .map(|run| (run[0], run.len()))
            .collect();
        let (bad, good) = (
            |offset| ((offset, true), 1),
            |offset, times| ((offset, false), times),
        );
        assert_eq!(
            runs,
            [good(0, 25), bad(2), bad(3), bad(4), good(5, 36), good(6, 1)]
        );
    }
}
