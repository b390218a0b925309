//! What the connectors of one host share: its cores, and the counts by which they scale their
//! buffers and waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Clone)]
pub struct Budget {
    cores: usize,
    uses_threads: bool,
    tasks: Arc<AtomicUsize>,
    busy_tasks: Arc<AtomicUsize>,
}

impl Budget {
    pub fn for_this_machine() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            uses_threads: true,
            ..Self::without_threads(cores)
        }
    }

    /// All work runs on the caller's runtime, so a simulation can repeat its order. Nothing may
    /// block.
    pub fn without_threads(cores: usize) -> Self {
        Self {
            cores,
            uses_threads: false,
            tasks: Arc::default(),
            busy_tasks: Arc::default(),
        }
    }

    pub fn cores(&self) -> usize {
        self.cores
    }

    pub fn uses_threads(&self) -> bool {
        self.uses_threads
    }

    /// How many tasks the host's running connectors have.
    pub fn tasks(&self) -> usize {
        self.tasks.load(Ordering::Relaxed)
    }

    /// How many tasks for each core have batches in flight, and at least 1. Each task's buffers
    /// shrink as this grows.
    pub fn crowding(&self) -> usize {
        let busy_tasks = self.busy_tasks.load(Ordering::Relaxed);
        busy_tasks.div_ceil(self.cores).max(1)
    }

    pub fn reserve_tasks(&self, count: usize) -> Reservation {
        Reservation::new(&self.tasks, count)
    }

    pub fn mark_busy(&self) -> Reservation {
        Reservation::new(&self.busy_tasks, 1)
    }
}

/// Adds to one of a [`Budget`]'s counts until it is dropped.
pub struct Reservation {
    counter: Arc<AtomicUsize>,
    count: usize,
}

impl Reservation {
    fn new(counter: &Arc<AtomicUsize>, count: usize) -> Self {
        counter.fetch_add(count, Ordering::Relaxed);
        Self {
            counter: counter.clone(),
            count,
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.counter.fetch_sub(self.count, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crowding_counts_the_busy_tasks_for_each_core() {
        let crowding = |cores: usize, busy_tasks: usize| {
            let budget = Budget::without_threads(cores);
            let held = Vec::from_iter((0..busy_tasks).map(|_| budget.mark_busy()));
            let crowding = budget.crowding();
            drop(held);
            assert_eq!(budget.crowding(), 1);
            crowding
        };
        let on_two_cores = [0, 1, 2, 3, 32].map(|busy_tasks| crowding(2, busy_tasks));
        assert_eq!(on_two_cores, [1, 1, 1, 2, 16]);
        assert_eq!([crowding(16, 16), crowding(16, 32)], [1, 2]);
    }
}
