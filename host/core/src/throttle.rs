//! Keeps a source of log lines from flooding the log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

const LINES: u32 = 10;
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Throttle(Mutex<Window>);

#[derive(Default)]
struct Window {
    opened: Option<Instant>,
    admitted: u32,
    held_back: u64,
}

impl Throttle {
    /// If a line may be logged now, the number held back since the last one.
    pub fn admit(&self) -> Option<u64> {
        let mut window = self.0.lock().ok()?;
        if window.opened.is_none_or(|opened| opened.elapsed() >= PERIOD) {
            (window.opened, window.admitted) = (Some(Instant::now()), 0);
        }
        if window.admitted == LINES {
            window.held_back += 1;
            return None;
        }
        window.admitted += 1;
        Some(std::mem::take(&mut window.held_back))
    }
}
