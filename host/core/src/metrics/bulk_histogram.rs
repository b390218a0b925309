//! A histogram that takes a value together with how often it occurred. The `prometheus` crate's
//! would search its buckets once for every record.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use prometheus::core::{Collector, Desc};
use prometheus::proto::{self, MetricFamily};

use super::SECONDS;

#[derive(Clone)]
pub struct BulkHistogramVec {
    description: Desc,
    by_connector: Arc<Mutex<BTreeMap<String, BulkHistogram>>>,
}

#[derive(Clone, Default)]
pub struct BulkHistogram(Arc<Mutex<Observations>>);

#[derive(Default)]
struct Observations {
    /// For each of [`SECONDS`], and lastly for what is greater than them all.
    counts: [u64; SECONDS.len() + 1],
    sum: f64,
}

impl BulkHistogram {
    /// Takes values in seconds, each with its count.
    pub fn observe(&self, values: impl Iterator<Item = (f64, u64)>) {
        let mut observations = self.0.lock().unwrap();
        for (value, count) in values {
            observations.counts[SECONDS.partition_point(|&bound| bound < value)] += count;
            observations.sum += value * count as f64;
        }
    }

    fn series(&self, connector: &str) -> proto::Metric {
        let observations = self.0.lock().unwrap();
        let (mut buckets, mut total) = (Vec::new(), 0);
        for (&bound, count) in SECONDS.iter().zip(observations.counts) {
            total += count;
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(total);
            buckets.push(bucket);
        }
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(buckets);
        histogram.set_sample_count(observations.counts.iter().sum());
        histogram.set_sample_sum(observations.sum);

        let mut label = proto::LabelPair::default();
        label.set_name("connector".into());
        label.set_value(connector.into());
        let mut series = proto::Metric::from_label(vec![label]);
        series.set_histogram(histogram);
        series
    }
}

impl BulkHistogramVec {
    pub(super) fn new(name: &str, help: &str) -> Self {
        let labels = vec!["connector".into()];
        let description = Desc::new(name.into(), help.into(), labels, Default::default());
        Self {
            description: description.expect("metric names are valid"),
            by_connector: Arc::default(),
        }
    }

    pub fn of_connector(&self, connector: &str) -> BulkHistogram {
        let mut all = self.by_connector.lock().unwrap();
        all.entry(connector.into()).or_default().clone()
    }

    pub(super) fn remove(&self, connector: &str) {
        self.by_connector.lock().unwrap().remove(connector);
    }
}

impl Collector for BulkHistogramVec {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.description]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let all = self.by_connector.lock().unwrap();
        let mut family = MetricFamily::default();
        family.set_name(self.description.fq_name.clone());
        family.set_help(self.description.help.clone());
        family.set_field_type(proto::MetricType::HISTOGRAM);
        family.set_metric(all.iter().map(|(name, it)| it.series(name)).collect());
        vec![family]
    }
}

#[cfg(test)]
mod tests {
    use prometheus::{HistogramOpts, HistogramVec, TextEncoder};

    use super::*;

    #[test]
    fn it_is_scraped_just_as_the_librarys_histogram_of_the_same_values() {
        let values = [(0.0, 2), (0.25, 3), (0.375, 1), (3600.0, 1), (4096.0, 5)];
        let ours = BulkHistogramVec::new("seconds", "Help.");
        ours.of_connector("a").observe(values.into_iter());
        let options = HistogramOpts::new("seconds", "Help.").buckets(SECONDS.to_vec());
        let theirs = HistogramVec::new(options, &["connector"]).unwrap();
        for (value, count) in values {
            (0..count).for_each(|_| theirs.with_label_values(&["a"]).observe(value));
        }
        let [ours, theirs] = [ours.collect(), theirs.collect()]
            .map(|families| TextEncoder::new().encode_to_string(&families).unwrap());
        assert_eq!(ours, theirs);
    }
}
