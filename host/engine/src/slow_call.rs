//! Reports a call to a source or a sink that takes long, and what it is waiting for.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use headrace_core::settings::Retry;
use headrace_core::wait;
use tokio::time::{Instant, sleep};

use crate::{Reporter, State, Status};

/// A call that takes this long puts the connector in the state `waiting`.
const REPORT_AFTER: Duration = Duration::from_secs(5);
const REFRESH_EVERY: Duration = Duration::from_secs(1);

impl Status {
    /// Awaits `work`. While that takes long, the connector is `waiting`. `call` names the work,
    /// such as "a write".
    pub async fn report_wait<T>(self: &Arc<Self>, call: &str, work: impl Future<Output = T>) -> T {
        let watched = async {
            tokio::select! {
                biased;
                outcome = work => outcome,
                never = self.keep_reporting(call) => match never {},
            }
        };
        wait::track(watched).await
    }

    /// The connector is `waiting` for as long as its source has an obstacle. `reporter` is kept
    /// between calls.
    pub(crate) fn report_obstacle(
        self: &Arc<Self>,
        reporter: &mut Option<Reporter>,
        obstacle: Option<String>,
    ) {
        let Some(obstacle) = obstacle else {
            *reporter = None;
            return;
        };
        let reporter = reporter.get_or_insert_with(|| {
            tracing::warn!(connector = %self.connector, "waiting: {obstacle}");
            self.fault_reporter(Retry::default())
        });
        reporter.waiting(obstacle);
    }

    async fn keep_reporting(self: &Arc<Self>, call: &str) -> Infallible {
        let started = Instant::now();
        sleep(REPORT_AFTER).await;
        let mut reporter = self.fault_reporter(Retry::default());
        let mut logged = String::new();
        loop {
            let awaited = wait::awaited();
            let message = format!(
                "{call} has waited {}s for {awaited}",
                started.elapsed().as_secs()
            );
            if awaited != logged && self.state() <= State::Waiting {
                tracing::warn!(connector = %self.connector, "waiting: {message}");
                logged = awaited;
            }
            reporter.waiting(message);
            sleep(REFRESH_EVERY).await;
        }
    }
}
