//! The records of several batches, numbered as one and read where they lie.

use std::ops::Range;

use crate::batch::Entry;
use crate::settings::Formats;
use crate::{Batch, Record};

/// Making one costs nothing for each record. A [`Record`] is put together only when it is asked for.
#[derive(Clone, Default)]
pub struct Records<'a> {
    /// None is empty.
    parts: Vec<Part<'a>>,
}

/// Neighbouring records of one batch.
#[derive(Clone, Copy)]
struct Part<'a> {
    batch: &'a Batch,
    entries: &'a [Entry],
    /// Those that its entries are read in, if not their own.
    formats: Option<Formats>,
    /// The index of its first record.
    first: usize,
}

impl<'a> Part<'a> {
    fn end(self) -> usize {
        self.first + self.entries.len()
    }

    #[inline(always)]
    fn view(self, entry: &Entry) -> Record<'a> {
        self.batch.view(&entry.in_formats(self.formats))
    }

    #[inline]
    fn iter(self) -> impl Iterator<Item = Record<'a>> {
        self.entries.iter().map(move |entry| self.view(entry))
    }

    fn split_by_topic(self) -> impl Iterator<Item = Self> {
        let mut rest = self;
        std::iter::from_fn(move || {
            let topic = rest.entries.first()?.topic;
            let length = match rest.batch.topics.len() {
                1 => rest.entries.len(),
                _ => {
                    let alike = rest.entries.iter().take_while(|it| it.topic == topic);
                    alike.count()
                }
            };
            let entries = rest.entries.split_off(..length)?;
            let run = Self { entries, ..rest };
            rest.first += length;
            Some(run)
        })
    }
}

impl<'a> Records<'a> {
    /// The records as they were read.
    pub fn sources_of(batches: &'a [Batch]) -> Self {
        Self::join(batches.iter().map(|batch| Part {
            batch,
            entries: &batch.sources,
            formats: None,
            first: 0,
        }))
    }

    /// The records that are to be written.
    pub fn results_of(batches: &'a [Batch]) -> Self {
        Self::join(batches.iter().map(|batch| Part {
            batch,
            entries: batch.result_entries(),
            formats: batch.passthrough_formats,
            first: 0,
        }))
    }

    /// Numbers the parts anew.
    fn join(parts: impl Iterator<Item = Part<'a>>) -> Self {
        let mut joined = Self::default();
        for part in parts.filter(|part| !part.entries.is_empty()) {
            let first = joined.len();
            joined.parts.push(Part { first, ..part });
        }
        joined
    }

    pub fn len(&self) -> usize {
        self.parts.last().map_or(0, |part| part.end())
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Panics if there is no such record.
    pub fn get(&self, index: usize) -> Record<'a> {
        let part = self.parts[self.parts.partition_point(|part| part.end() <= index)];
        part.view(&part.entries[index - part.first])
    }

    /// These records, numbered from 0.
    pub fn slice(&self, indices: Range<usize>) -> Self {
        Self::join(self.parts.iter().map(|&part| {
            let within = |index: usize| index.clamp(part.first, part.end()) - part.first;
            let entries = &part.entries[within(indices.start)..within(indices.end)];
            Part { entries, ..part }
        }))
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'a>> {
        self.parts.iter().flat_map(|part| part.iter())
    }

    pub fn to_vec(&self) -> Vec<Record<'a>> {
        let mut all = Vec::with_capacity(self.len());
        for part in &self.parts {
            all.extend(part.iter());
        }
        all
    }

    /// All the records in their order, in runs that each have one topic. Two runs in a row may have
    /// the same.
    pub fn topic_runs(&self) -> impl Iterator<Item = (&'a str, impl Iterator<Item = Record<'a>>)> {
        let runs = self.parts.iter().flat_map(|part| part.split_by_topic());
        runs.map(|run| {
            let topic = &*run.batch.topics[run.entries[0].topic as usize];
            (topic, run.iter())
        })
    }

    /// Of those that have one.
    pub fn timestamps(&self) -> impl Iterator<Item = i64> {
        let entries = self.parts.iter().flat_map(|part| part.entries);
        entries.filter_map(|entry| entry.timestamp)
    }

    /// Their keys, values and headers take no more than this.
    pub fn max_bytes(&self) -> usize {
        self.parts.iter().map(|part| part.batch.peak_bytes()).sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Headers, Offset};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_slice_of_several_batches_reads_as_one_list(
            topics in prop::collection::vec(prop::collection::vec("[ab]", 0..5), 0..5),
            ends in any::<[prop::sample::Index; 2]>(),
        ) {
            let (mut batches, mut all) = (Vec::new(), Vec::new());
            for topics in &topics {
                let mut batch = Batch::with_capacity(0, 0);
                for topic in topics {
                    let (offset, headers) = (Offset(all.len() as i64), Headers::default());
                    batch.push(Record { topic, partition: 0, offset, timestamp: Some(offset.0), key: None, value: None, headers });
                    all.push((topic.as_str(), offset.0));
                }
                batches.push(batch);
            }
            let mut ends = ends.map(|end| end.index(all.len() + 1));
            ends.sort();
            let expected = &all[ends[0]..ends[1]];

            let slice = Records::sources_of(&batches).slice(ends[0]..ends[1]);

            let by_index = (0..slice.len()).map(|index| slice.get(index)).collect();
            for records in [slice.to_vec(), slice.iter().collect(), by_index] {
                prop_assert_eq!(Vec::from_iter(records.iter().map(|it| (it.topic, it.offset.0))), expected);
            }
            let by_run = slice.topic_runs().flat_map(|(topic, run)| run.map(move |it| (topic, it.offset.0)));
            prop_assert_eq!(Vec::from_iter(by_run), expected);
            prop_assert!(slice.timestamps().eq(expected.iter().map(|it| it.1)));
        }
    }
}
