//! How long the reader of the stream waits between two reads. Waking it costs the server CPU, so
//! after a small read it lets changes gather.

use std::time::Duration;

/// A read of less shows that the socket is empty.
const SMALL_READ_BYTES: usize = 16 << 10;
const SHORT_WAIT: Duration = Duration::from_millis(2);
/// For a busy stream on loopback, so that its small receive buffer fills and the server's writes are
/// joined. A Unix socket holds too few messages for it.
const LONG_WAIT: Duration = Duration::from_millis(20);
const BUSY_MESSAGES_A_MILLISECOND: u128 = 40;

pub(super) struct Pacing {
    is_loopback: bool,
    last_wait: Duration,
    messages_since_wait: usize,
}

impl Pacing {
    pub fn new(is_loopback: bool) -> Self {
        Self {
            is_loopback,
            last_wait: SHORT_WAIT,
            messages_since_wait: 0,
        }
    }

    /// The wait after a read that brought this much.
    pub fn wait_after(&mut self, messages: usize, bytes: usize) -> Duration {
        self.messages_since_wait += messages;
        if bytes >= SMALL_READ_BYTES {
            return Duration::ZERO;
        }
        let messages = std::mem::take(&mut self.messages_since_wait) as u128;
        let is_busy = messages >= BUSY_MESSAGES_A_MILLISECOND * self.last_wait.as_millis();
        self.last_wait = if is_busy && self.is_loopback {
            LONG_WAIT
        } else {
            SHORT_WAIT
        };
        self.last_wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_is_read_with_no_wait_and_only_a_busy_loopback_stream_waits_long() {
        let waits = |is_loopback| {
            let mut pacing = Pacing::new(is_loopback);
            [3, 500, 500, 3, 200, 100, 100]
                .map(|messages| pacing.wait_after(messages, messages * 80).as_millis())
        };
        assert_eq!(waits(true), [2, 0, 0, 20, 2, 20, 2]);
        assert_eq!(waits(false), [2, 0, 0, 2, 2, 2, 2]);
    }
}
