//! A connector's state, made up of the states of its parts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;

use crate::settings::Retry;
use crate::{Backoff, Fault, FaultKind, metrics};

/// In order of precedence: a connector shows the greatest among its parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Stopped,
    Standby,
    Running,
    Starting,
    Retrying,
    Failed,
}

impl State {
    const ALL: [Self; 6] = [Self::Stopped, Self::Standby, Self::Running, Self::Starting, Self::Retrying, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Standby => "standby",
            Self::Running => "running",
            Self::Starting => "starting",
            Self::Retrying => "retrying",
            Self::Failed => "failed",
        }
    }
}

pub struct Status {
    pub connector: String,
    parts: watch::Sender<BTreeMap<usize, State>>,
    reporters: AtomicUsize,
}

fn overall(parts: &BTreeMap<usize, State>) -> State {
    parts.values().copied().max().unwrap_or(State::Stopped)
}

impl Status {
    pub fn new(connector: &str) -> Arc<Self> {
        Arc::new(Self { connector: connector.into(), parts: watch::Sender::default(), reporters: AtomicUsize::new(0) })
    }

    pub fn state(&self) -> State {
        overall(&self.parts.borrow())
    }

    pub async fn failed(&self) {
        _ = self.parts.subscribe().wait_for(|parts| overall(parts) == State::Failed).await;
    }

    /// A new part, which is `Starting` until it reports otherwise.
    pub fn reporter(self: &Arc<Self>, retry: Retry) -> Reporter {
        let part = self.reporters.fetch_add(1, Ordering::Relaxed);
        self.set(part, State::Starting);
        Reporter { status: self.clone(), part, backoff: Backoff::new(retry) }
    }

    fn set(&self, part: usize, state: State) {
        self.parts.send_if_modified(|parts| {
            let before = overall(parts);
            parts.insert(part, state);
            let now = overall(parts);
            if now != before {
                for state in State::ALL {
                    metrics::STATE.with_label_values(&[&self.connector, state.name()]).set((state == now).into());
                }
                match now {
                    State::Standby => {
                        tracing::info!(connector = %self.connector, "standby: this host holds no partition")
                    }
                    State::Retrying | State::Failed => {}
                    _ => tracing::info!(connector = %self.connector, "{}", now.name()),
                }
            }
            now != before
        });
    }
}

/// The voice of one part of a connector.
pub struct Reporter {
    status: Arc<Status>,
    part: usize,
    backoff: Backoff,
}

impl Reporter {
    pub fn is_well(&self) -> bool {
        !self.backoff.is_waiting_out_a_fault()
    }

    pub fn well(&mut self, state: State) {
        self.backoff.reset();
        self.status.set(self.part, state);
    }

    /// Reports the fault, and returns how long to wait before the next try.
    pub fn fault(&mut self, mut fault: Fault) -> Duration {
        let wait = self.backoff.after(&mut fault);
        let (connector, retry_in) = (&self.status.connector, format!("{:.1}s", wait.as_secs_f64()));
        metrics::RETRIES.with_label_values(&[connector]).inc();
        match fault.kind {
            FaultKind::Transient => {
                tracing::warn!(%connector, %retry_in, "retrying: {fault}");
                self.status.set(self.part, State::Retrying);
            }
            FaultKind::Operator => {
                tracing::error!(%connector, %retry_in, "failed: {fault}");
                self.status.set(self.part, State::Failed);
            }
        }
        wait
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.status.set(self.part, State::Stopped);
    }
}
