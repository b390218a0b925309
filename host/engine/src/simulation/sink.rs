//! The scripted sink, with its offset store and the store of dead letters.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headrace_core::{
    Advance, Append, AppendInput, BadRecords, Checkpoints, CommitDue, Culprit, DeadLetter,
    DeadLetterStore, Fault, Fence, Guarantee, OffsetStore, OriginCount, OwnerToken, Record,
    Screened, Sink, SinkTerms, Split, WriteError, Writer,
};
use tokio::time::{Instant, sleep};

use super::model;
use super::scenario::{Commits, Defect, Hints, OnBad, RecordId, SinkKind};
use super::transform::{cause, id_of, row_of};
use super::world::{Event, Row, World};

#[derive(Clone)]
pub struct ScriptedSink(pub Arc<World>);

impl ScriptedSink {
    pub fn bad_records(&self) -> BadRecords {
        match self.0.scenario.on_bad {
            OnBad::SeparateStore => BadRecords::Store(Arc::new(self.clone())),
            OnBad::StoreInSink => BadRecords::StoreInSink,
            OnBad::Skip => BadRecords::Skip,
            OnBad::Stop => BadRecords::Stop,
        }
    }

    pub fn terms(&self) -> SinkTerms {
        let guarantee = match self.0.scenario.sink {
            SinkKind::StoresOffsets => Guarantee::ExactlyOnceWithStore(Arc::new(self.clone())),
            SinkKind::CommitsToSource => Guarantee::ExactlyOnceWithSource,
            SinkKind::Transactional => Guarantee::AtLeastOnce,
            SinkKind::ByRequest(limits) => Guarantee::AtLeastOnceByRequest(limits),
        };
        SinkTerms {
            guarantee,
            lanes: self.0.scenario.lanes,
        }
    }
}

#[async_trait]
impl Sink for ScriptedSink {
    async fn check(&self, _: &[&str]) -> Vec<Fault> {
        Vec::new()
    }

    async fn open(&self, _: &[&str]) -> Result<SinkTerms, Fault> {
        self.0.transmit("opening the sink").await?;
        Ok(self.terms())
    }

    fn writer(&self, _: usize) -> Box<dyn Writer + '_> {
        Box::new(ScriptedWriter {
            world: &self.0,
            staged: Staged::default(),
            first_append: None,
            early_fence: None,
        })
    }
}

/// Written, and not yet committed.
#[derive(Default)]
struct Staged {
    rows: Vec<Row>,
    letters: Vec<RecordId>,
    receipts: Vec<String>,
}

type OwnedFence = (OwnerToken, Vec<Advance>);

fn owned(fence: Option<Fence>) -> Option<OwnedFence> {
    fence.map(|fence| (fence.token, fence.advances.to_vec()))
}

struct ScriptedWriter<'a> {
    world: &'a Arc<World>,
    staged: Staged,
    first_append: Option<Instant>,
    /// The fence of the last `begin`.
    early_fence: Option<OwnedFence>,
}

#[async_trait]
impl Writer for ScriptedWriter<'_> {
    async fn begin<'a>(
        &'a mut self,
        input: AppendInput<'a>,
    ) -> Result<Box<dyn Append + 'a>, Fault> {
        // A sink that takes requests has nothing to begin or to commit.
        if !matches!(self.world.scenario.sink, SinkKind::ByRequest(_)) {
            self.world.transmit("the start of an append").await?;
        }
        self.early_fence = owned(input.fence);
        Ok(Box::new(ScriptedAppend {
            world: self.world,
            records: input.records.to_vec(),
            staged: Staged::default(),
            finished: &mut self.staged,
            first_append: &mut self.first_append,
        }))
    }

    fn commit_due(&self) -> CommitDue {
        match (self.world.scenario.commits, self.first_append) {
            (Commits::After(delay), Some(first)) => CommitDue::At(first + delay),
            _ => CommitDue::Now,
        }
    }

    async fn commit(&mut self, fence: Option<Fence<'_>>) -> Result<(), Fault> {
        let fence = match self.world.scenario.commits {
            Commits::EachAppendFencedFirst => self.early_fence.take(),
            _ => owned(fence),
        };
        let staged = std::mem::take(&mut self.staged);
        self.first_append = None;
        if let SinkKind::ByRequest(_) = self.world.scenario.sink {
            return commit(self.world, staged, fence);
        }
        let outcome = self
            .world
            .call("a commit", move |world| commit(world, staged, fence))
            .await;
        if outcome
            .as_ref()
            .is_err_and(|fault| fault.message.starts_with("the reply"))
        {
            self.world.reach(Event::LostCommitReply);
        }
        outcome
    }
}

fn commit(world: &World, staged: Staged, fence: Option<OwnedFence>) -> Result<(), Fault> {
    let mut state = world.state();
    if staged
        .receipts
        .iter()
        .any(|id| state.database.receipts.contains(id))
    {
        return Err(Fault::operator("a letter has a receipt already"));
    }
    let mut moved = Checkpoints::new();
    if let Some((token, advances)) = fence {
        let is_in_sink = matches!(world.scenario.sink, SinkKind::StoresOffsets);
        for Advance { split, from, to } in advances {
            let owners = if is_in_sink {
                &state.database.owners
            } else {
                &state.group.tokens
            };
            if owners.get(&split) != Some(&token) {
                state.events.insert(Event::StaleOwnerFenced);
                return Err(Fault::transient("another task owns the split"));
            }
            if is_in_sink && state.database.checkpoints.get(&split) != Some(&from) {
                return Err(Fault::transient(
                    "the stored checkpoint is not the expected one",
                ));
            }
            moved.insert(split, to);
        }
        let stored = if is_in_sink {
            &mut state.database.checkpoints
        } else {
            &mut state.group.committed
        };
        stored.extend(moved.clone());
    }
    drop(state);
    land(world, staged);
    model::check_checkpoints(world, &moved);
    Ok(())
}

fn land(
    world: &World,
    Staged {
        rows,
        letters,
        receipts,
    }: Staged,
) {
    if !rows.is_empty() || !letters.is_empty() {
        let shown = Vec::from_iter(rows.iter().map(|row| row.record));
        world.note(format_args!("rows {shown:?} and letters {letters:?} land"));
    }
    model::check_whole(world, &rows);
    let mut state = world.state();
    state.ever_committed.extend(
        rows.iter()
            .map(|row| row.record)
            .chain(letters.iter().copied()),
    );
    state.database.rows.extend(rows);
    state.database.letters.extend(letters);
    state.database.receipts.extend(receipts);
}

struct ScriptedAppend<'a> {
    world: &'a Arc<World>,
    records: Vec<Record<'a>>,
    staged: Staged,
    finished: &'a mut Staged,
    first_append: &'a mut Option<Instant>,
}

impl ScriptedAppend<'_> {
    fn has_defect(&self, index: usize, defect: Defect) -> bool {
        let Row { record, part } = row_of(&self.records[index]);
        part + 1 == self.world.scenario.records[record].parts && self.world.shows(record, defect)
    }
}

#[async_trait]
impl Append for ScriptedAppend<'_> {
    fn screened(&mut self) -> Vec<(usize, Screened)> {
        let bad = (0..self.records.len()).filter(|&index| self.has_defect(index, Defect::Screened));
        bad.map(|index| (index, Screened::Bad(cause()))).collect()
    }

    async fn write(&mut self, indices: &[usize], _: OriginCount) -> Result<(), WriteError> {
        self.world.transmit("a write").await?;
        let is_slow =
            |&index: &usize| self.world.scenario.records[id_of(&self.records[index])].is_slow;
        if indices.iter().any(is_slow) {
            sleep(Duration::from_millis(fastrand::u64(..200))).await;
        }
        if let Some(&bad) = indices
            .iter()
            .find(|&&index| self.has_defect(index, Defect::Refused))
        {
            self.world.reach(Event::Refusal);
            let culprit = match self.world.scenario.hints {
                Hints::None => Culprit::Unknown,
                Hints::Certain => Culprit::Certain(bad),
                Hints::Independent => {
                    let named = indices.iter().filter(|&&index| {
                        self.has_defect(index, Defect::Refused) && fastrand::bool()
                    });
                    Culprit::Independent(named.map(|&index| (index, cause())).collect())
                }
                Hints::RandomSuspects => Culprit::Suspects(
                    indices
                        .iter()
                        .copied()
                        .filter(|_| fastrand::bool())
                        .collect(),
                ),
            };
            return Err(WriteError::Refused {
                cause: cause(),
                culprit,
            });
        }
        let rows = Vec::from_iter(indices.iter().map(|&index| row_of(&self.records[index])));
        match self.world.scenario.sink {
            SinkKind::ByRequest(_) => land(
                self.world,
                Staged {
                    rows,
                    ..Staged::default()
                },
            ),
            _ => self.staged.rows.extend(rows),
        }
        Ok(self.world.transmit("the reply to a write").await?)
    }

    async fn store_letters(&mut self, letters: &[DeadLetter<'_>]) -> Result<(), Fault> {
        self.staged
            .letters
            .extend(letters.iter().map(|letter| id_of(&letter.record)));
        self.world.transmit("a write of letters").await
    }

    async fn store_receipts(&mut self, letter_ids: &[String]) -> Result<(), Fault> {
        self.staged.receipts.extend_from_slice(letter_ids);
        self.world.transmit("a write of receipts").await
    }

    async fn finish(self: Box<Self>) -> Result<(), Fault> {
        if self.first_append.is_some() {
            self.world.reach(Event::SeveralAppendsInACommit);
        }
        self.first_append.get_or_insert_with(Instant::now);
        self.finished.rows.extend(self.staged.rows);
        self.finished.letters.extend(self.staged.letters);
        self.finished.receipts.extend(self.staged.receipts);
        Ok(())
    }
}

#[async_trait]
impl OffsetStore for ScriptedSink {
    async fn read(&self) -> Result<Checkpoints, Fault> {
        self.0
            .call("a read of the checkpoints", |world| {
                Ok(world.state().database.checkpoints.clone())
            })
            .await
    }

    async fn claim(&self, splits: &[Split], token: OwnerToken) -> Result<Checkpoints, Fault> {
        let splits = splits.to_vec();
        let claim = move |world: &World| {
            let database = &mut world.state().database;
            database
                .owners
                .extend(splits.iter().map(|split| (split.clone(), token)));
            let mut claimed = database.checkpoints.clone();
            claimed.retain(|split, _| splits.contains(split));
            Ok(claimed)
        };
        self.0.call("a claim", claim).await
    }

    async fn set(&self, checkpoints: &Checkpoints, token: OwnerToken) -> Result<(), Fault> {
        let checkpoints = checkpoints.clone();
        let set = move |world: &World| {
            let database = &mut world.state().database;
            if checkpoints
                .keys()
                .any(|split| database.owners.get(split) != Some(&token))
            {
                return Err(Fault::transient("another task owns the split"));
            }
            database.checkpoints.extend(checkpoints);
            Ok(())
        };
        self.0.call("a write of the checkpoints", set).await
    }

    async fn clear(&self) -> Result<(), Fault> {
        self.0.state().database.checkpoints.clear();
        Ok(())
    }
}

#[async_trait]
impl DeadLetterStore for ScriptedSink {
    async fn store(&self, letters: &[DeadLetter<'_>]) -> Result<(), Fault> {
        let ids = Vec::from_iter(letters.iter().map(|letter| id_of(&letter.record)));
        let store = move |world: &World| {
            world.note(format_args!("letters {ids:?} land in their own store"));
            world.state().separate_letters.extend(ids);
            Ok(())
        };
        self.0
            .call("a dead letter", store)
            .await
            .inspect_err(|_| self.0.reach(Event::DeadLetterOutage))
    }
}
