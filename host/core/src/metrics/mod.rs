//! Registers metrics, and removes the series of a connector that is gone.

mod bulk_histogram;

use std::collections::HashMap;
use std::sync::Mutex;

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts};

pub use self::bulk_histogram::{BulkHistogram, BulkHistogramVec};

const SECONDS: &[f64] = &[
    0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
    30.0, 60.0, 300.0, 3600.0,
];

/// Removes one metric's series of a connector.
type Eraser = Box<dyn Fn(&str) + Send>;

static ERASERS: Mutex<Vec<Eraser>> = Mutex::new(Vec::new());

fn registered<B: MetricVecBuilder + 'static>(
    metric: prometheus::Result<MetricVec<B>>,
) -> MetricVec<B> {
    let metric = metric.expect("metric names are valid");
    prometheus::register(Box::new(metric.clone())).expect("each metric is registered once");
    let erased = metric.clone();
    ERASERS.lock().unwrap().push(Box::new(move |connector| {
        for series in erased
            .collect()
            .iter()
            .flat_map(|family| family.get_metric())
        {
            let labels: HashMap<_, _> = series
                .get_label()
                .iter()
                .map(|label| (label.name(), label.value()))
                .collect();
            if labels.get("connector") == Some(&connector) {
                _ = erased.remove(&labels);
            }
        }
    }));
    metric
}

/// Removes every series of a connector that has been removed.
pub fn forget(connector: &str) {
    ERASERS
        .lock()
        .unwrap()
        .iter()
        .for_each(|erase| erase(connector));
}

pub fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    registered(IntCounterVec::new(Opts::new(name, help), labels))
}

pub fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    registered(IntGaugeVec::new(Opts::new(name, help), labels))
}

pub fn histogram(name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    registered(HistogramVec::new(
        HistogramOpts::new(name, help).buckets(SECONDS.to_vec()),
        labels,
    ))
}

/// Its only label is `connector`.
pub fn bulk_histogram(name: &str, help: &str) -> BulkHistogramVec {
    let metric = BulkHistogramVec::new(name, help);
    prometheus::register(Box::new(metric.clone())).expect("each metric is registered once");
    let erased = metric.clone();
    let erase = move |connector: &str| erased.remove(connector);
    ERASERS.lock().unwrap().push(Box::new(erase));
    metric
}
