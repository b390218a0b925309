//! Finds the records that a sink refuses, and writes all the others in their order.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use headrace_core::{Append, Cause, Culprit, Fault, OriginCount, WriteError};

use crate::retry::RequestRetry;

/// The results to write, in groups. A group is all that one source record became, and is written
/// whole or not at all.
struct Groups<'a> {
    indices: &'a [usize],
    origins: &'a [usize],
    /// Where each group starts in `indices`, and lastly the length of that.
    starts: Vec<usize>,
}

impl<'a> Groups<'a> {
    fn new(indices: &'a [usize], origins: &'a [usize]) -> Self {
        let is_start = |&at: &usize| {
            at == 0 || at == indices.len() || origins[indices[at]] != origins[indices[at - 1]]
        };
        Self {
            indices,
            origins,
            starts: (0..=indices.len()).filter(is_start).collect(),
        }
    }

    fn count(&self) -> usize {
        self.starts.len() - 1
    }

    fn indices(&self, first: usize, end: usize) -> &'a [usize] {
        &self.indices[self.starts[first]..self.starts[end]]
    }

    fn origin(&self, group: usize) -> usize {
        self.origins[self.indices[self.starts[group]]]
    }

    fn containing(&self, index: usize) -> usize {
        self.starts[..self.count()].partition_point(|&start| self.indices[start] <= index) - 1
    }

    fn count_before(&self, origin: usize) -> usize {
        self.starts[..self.count()]
            .partition_point(|&start| self.origins[self.indices[start]] < origin)
    }
}

/// Writes the results with these `indices`, whose source records are `origins[index]`. It tells
/// `note_bad` of each bad origin, and that may answer with an origin from which on nothing is to be
/// written.
///
/// A source record is judged only once everything before it is written, unless the sink says that
/// it is bad regardless. So the outcome is that of writing the source records one at a time. After a
/// refusal it follows the sink's hints, and with none it halves the range.
pub(crate) async fn write_around_bad_records(
    append: &mut dyn Append,
    indices: &[usize],
    origins: &[usize],
    mut retry: Option<&mut RequestRetry>,
    mut note_bad: impl FnMut(usize, Cause) -> Option<usize>,
) -> Result<(), Fault> {
    let mut rest = Cow::Borrowed(indices);
    while let Some(KnownBad { unwritten, bad }) =
        write_in_order(append, &rest, origins, retry.as_deref_mut(), &mut note_bad).await?
    {
        let mut unwritten = rest[unwritten].to_vec();
        let (mut bad_origins, mut halt) = (BTreeSet::new(), usize::MAX);
        for (index, cause) in bad {
            let origin = origins[index];
            if origin < halt && bad_origins.insert(origin) {
                halt = halt.min(note_bad(origin, cause).unwrap_or(halt));
            }
        }
        unwritten.retain(|&index| origins[index] < halt && !bad_origins.contains(&origins[index]));
        rest = Cow::Owned(unwritten);
    }
    Ok(())
}

/// The sink has named records that are bad whatever comes before them.
struct KnownBad {
    /// The part of the indices that is still to be written.
    unwritten: Range<usize>,
    bad: Vec<(usize, Cause)>,
}

async fn write_in_order(
    append: &mut dyn Append,
    indices: &[usize],
    origins: &[usize],
    mut retry: Option<&mut RequestRetry>,
    mut note_bad: impl FnMut(usize, Cause) -> Option<usize>,
) -> Result<Option<KnownBad>, Fault> {
    let (Some(&first), Some(&last)) = (indices.first(), indices.last()) else {
        return Ok(None);
    };
    let origin_count = if origins[first] == origins[last] {
        OriginCount::One
    } else {
        OriginCount::Several
    };
    // Most writes have no bad record, and need no groups.
    let Err(error) = write(append, indices, origin_count, retry.as_deref_mut()).await else {
        return Ok(None);
    };
    let mut first_error = Some(error);

    let groups = Groups::new(indices, origins);
    // The groups `next..limit` are still to be written.
    let mut next = 0;
    let mut limit = groups.count();
    // How many groups to try at once.
    let mut width = limit;
    // The first group after the last bad one.
    let mut good_since = 0;
    // While this is more than `next`, some group before it is bad, and the range is being halved.
    let mut failed_end = 0;
    let mut suspects = BTreeSet::new();
    // A group that is bad if all before it are good.
    let mut accused: Option<(usize, Cause)> = None;

    while next < limit {
        if let Some((_, cause)) = accused.take_if(|(group, _)| *group == next) {
            if let Some(halt) = note_bad(groups.origin(next), cause) {
                limit = limit.min(groups.count_before(halt));
            }
            // The last gap between bad records is the best guess at the next.
            width = (2 * (next - good_since)).max(1);
            next += 1;
            good_since = next;
            failed_end = 0;
            continue;
        }

        let mut end = if failed_end > next {
            next.midpoint(failed_end)
        } else {
            limit.min(next + width)
        };
        if let Some(&suspect) = suspects.range(next..).next() {
            end = end.min(suspect);
        }
        if let Some((group, _)) = &accused {
            end = end.min(*group);
        }
        end = end.max(next + 1);
        let origin_count = if end == next + 1 {
            OriginCount::One
        } else {
            OriginCount::Several
        };

        let outcome = match first_error.take() {
            Some(error) => Err(error),
            None => {
                let chosen = groups.indices(next, end);
                write(append, chosen, origin_count, retry.as_deref_mut()).await
            }
        };
        match outcome {
            Ok(()) => {
                width = width.max(end - good_since);
                next = end;
            }
            Err(WriteError::Fault(fault)) => return Err(fault),
            Err(WriteError::Refused { cause, culprit }) => {
                // An earlier group is bad after all, so the accused one may be good.
                suspects.extend(accused.take().map(|(group, _)| group));
                match culprit {
                    _ if origin_count == OriginCount::One => accused = Some((next, cause)),
                    Culprit::Certain(index) => accused = Some((groups.containing(index), cause)),
                    Culprit::Suspects(found) if !found.is_empty() => {
                        suspects.extend(found.into_iter().map(|index| groups.containing(index)));
                    }
                    Culprit::Independent(bad) if !bad.is_empty() => {
                        let unwritten = groups.starts[next]..groups.starts[limit];
                        return Ok(Some(KnownBad { unwritten, bad }));
                    }
                    _ => failed_end = end,
                }
            }
        }
    }
    Ok(None)
}

async fn write(
    append: &mut dyn Append,
    indices: &[usize],
    origins: OriginCount,
    retry: Option<&mut RequestRetry>,
) -> Result<(), WriteError> {
    let Some(retry) = retry else {
        return append.write(indices, origins).await;
    };
    loop {
        match append.write(indices, origins).await {
            Err(WriteError::Fault(fault)) => retry.back_off(fault).await?,
            answer => {
                retry.reset();
                return answer;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A table that refuses 0 and any value it already has, and says as much about a refusal as
    /// `hints` allows.
    #[derive(Clone, Default)]
    struct UniqueTable {
        values: Vec<u8>,
        rows: Vec<u8>,
        hints: u8,
        writes: usize,
    }

    #[async_trait]
    impl Append for UniqueTable {
        async fn write(&mut self, indices: &[usize], _: OriginCount) -> Result<(), WriteError> {
            self.writes += 1;
            let mut rows = self.rows.clone();
            for &index in indices {
                if self.values[index] == 0 || rows.contains(&self.values[index]) {
                    let culprit = match self.hints {
                        0 => Culprit::Unknown,
                        1 => Culprit::Certain(index),
                        2 => {
                            let zeros = indices.iter().filter(|&&index| self.values[index] == 0);
                            let causes = zeros.map(|&index| (index, Cause::new("zero")));
                            Culprit::Independent(causes.collect())
                        }
                        _ => Culprit::Suspects(
                            indices
                                .iter()
                                .copied()
                                .filter(|index| index % 7 == 0)
                                .collect(),
                        ),
                    };
                    return Err(WriteError::Refused {
                        cause: Cause::new("refused"),
                        culprit,
                    });
                }
                rows.push(self.values[index]);
            }
            self.rows = rows;
            Ok(())
        }
    }

    fn bad_origins(table: &mut UniqueTable, origins: &[usize]) -> Vec<usize> {
        let indices: Vec<_> = (0..origins.len()).collect();
        let mut bad = Vec::new();
        let note = |origin, _| {
            bad.push(origin);
            None
        };
        write_around_bad_records(table, &indices, origins, None, note)
            .now_or_never()
            .unwrap()
            .unwrap();
        // Independent culprits are noted when they are found, ahead of their turn.
        if table.hints == 2 {
            bad.sort();
        }
        bad
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_result_is_that_of_one_source_record_at_a_time(
            sources in prop::collection::vec(prop::collection::vec(prop_oneof![1 => Just(0), 20 => 1..120_u8], 1..3), 0..60),
            hints in 0..4_u8,
        ) {
            let origins: Vec<_> = sources.iter().enumerate().flat_map(|(origin, values)| vec![origin; values.len()]).collect();
            let mut table = UniqueTable { values: sources.concat(), hints, ..Default::default() };
            let mut model = table.clone();
            let expected: Vec<_> = (0..sources.len())
                .filter(|origin| {
                    let alone: Vec<_> = (0..origins.len()).filter(|&index| origins[index] == *origin).collect();
                    model.write(&alone, OriginCount::One).now_or_never().unwrap().is_err()
                })
                .collect();
            prop_assert_eq!(bad_origins(&mut table, &origins), expected);
            prop_assert_eq!(table.rows, model.rows);
        }
    }

    #[test]
    fn bad_records_cost_few_writes() {
        let writes = |values: Vec<u8>, hints| {
            let mut table = UniqueTable {
                values,
                hints,
                ..Default::default()
            };
            bad_origins(&mut table, &Vec::from_iter(0..250));
            table.writes
        };
        let one_bad: Vec<u8> = (1..=250)
            .map(|value| if value == 200 { 0 } else { value })
            .collect();
        assert!(writes(one_bad.clone(), 1) <= 3);
        assert!(writes(one_bad, 0) <= 11);
        assert!(writes(vec![0; 250], 0) <= 260);
        assert_eq!(
            writes((0..250).map(|value| value % 2 * value).collect(), 2),
            2
        );
    }
}
