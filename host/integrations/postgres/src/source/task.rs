//! The source's one task. It stands by until this host is the owner, and then reads.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use headrace_core::{
    Assignment, Checkpoints, Claim, Fault, Interruption, OffsetStore, Source, SourceTask, Split,
    StartingPoint,
};

use super::PostgresSource;
use super::capture_reader::CaptureStart;
use super::ownership::{Ownership, Role};
use super::polling::{PollReader, PollSetup};
use super::reading::{ReadProgress, Reader, Reading};
use super::session::Session;
use super::setup::Setup;
use crate::connect::Purpose;

pub(super) struct PostgresTask {
    source: Arc<PostgresSource>,
    ownership: Option<Ownership>,
    /// The role that the engine knows of.
    role: Role,
    /// What one step of the start leaves for the next.
    step: Option<(Session, Step)>,
    splits: Vec<Split>,
    start: Checkpoints,
}

enum Step {
    CaptureFound(Box<Setup>),
    CaptureChosen(Box<CaptureStart>),
    Polling(Box<PollSetup>),
}

fn out_of_turn() -> Fault {
    Fault::operator("a fault in Headrace itself, worth reporting: a task was started out of turn")
}

impl PostgresTask {
    pub fn new(source: Arc<PostgresSource>) -> Self {
        Self {
            source,
            ownership: None,
            role: Role::Standby,
            step: None,
            splits: Vec::new(),
            start: Checkpoints::new(),
        }
    }
}

#[async_trait]
impl SourceTask for PostgresTask {
    async fn next_assignment(&mut self) -> Result<Assignment, Interruption> {
        let source = &self.source;
        let ownership = match &self.ownership {
            Some(ownership) => ownership,
            None => {
                let ownership = Ownership::contend(
                    &source.dialer,
                    source.lock.clone(),
                    source.connector.clone(),
                );
                self.ownership.insert(ownership.await?)
            }
        };
        self.role = ownership.role();
        match &self.role {
            Role::Lost(fault) => return Err(Interruption::Reconnect(fault.clone())),
            Role::Standby => {
                return Ok(Assignment {
                    splits: Vec::new(),
                    topics: Vec::new(),
                });
            }
            Role::Owner => {}
        }
        let mut session = Session::open(&source.dialer, Purpose::Queries).await?;
        source.lock.end_workers(&mut session).await?;
        let (topics, step);
        if source.settings.polls() {
            let setup = PollSetup::load(source, &mut session).await?;
            source.report(&setup.findings)?;
            self.splits = setup.splits();
            topics = source.topics_of(&setup.server, &setup.tables);
            step = Step::Polling(Box::new(setup));
        } else {
            let setup = Setup::load(source, &mut session).await?;
            source.report(&setup.findings)?;
            self.splits = vec![source.split()];
            topics = source.topics_of(&setup.server, &setup.tables);
            step = Step::CaptureFound(Box::new(setup));
        }
        self.step = Some((session, step));
        Ok(Assignment {
            splits: self.splits.clone(),
            topics,
        })
    }

    async fn choose_start(&mut self, claim: &Claim) -> Result<StartingPoint, Interruption> {
        let source = &self.source;
        let (mut session, step) = self.step.take().ok_or_else(out_of_turn)?;
        let stored = match &claim.stored {
            Some(stored) => stored.clone(),
            None => source.bookkeeping.claim(&self.splits, claim.token).await?,
        };
        let mut behind = BTreeSet::new();
        let step = match step {
            Step::CaptureFound(setup) => {
                source
                    .refuse_loop(&mut session, &setup.server, &setup.tables)
                    .await?;
                let start = CaptureStart::choose(source, &mut session, *setup, &stored).await?;
                behind.extend(start.is_behind().then(|| source.split()));
                self.start = Checkpoints::from([(source.split(), start.position.encode())]);
                Step::CaptureChosen(Box::new(start))
            }
            Step::Polling(setup) => {
                source
                    .refuse_loop(&mut session, &setup.server, &setup.tables)
                    .await?;
                self.start = setup.starting_points(source, &mut session, &stored).await?;
                behind = setup.behind(source, &mut session, &self.start).await?;
                Step::Polling(setup)
            }
            Step::CaptureChosen(_) => return Err(out_of_turn().into()),
        };
        if claim.stored.is_none() {
            source.bookkeeping.set(&self.start, claim.token).await?;
        }
        self.step = Some((session, step));
        Ok(StartingPoint {
            checkpoints: self.start.clone(),
            behind,
        })
    }

    async fn start<'a>(&'a mut self, claim: &Claim) -> Result<Box<dyn Source + 'a>, Interruption> {
        let (source, is_exactly_once) = (self.source.clone(), claim.stored.is_some());
        let reader: Box<dyn Reader> = match self.step.take() {
            Some((session, Step::CaptureChosen(start))) => {
                Box::new(start.start(source, session, is_exactly_once).await?)
            }
            Some((session, Step::Polling(setup))) => {
                Box::new(PollReader::start(source, session, *setup, &self.start).await?)
            }
            _ => return Err(out_of_turn().into()),
        };
        let ownership = self.ownership.as_ref().ok_or_else(out_of_turn)?;
        let own_claim = Some(claim.token).filter(|_| !is_exactly_once);
        Ok(Box::new(Reading::new(
            &self.source,
            ownership,
            reader,
            own_claim,
            self.start.clone(),
        )))
    }

    async fn keep_alive(&mut self) -> Interruption {
        let Some(ownership) = &mut self.ownership else {
            return std::future::pending().await;
        };
        match ownership.role_after(&self.role).await {
            Role::Lost(fault) => Interruption::Reconnect(fault),
            Role::Owner | Role::Standby => Interruption::Reassign,
        }
    }

    async fn close(self: Box<Self>) {
        *self.source.read_progress.lock().unwrap() = ReadProgress::default();
    }
}
