//! How many bad records a connector tolerates: `errors.on_bad_record: stop` and `errors.max_bad`.

use std::collections::VecDeque;
use std::sync::Mutex;

use headrace_core::settings::BadShare;
use headrace_core::{BadRecords, Cause, Fault, Offset, Record, Records, Stage};

use crate::write_batch::BadByOrigin;

/// All lanes of a connector share it.
pub(crate) enum BadRecordLimit {
    Unlimited,
    Zero,
    Share {
        allowed: usize,
        of_last: usize,
        history: Mutex<History>,
    },
}

/// A record's topic, partition and offset.
type RecordId = (String, i32, Offset);

#[derive(Default)]
pub(crate) struct History {
    /// How many records are committed.
    records: usize,
    /// The indices of the latest bad ones among them.
    bad: VecDeque<usize>,
    halted_at: Option<RecordId>,
}

/// The records that one lane has appended and not yet committed.
#[derive(Default)]
pub(crate) struct Tally {
    records: usize,
    /// The indices of the latest bad ones among them.
    bad: Vec<usize>,
    /// The record at which the connector last halted, if it is among them.
    former_halt: Option<RecordId>,
}

impl Tally {
    pub fn records(&self) -> usize {
        self.records
    }
}

impl BadRecordLimit {
    pub fn new(bad_records: &BadRecords, max_bad: Option<BadShare>) -> Self {
        match (bad_records, max_bad) {
            (BadRecords::Stop, _) => Self::Zero,
            (_, None) => Self::Unlimited,
            (_, Some(BadShare { share, of_last })) => {
                let allowed = (share.0 * of_last.get() as f64 / 100.0) as usize;
                Self::Share {
                    allowed,
                    of_last: of_last.get(),
                    history: Mutex::default(),
                }
            }
        }
    }

    /// The origin of the first of these bad records that is one too many. They follow the records
    /// of `tally`.
    pub fn first_breach(&self, tally: &Tally, bad: &BadByOrigin) -> Option<usize> {
        let (allowed, of_last, history) = match self {
            Self::Unlimited => return None,
            Self::Zero => return bad.keys().next().copied(),
            Self::Share {
                allowed,
                of_last,
                history,
            } => (*allowed, *of_last, history.lock().unwrap()),
        };
        let mut indices = Vec::from_iter(history.bad.iter().copied());
        indices.extend(tally.bad.iter().map(|index| history.records + index));
        for &origin in bad.keys() {
            let index = history.records + tally.records + origin;
            indices.push(index);
            // The oldest of the last `allowed + 1` bad records.
            let oldest = indices.len().checked_sub(allowed + 1).map(|at| indices[at]);
            if oldest.is_some_and(|oldest| index - oldest < of_last) {
                return Some(origin);
            }
        }
        None
    }

    /// Notes that the connector halts at this record, and returns the fault that says so.
    pub fn halt_at(&self, record: &Record, (stage, cause): &(Stage, Cause)) -> Fault {
        let Record {
            topic,
            partition,
            offset,
            ..
        } = *record;
        let stopped = format!(
            "stopped at offset {offset} of {topic}[{partition}] ({}): {cause}",
            stage.name()
        );
        let Self::Share {
            allowed,
            of_last,
            history,
        } = self
        else {
            return Fault::setting("errors.on_bad_record", stopped);
        };
        history.lock().unwrap().halted_at = Some((topic.into(), partition, offset));
        let message = format!(
            "more than {allowed} of the last {of_last} records are bad, so it has {stopped}"
        );
        Fault::setting("errors.max_bad", message)
    }

    /// Adds appended records to a lane's tally.
    pub fn add(&self, tally: &mut Tally, sources: &Records, bad: &BadByOrigin) {
        if let Self::Share {
            allowed, history, ..
        } = self
        {
            tally
                .bad
                .extend(bad.keys().map(|origin| tally.records + origin));
            tally.bad.drain(..tally.bad.len().saturating_sub(*allowed));
            if let Some(halt) = &history.lock().unwrap().halted_at
                && sources
                    .iter()
                    .any(|it| (it.topic, it.partition, it.offset) == (&halt.0, halt.1, halt.2))
            {
                tally.former_halt = Some(halt.clone());
            }
        }
        tally.records += sources.len();
    }

    pub fn commit(&self, tally: Tally) {
        let Self::Share {
            allowed, history, ..
        } = self
        else {
            return;
        };
        let history = &mut *history.lock().unwrap();
        // The record that halted it has passed, so the cause is mended, and the bad records before
        // no longer count.
        if tally.former_halt.is_some() && tally.former_halt == history.halted_at {
            history.halted_at = None;
            history.bad.clear();
        }
        history
            .bad
            .extend(tally.bad.iter().map(|index| history.records + index));
        history
            .bad
            .drain(..history.bad.len().saturating_sub(*allowed));
        history.records += tally.records;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::write_batch::tests::prepared;
    use headrace_core::settings::Percent;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_breach_is_at_the_same_record_however_they_are_batched(
            is_bad in prop::collection::vec(prop::bool::weighted(0.15), 0..200),
            (share, batch, appends_a_commit) in (0..50_usize, 1..40_usize, 1..4_usize),
        ) {
            let limit = BadShare { share: Percent(share as f64), of_last: 20.try_into().unwrap() };
            let limit = BadRecordLimit::new(&BadRecords::Skip, Some(limit));
            let mut tally = Tally::default();
            let batches = prepared(vec![None; batch]);
            let found = is_bad.chunks(batch).enumerate().find_map(|(number, chunk)| {
                let origins = (0..chunk.len()).filter(|&at| chunk[at]);
                let bad = origins.map(|at| (at, (Stage::Sink, Cause::new("bad")))).collect();
                let breach = limit.first_breach(&tally, &bad);
                limit.add(&mut tally, &Records::sources_of(&batches).slice(0..chunk.len()), &bad);
                if number % appends_a_commit == 0 {
                    limit.commit(std::mem::take(&mut tally));
                }
                Some(number * batch + breach?)
            });
            let among_last = |at: usize| is_bad[at.saturating_sub(19)..=at].iter().filter(|&&bad| bad).count();
            prop_assert_eq!(found, (0..is_bad.len()).find(|&at| among_last(at) * 100 > share * 20));
        }
    }
}
