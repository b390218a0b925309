//! What a seed decides before the run begins: the records, the connector's settings and the kind of
//! sink.

use std::time::Duration;

use headrace_core::settings::{BadShare, BatchLimits, Percent, Period, Size, count};
use headrace_core::{LaneCount, RequestLimits};

/// A record's index in [`Scenario::records`]. It is also its offset.
pub type RecordId = usize;

/// A record's weight against `batch.bytes`. It is more than any of them takes, so `batch.records`
/// is the limit that binds.
const BYTES_PER_RECORD: usize = 1000;

#[derive(Debug)]
pub struct Scenario {
    pub sink: SinkKind,
    pub lanes: LaneCount,
    pub commits: Commits,
    pub hints: Hints,
    pub on_bad: OnBad,
    pub max_bad: Option<BadShare>,
    pub limits: BatchLimits,
    pub hosts: usize,
    pub tasks: usize,
    pub cores: usize,
    /// How likely each call is to fail, and to be slow.
    pub fault_rate: f64,
    /// After this long there are no more faults, and an operator mends whatever halts the
    /// connector.
    pub faults_end: Duration,
    pub records: Vec<ScriptedRecord>,
    /// For each split, what it holds, in order.
    pub splits: Vec<Vec<Entry>>,
}

#[derive(Clone, Copy, Debug)]
pub enum SinkKind {
    StoresOffsets,
    CommitsToSource,
    Transactional,
    ByRequest(RequestLimits),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commits {
    /// After each append, and it applies the fence as the append begins.
    EachAppendFencedFirst,
    EachAppend,
    /// This long after the first of its appends, as a sink that fills a file would.
    After(Duration),
}

/// What the sink says of the record behind a refusal.
#[derive(Clone, Copy, Debug)]
pub enum Hints {
    None,
    Certain,
    /// Any of the records, whether it is bad or not.
    RandomSuspects,
    /// Some of the bad records, and not always the first.
    Independent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnBad {
    SeparateStore,
    StoreInSink,
    Skip,
    Stop,
}

#[derive(Clone, Copy, Debug)]
pub struct ScriptedRecord {
    /// How many results the transform makes of it. With none it is dropped.
    pub parts: usize,
    pub defect: Option<Defect>,
    /// The transform makes it so large that the rest of its batch must wait.
    pub swells: bool,
    /// A write that holds it takes long, so that other lanes overtake its own.
    pub is_slow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    NotJson,
    /// After the transform has made its other parts.
    RejectedByTransform,
    /// The sink knows before a write that the last part is bad.
    Screened,
    /// The sink refuses any write that has the last part.
    Refused,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// `None` moves the position with no record.
    pub record: Option<RecordId>,
    pub arrives: Duration,
}

struct SplitShape {
    entries: usize,
    /// Between two bursts of records.
    longest_pause: Duration,
    bad_rate: f64,
    /// Only one entry in so many can be bad.
    bad_spacing: usize,
    is_slow: bool,
}

fn one_of<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

impl Scenario {
    pub fn random() -> Self {
        let request = RequestLimits {
            records: fastrand::usize(1..6),
            bytes: usize::MAX,
        };
        let sink = one_of(&[
            SinkKind::StoresOffsets,
            SinkKind::StoresOffsets,
            SinkKind::CommitsToSource,
            SinkKind::Transactional,
            SinkKind::ByRequest(request),
        ]);
        let later = Commits::After(Duration::from_millis(fastrand::u64(1..800)));
        let (commits, on_bad) = match sink {
            SinkKind::ByRequest(_) => (
                Commits::EachAppend,
                one_of(&[OnBad::SeparateStore, OnBad::Skip, OnBad::Stop]),
            ),
            _ => (
                one_of(&[Commits::EachAppendFencedFirst, Commits::EachAppend, later]),
                one_of(&[
                    OnBad::SeparateStore,
                    OnBad::SeparateStore,
                    OnBad::StoreInSink,
                    OnBad::Skip,
                    OnBad::Stop,
                ]),
            ),
        };
        let share = BadShare {
            share: Percent(one_of(&[0.0, 20.0, 40.0])),
            of_last: one_of(&[5, 10]).try_into().unwrap(),
        };
        let batch_records = one_of(&[1, 3, 8, 30]);
        let mut scenario = Self {
            sink,
            lanes: one_of(&[LaneCount::One, LaneCount::ByCores, LaneCount::UpTo(3)]),
            commits,
            hints: one_of(&[
                Hints::None,
                Hints::Certain,
                Hints::RandomSuspects,
                Hints::Independent,
            ]),
            on_bad,
            max_bad: (on_bad != OnBad::Stop && fastrand::bool()).then_some(share),
            limits: BatchLimits {
                records: batch_records.try_into().unwrap(),
                bytes: Size(batch_records * BYTES_PER_RECORD),
                linger: Period(Duration::from_millis(one_of(&[0, 0, 40]))),
            },
            hosts: one_of(&[1, 1, 2, 3]),
            tasks: one_of(&[1, 1, 2]),
            cores: one_of(&[1, 2, 4]),
            fault_rate: one_of(&[0.0, 0.02, 0.1]),
            faults_end: Duration::from_millis(fastrand::u64(500..4000)),
            records: Vec::new(),
            splits: Vec::new(),
        };
        if on_bad != OnBad::Stop && fastrand::u8(..6) == 0 {
            scenario.make_lanes_race();
        } else {
            for _ in 0..fastrand::usize(1..5) {
                scenario.add_split(SplitShape {
                    entries: fastrand::usize(..25),
                    longest_pause: scenario.faults_end / 2,
                    bad_rate: one_of(&[0.0, 0.1, 0.3]),
                    bad_spacing: 1,
                    is_slow: fastrand::u8(..3) == 0,
                });
            }
        }
        // Few do, since copying that much takes real time.
        if fastrand::u8(..16) == 0
            && let Some(record) = fastrand::choice(&mut scenario.records)
        {
            record.swells = true;
        }
        scenario
    }

    /// A slow lane with bad records and a quick one without share the count of `max_bad`. Too few
    /// seeds would come to that by chance.
    fn make_lanes_race(&mut self) {
        self.hosts = 1;
        self.tasks = 1;
        self.lanes = LaneCount::UpTo(2);
        self.limits.records = count::<6>();
        self.limits.bytes = Size(6 * BYTES_PER_RECORD);
        self.max_bad = Some(BadShare {
            share: Percent(10.0),
            of_last: count::<10>(),
        });
        for (bad_rate, is_slow) in [(1.0, true), (0.0, false)] {
            let longest_pause = Duration::from_millis(200);
            self.add_split(SplitShape {
                entries: 50,
                longest_pause,
                bad_rate,
                // No write has two, so each halt depends on what the lanes have committed.
                bad_spacing: 7,
                is_slow,
            });
        }
    }

    fn add_split(&mut self, shape: SplitShape) {
        let mut entries = Vec::new();
        let mut arrives = Duration::ZERO;
        for number in 0..shape.entries {
            if fastrand::u8(..8) == 0 {
                arrives += shape.longest_pause.mul_f64(fastrand::f64());
            }
            if fastrand::u8(..8) == 0 {
                entries.push(Entry {
                    record: None,
                    arrives,
                });
                continue;
            }
            let mut record = ScriptedRecord {
                parts: one_of(&[0, 1, 1, 1, 2, 3]),
                defect: None,
                swells: false,
                is_slow: shape.is_slow,
            };
            if number % shape.bad_spacing == 0 && fastrand::f64() < shape.bad_rate {
                let mendable = [
                    Defect::RejectedByTransform,
                    Defect::Screened,
                    Defect::Refused,
                    Defect::Refused,
                ];
                let is_mendable = self.can_halt() || fastrand::u8(..5) > 0;
                record.parts = record.parts.max(1);
                record.defect = Some(if is_mendable {
                    one_of(&mendable)
                } else {
                    Defect::NotJson
                });
            }
            entries.push(Entry {
                record: Some(self.records.len()),
                arrives,
            });
            self.records.push(record);
        }
        self.splits.push(entries);
    }

    pub fn can_halt(&self) -> bool {
        self.on_bad == OnBad::Stop || self.max_bad.is_some()
    }

    pub fn tolerates_bad_records(&self) -> bool {
        self.on_bad != OnBad::Stop && self.max_bad.is_none_or(|limit| limit.share.0 > 0.0)
    }

    pub fn is_exactly_once(&self) -> bool {
        matches!(
            self.sink,
            SinkKind::StoresOffsets | SinkKind::CommitsToSource
        )
    }
}
