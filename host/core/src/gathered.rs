//! The batches of one write, side by side.

use std::collections::BTreeMap;

use crate::{Advance, Batch, Cause, Partition, Positions, Record, Stage};

/// An origin is an index into `sources`.
#[derive(Default)]
pub(crate) struct Gathered<'a> {
    pub sources: Vec<Record<'a>>,
    pub results: Vec<Record<'a>>,
    pub origins: Vec<usize>,
    pub bad: BTreeMap<usize, (Stage, Cause)>,
    passed: Positions,
}

impl<'a> From<&'a [Batch]> for Gathered<'a> {
    fn from(batches: &'a [Batch]) -> Self {
        let mut all = Self::default();
        all.sources.reserve(batches.iter().map(|batch| batch.sources.len()).sum());
        all.results.reserve(batches.iter().map(|batch| batch.results.len()).sum());
        for batch in batches {
            let first = all.sources.len();
            all.sources.extend(batch.sources.iter().map(|entry| batch.view(entry)));
            all.results.extend(batch.results.iter().map(|entry| batch.view(entry)));
            all.origins.extend(batch.results.iter().map(|entry| first + entry.origin as usize));
            all.bad.extend(batch.rejections.iter().map(|bad| (first + bad.origin, (bad.stage, bad.cause.clone()))));
            all.passed.extend(batch.passed.iter().cloned());
        }
        all
    }
}

impl Gathered<'_> {
    /// Keeps what precedes the first bad source record.
    pub fn truncate(&mut self, first_bad: usize) {
        let kept = self.origins.partition_point(|&origin| origin < first_bad);
        self.sources.truncate(first_bad);
        self.results.truncate(kept);
        self.origins.truncate(kept);
        self.bad.clear();
        self.passed.clear();
    }

    pub fn advances(&self, settled: &Positions) -> Vec<Advance> {
        let mut reached = self.passed.clone();
        let runs = self.sources.chunk_by(|a, b| a.partition == b.partition && a.topic == b.topic);
        for last in runs.filter_map(<[_]>::last) {
            let position = reached.entry(Partition::new(last.topic, last.partition)).or_insert(last.offset);
            *position = last.offset.next().max(*position);
        }
        reached.into_iter().map(|(partition, to)| Advance { from: settled[&partition], partition, to }).collect()
    }
}
