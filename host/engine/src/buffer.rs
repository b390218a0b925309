//! How much a task may have in flight before the loop stops polling.

use headrace_core::Batch;
use headrace_core::settings::BatchLimits;

pub(crate) const MAX_LANES_BY_CORES: usize = 4;
/// A task always gets at least 1/64 of its usual buffer, so stalled connectors cannot starve it.
const MAX_BUFFER_DIVISOR: usize = 64;

/// The weight that a task may have in flight, at this [`crowding`](headrace_core::Budget::crowding).
pub(crate) fn buffer_size(limits: BatchLimits, lanes: usize, crowding: usize) -> usize {
    // Each lane fills one write while it makes another.
    let usual = 2 * lanes.min(MAX_LANES_BY_CORES) * limits.bytes.0;
    // With a smaller buffer, a lane that lingers would wait for a full write that can never come.
    let divisor = if limits.linger.0.is_zero() {
        // It falls twice as fast as the task's share, since other tasks keep the sink busy.
        2 * crowding - 1
    } else {
        1
    };
    (usual / divisor.clamp(1, MAX_BUFFER_DIVISOR)).max(1)
}

/// How much of one write a batch takes up, in bytes, by whichever of the two limits it comes closer
/// to.
pub(crate) fn weight(limits: BatchLimits, batch: &Batch) -> usize {
    let bytes_per_record = (limits.bytes.0 / limits.records).max(1);
    batch.peak_bytes().max(batch.records() * bytes_per_record)
}

#[cfg(test)]
mod tests {
    use super::*;
    use headrace_core::settings::{Period, Size};

    #[test]
    fn the_buffers_of_busy_tasks_shrink_down_to_a_limit_unless_they_linger() {
        let limits = BatchLimits {
            bytes: Size(600),
            ..BatchLimits::default()
        };
        let sizes = [1, 2, 13, 33, 1000].map(|crowding| buffer_size(limits, 2, crowding));
        assert_eq!(sizes, [2400, 800, 96, 37, 37]);
        let lingering = BatchLimits {
            linger: Period::seconds(1),
            ..limits
        };
        assert_eq!(buffer_size(lingering, 2, 1000), 2400);
        let tiny = BatchLimits {
            bytes: Size(1),
            ..limits
        };
        assert_eq!(buffer_size(tiny, 1, 1000), 1);
    }
}
