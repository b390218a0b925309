//! The metrics of a connector's records. Their names are part of the public interface.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use headrace_core::Stage;
use headrace_core::metrics::{
    BulkHistogram, BulkHistogramVec, bulk_histogram, counter, gauge, histogram,
};
use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec};

const BY_CONNECTOR: &[&str] = &["connector"];

static READ: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "headrace_records_read_total",
        "Source records read and settled.",
        BY_CONNECTOR,
    )
});
static WRITTEN: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "headrace_records_written_total",
        "Source records that the sink took.",
        BY_CONNECTOR,
    )
});
static DROPPED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "headrace_records_dropped_total",
        "Source records left out on purpose.",
        BY_CONNECTOR,
    )
});
static DEAD_LETTERED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "headrace_records_dead_lettered_total",
        "Source records stored as dead letters.",
        &["connector", "stage"],
    )
});
pub(crate) static RETRIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "headrace_retries_total",
        "Faults that were followed by another try.",
        BY_CONNECTOR,
    )
});
pub(crate) static STATE: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    gauge(
        "headrace_connector_state",
        "1 for the state that the connector is in, else 0.",
        &["connector", "state"],
    )
});
static TRANSFORM_DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram(
        "headrace_transform_duration_seconds",
        "Time that one transform took for one batch.",
        BY_CONNECTOR,
    )
});
static WRITE_DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    histogram(
        "headrace_sink_write_duration_seconds",
        "Time from the start of a write to its commit.",
        BY_CONNECTOR,
    )
});
static LATENCY: LazyLock<BulkHistogramVec> = LazyLock::new(|| {
    bulk_histogram(
        "headrace_end_to_end_latency_seconds",
        "Time from a record's timestamp to its commit.",
    )
});

/// Source records, counted since the host first ran the connector.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub read: u64,
    pub written: u64,
    pub dropped: u64,
    pub dead_lettered: u64,
}

#[derive(Clone)]
pub struct ConnectorMetrics {
    read: IntCounter,
    written: IntCounter,
    dropped: IntCounter,
    dead_lettered: [IntCounter; Stage::ALL.len()],
    pub(crate) transform_duration: Histogram,
    write_duration: Histogram,
    latency: BulkHistogram,
}

impl ConnectorMetrics {
    /// Every series exists from the start, so that its first increase shows in `rate()`.
    pub(crate) fn new(connector: &str) -> Self {
        let labels = &[connector];
        RETRIES.with_label_values(labels);
        Self {
            read: READ.with_label_values(labels),
            written: WRITTEN.with_label_values(labels),
            dropped: DROPPED.with_label_values(labels),
            dead_lettered: Stage::ALL
                .map(|stage| DEAD_LETTERED.with_label_values(&[connector, stage.name()])),
            transform_duration: TRANSFORM_DURATION.with_label_values(labels),
            write_duration: WRITE_DURATION.with_label_values(labels),
            latency: LATENCY.of_connector(connector),
        }
    }

    pub fn totals(&self) -> Totals {
        Totals {
            read: self.read.get(),
            written: self.written.get(),
            dropped: self.dropped.get(),
            dead_lettered: self.dead_lettered.iter().map(IntCounter::get).sum(),
        }
    }

    /// `letters` is by [`Stage`]. The records that are neither written nor dead letters were
    /// dropped.
    pub(crate) fn count_records(
        &self,
        read: usize,
        written: usize,
        letters: [u64; Stage::ALL.len()],
    ) {
        self.read.inc_by(read as u64);
        self.written.inc_by(written as u64);
        self.dropped
            .inc_by((read - written) as u64 - letters.iter().sum::<u64>());
        for (counter, count) in self.dead_lettered.iter().zip(letters) {
            counter.inc_by(count);
        }
    }

    /// `timestamps` are those of the committed records, in milliseconds since 1970, each with
    /// its number of records.
    pub(crate) fn observe_commit(&self, took: Duration, timestamps: &[(i64, u64)]) {
        self.write_duration.observe(took.as_secs_f64());
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs_f64();
        let latency = |timestamp: i64| (now - timestamp as f64 / 1000.0).max(0.0);
        self.latency
            .observe(timestamps.iter().map(|&(at, count)| (latency(at), count)));
    }
}
