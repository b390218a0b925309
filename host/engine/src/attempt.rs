//! One append whose good records are written, and which is not yet finished.

use headrace_core::{Append, AppendInput, Fault, Fence, Screened, Stage, Writer};

use crate::isolate::write_around_bad_records;
use crate::retry::RequestRetry;
use crate::write_batch::{BadByOrigin, WriteBatch};

pub(crate) struct Attempt<'a> {
    pub append: Box<dyn Append + 'a>,
    pub bad: BadByOrigin,
    /// How many source records the sink took.
    pub written: usize,
    /// The origin of the bad record at which it stopped. Nothing from there on is written.
    pub halt: Option<usize>,
}

impl<'a> Attempt<'a> {
    /// `find_halt` is asked where to stop, if anywhere, at the start and whenever the sink refuses
    /// a record. Its answers may contradict each other, since lanes share their count of bad
    /// records. A halt therefore only moves earlier, and never to before a record that is written.
    pub async fn make(
        writer: &'a mut dyn Writer,
        records: &'a WriteBatch<'a>,
        fence: Option<Fence<'a>>,
        retry: Option<&mut RequestRetry>,
        find_halt: impl Fn(&BadByOrigin) -> Option<usize>,
    ) -> Result<Self, Fault> {
        let WriteBatch {
            sources,
            results,
            origins,
            encoded,
            ..
        } = records;
        let mut append = writer
            .begin(AppendInput {
                records: results,
                encoded,
                fence,
            })
            .await?;

        let mut bad = records.bad.clone();
        let mut needs_write = vec![true; results.len()];
        let screened = append.screened();
        let has_screened = !screened.is_empty();
        for (index, screened) in screened {
            needs_write[index] = false;
            if let Screened::Bad(cause) = screened {
                let origin = origins[index];
                bad.entry(origin).or_insert((Stage::Sink, cause));
                needs_write[records.results_of(origin..origin + 1)].fill(false);
            }
        }

        let results_before =
            |halt: Option<usize>| records.results_of(0..halt.unwrap_or(sources.len()));
        let mut halt = find_halt(&bad);
        let mut indices = Vec::from_iter(results_before(halt));
        if has_screened {
            indices.retain(|&index| needs_write[index]);
        }
        let note_bad = |origin: usize, cause| {
            bad.insert(origin, (Stage::Sink, cause));
            // The records before this one may be written by now, and those from an earlier halt on
            // never will be.
            let found = find_halt(&bad).map(|found| found.max(origin));
            halt = halt.into_iter().chain(found).min();
            halt
        };
        write_around_bad_records(append.as_mut(), &indices, origins, retry, note_bad).await?;

        let end = results_before(halt).end;
        indices.truncate(indices.partition_point(|&index| index < end));
        let by_origin = indices.chunk_by(|&a, &b| origins[a] == origins[b]);
        let written = by_origin
            .filter(|group| !bad.contains_key(&origins[group[0]]))
            .count();
        Ok(Self {
            append,
            bad,
            written,
            halt,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::sync::Mutex;

    use async_trait::async_trait;
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::write_batch::tests::prepared;
    use headrace_core::{Cause, OriginCount, WriteError};

    /// Takes each write at once, unless it holds one of the refused indices.
    struct Recorder {
        refused: Vec<usize>,
        written: Mutex<Vec<usize>>,
    }

    #[async_trait]
    impl Writer for &Recorder {
        async fn begin<'a>(
            &'a mut self,
            _: AppendInput<'a>,
        ) -> Result<Box<dyn Append + 'a>, Fault> {
            Ok(Box::new(*self))
        }

        async fn commit(&mut self, _: Option<Fence<'_>>) -> Result<(), Fault> {
            Ok(())
        }
    }

    #[async_trait]
    impl Append for &Recorder {
        async fn write(&mut self, indices: &[usize], _: OriginCount) -> Result<(), WriteError> {
            if indices.iter().any(|index| self.refused.contains(index)) {
                return Err(WriteError::refused(Cause::new("refused")));
            }
            self.written.lock().unwrap().extend(indices);
            Ok(())
        }
    }

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Kind {
        Good,
        Undecodable,
        Refused,
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// Other lanes change the count of bad records, so each question about the halt may get
        /// another answer.
        #[test]
        fn exactly_the_good_records_before_the_halt_are_written_however_the_answers_change(
            kinds in prop::collection::vec(prop::sample::select(&[Kind::Good, Kind::Good, Kind::Undecodable, Kind::Refused][..]), 1..20),
            answers in prop::collection::vec(0..12_usize, 24),
        ) {
            let of_kind = |kind| Vec::from_iter((0..kinds.len()).filter(|&at| kinds[at] == kind));
            let batches = prepared(kinds.iter().map(|&kind| (kind != Kind::Undecodable).then(|| vec![0])).collect());
            let records = WriteBatch::new(&batches);
            let origins = &records.origins;
            let refused = (0..origins.len()).filter(|&index| kinds[origins[index]] == Kind::Refused).collect();
            let sink = Recorder { refused, written: Mutex::default() };
            let answers = RefCell::new(answers.into_iter());
            let find_halt = |bad: &BadByOrigin| bad.keys().nth(answers.borrow_mut().next().unwrap()).copied();

            let mut writer = &sink;
            let attempt = Attempt::make(&mut writer, &records, None, None, find_halt).now_or_never().unwrap().unwrap();

            let written = Vec::from_iter(sink.written.lock().unwrap().iter().map(|&index| origins[index]));
            let mut expected = of_kind(Kind::Good);
            expected.retain(|&at| attempt.halt.is_none_or(|halt| at < halt));
            prop_assert_eq!(attempt.written, expected.len());
            prop_assert_eq!(written, expected);
            prop_assert!(attempt.halt.is_none_or(|halt| attempt.bad.contains_key(&halt)));
        }
    }
}
