//! Bounds the bytes that librdkafka prefetches.
//!
//! Its own limit of bytes counts values alone, so only its limit of records holds back large keys
//! and headers. That limit is set from the size of the last records, and is never more than were
//! taken in a moment, since the next ones may be larger. With a stalled sink, fetching therefore
//! stops.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::bindings::{rd_kafka_conf, rd_kafka_conf_get, rd_kafka_conf_set};
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::client::context::Context;

const RECORDS: &CStr = c"queued.min.messages";
const KILOBYTES: &CStr = c"queued.max.messages.kbytes";
/// While the queue is at its limit, the next fetch waits for some milliseconds. A trickle stays
/// below this.
const MIN_RECORDS: usize = 16;
const WINDOW: Duration = Duration::from_millis(100);

pub(crate) struct PrefetchLimit {
    consumer: Arc<BaseConsumer<Context>>,
    /// As configured.
    max_records: usize,
    max_bytes: usize,
    /// The limit is divided by this.
    pub crowding: usize,
    record_bytes: usize,
    window_start: Instant,
    taken: usize,
    taken_in_last_window: usize,
    records: usize,
}

fn configured(consumer: &BaseConsumer<Context>, name: &CStr) -> usize {
    let mut text = [0_u8; 32];
    let mut size = text.len();
    // SAFETY: the client is alive, and librdkafka writes no more than `size` bytes.
    unsafe {
        rd_kafka_conf_get(
            rd_kafka_conf(consumer.client().native_ptr()),
            name.as_ptr(),
            text.as_mut_ptr().cast(),
            &mut size,
        )
    };
    let text = CStr::from_bytes_until_nul(&text)
        .ok()
        .and_then(|text| text.to_str().ok());
    text.and_then(|text| text.parse().ok())
        .expect("librdkafka has this number")
}

impl PrefetchLimit {
    pub fn new(consumer: Arc<BaseConsumer<Context>>) -> Self {
        let max_records = configured(&consumer, RECORDS);
        let max_bytes = configured(&consumer, KILOBYTES) << 10;
        let mut limit = Self {
            consumer,
            max_records,
            max_bytes,
            crowding: 1,
            record_bytes: 1,
            window_start: Instant::now(),
            taken: 0,
            taken_in_last_window: 0,
            records: max_records,
        };
        limit.refresh();
        limit
    }

    pub fn note_taken(&mut self, records: usize, some_sizes: impl ExactSizeIterator<Item = usize>) {
        let sampled = some_sizes.len();
        if let Some(mean) = some_sizes.sum::<usize>().checked_div(sampled) {
            self.record_bytes = mean.max(1);
        }
        self.taken += records;
        self.refresh();
    }

    /// For a time in which nobody calls [`Self::refresh`].
    pub fn lower(&mut self) {
        (self.taken, self.taken_in_last_window) = (0, 0);
        self.refresh();
    }

    /// To be called about every [`WINDOW`], also while no records are taken.
    pub fn refresh(&mut self) {
        if self.window_start.elapsed() >= WINDOW {
            self.window_start = Instant::now();
            self.taken_in_last_window = std::mem::take(&mut self.taken);
        }
        let by_rate = self.taken.max(self.taken_in_last_window);
        let alone = by_rate
            .min(self.max_bytes / self.record_bytes)
            .min(self.max_records);
        let wanted = (alone / self.crowding).max(MIN_RECORDS);
        let records = wanted.next_power_of_two().min(self.max_records);
        if std::mem::replace(&mut self.records, records) == records {
            return;
        }
        let text = CString::new(records.to_string()).expect("a number has no NUL");
        let mut problem = [0; 256];
        // SAFETY: librdkafka documents a client's configuration as read-only, and has no other way
        // to change this. The call stores one aligned `int`, which its threads only read, anew
        // before each fetch. Either value will do for them. The test of memory under large headers
        // fails if a later version stops reading it.
        unsafe {
            let config = rd_kafka_conf(self.consumer.client().native_ptr()).cast_mut();
            rd_kafka_conf_set(
                config,
                RECORDS.as_ptr(),
                text.as_ptr(),
                problem.as_mut_ptr(),
                problem.len(),
            );
        }
    }
}
