//! How long to wait after a fault.

use std::time::{Duration, Instant};

use crate::settings::Retry;
use crate::{Fault, FaultKind};

/// Doubling waits over one unbroken run of faults.
pub struct Backoff {
    retry: Retry,
    next: Duration,
    since: Option<Instant>,
}

impl Backoff {
    pub fn new(retry: Retry) -> Self {
        Self { retry, next: retry.initial.0, since: None }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.retry);
    }

    pub fn is_waiting_out_a_fault(&self) -> bool {
        self.since.is_some()
    }

    /// The wait before the next try. An outage that outlasts `give_up_after` becomes a matter for an operator.
    pub fn after(&mut self, fault: &mut Fault) -> Duration {
        let lasted = self.since.get_or_insert_with(Instant::now).elapsed();
        if let Some(limit) =
            self.retry.give_up_after.filter(|limit| lasted >= limit.0 && fault.kind == FaultKind::Transient)
        {
            fault.kind = FaultKind::Operator;
            fault.message = format!("still failing after {limit}: {}", fault.message);
        }
        let wait = self.next.min(self.retry.max.0);
        self.next = wait.saturating_mul(2);
        // Hosts that failed together should not return together.
        wait.mul_f64(0.75 + fastrand::f64() / 4.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Period;

    #[test]
    fn waits_double_up_to_the_maximum_and_start_again_after_a_success() {
        let mut backoff =
            Backoff::new(Retry { initial: Period::seconds(4), max: Period::seconds(20), give_up_after: None });
        for expected in [4.0, 8.0, 16.0, 20.0, 20.0] {
            let wait = backoff.after(&mut Fault::transient("down")).as_secs_f64();
            assert!((expected * 0.75..=expected).contains(&wait), "{wait} is not near {expected}");
        }
        backoff.reset();
        assert!(backoff.after(&mut Fault::transient("down")).as_secs() <= 4);
    }
}
