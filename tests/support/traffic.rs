//! Numbered records at a steady rate, through any outage of the broker.

use std::sync::mpsc::{Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rdkafka::producer::FutureRecord;

use super::{Job, Message, await_stored};

pub struct Traffic {
    at_least: Sender<u64>,
    thread: JoinHandle<u64>,
}

impl Traffic {
    pub fn numbers(job: &Job) -> Self {
        Self::start(job, 1000, |n| serde_json::json!({"n": n}).into())
    }

    pub fn start(job: &Job, a_second: u64, record: fn(u64) -> Message) -> Self {
        let (topic, partitions, producer) =
            (job.name.clone(), job.kafka.partitions(&job.name) as u64, job.kafka.producer(&[]));
        let (at_least, end) = channel();
        let thread = std::thread::spawn(move || {
            let (started, mut sent, mut goal, mut deliveries) =
                (Instant::now(), 0, u64::MAX, std::collections::VecDeque::new());
            while sent < goal {
                std::thread::sleep(Duration::from_millis(20));
                goal = match end.try_recv() {
                    Ok(goal) => goal,
                    Err(TryRecvError::Disconnected) if goal == u64::MAX => 0,
                    Err(_) => goal,
                };
                while sent < started.elapsed().as_millis() as u64 * a_second / 1000 {
                    let Message { key, value, .. } = record(sent);
                    let record =
                        FutureRecord { key: key.as_ref(), payload: value.as_ref(), ..FutureRecord::to(&topic) };
                    deliveries.push_back(producer.send_result(record.partition((sent % partitions) as i32)).unwrap());
                    sent += 1;
                }
                let unchecked = if sent < goal { 120 * a_second as usize } else { 0 };
                for delivery in deliveries.drain(..deliveries.len().saturating_sub(unchecked)) {
                    await_stored(delivery);
                }
            }
            sent
        });
        Self { at_least, thread }
    }

    /// Goes on until `records` are sent, and returns how many were.
    pub fn end_after(self, records: u64) -> u64 {
        self.at_least.send(records).unwrap();
        self.thread.join().unwrap()
    }
}
