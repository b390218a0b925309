//! The queue of fetched records, kept apart from the consumer's own queue of events.
//!
//! Apart, records can be taken a thousand at a time, and backpressure is simply not taking any
//! while the consumer goes on polling. The Rust binding offers neither, and it panics on a header
//! name that is not UTF-8.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use headrace_core::{Datum, Format, Header, Headers, Offset, Partition, Record};
use rdkafka::bindings::*;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use tokio::sync::Notify;

use crate::client::context::Context;
use crate::client::prefetch_limit::PrefetchLimit;

const SIZES_SAMPLED: usize = 8;
const SMALLEST_PAGE: usize = 4096;

pub(crate) struct Prefetch {
    consumer: Arc<BaseConsumer<Context>>,
    queue: *mut rd_kafka_queue_t,
    pub limit: PrefetchLimit,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl Send for Prefetch {}

/// Called whenever the queue ceases to be empty.
extern "C" fn wake(_: *mut rd_kafka_t, wakeup: *mut c_void) {
    // SAFETY: this is the pointer that `Prefetch::new` gave, and the callback is removed before
    // that is released.
    unsafe { &*wakeup.cast::<Notify>() }.notify_one();
}

impl Prefetch {
    pub fn new(consumer: Arc<BaseConsumer<Context>>) -> Self {
        // SAFETY: `consumer` keeps the client and its context alive for as long as the queue.
        unsafe {
            let queue = rd_kafka_queue_new(consumer.client().native_ptr());
            rd_kafka_queue_cb_event_enable(
                queue,
                Some(wake),
                Arc::as_ptr(&consumer.context().wakeup).cast_mut().cast(),
            );
            Self {
                limit: PrefetchLimit::new(consumer.clone()),
                consumer,
                queue,
            }
        }
    }

    /// Sends a partition's records here. All partitions share one limit on what is prefetched.
    pub fn receive(&self, partition: &Partition) -> KafkaResult<()> {
        let topic = CString::new(&*partition.topic)?;
        // SAFETY: forwarding takes references of its own, so the handle on the partition's queue
        // can go.
        unsafe {
            let source = rd_kafka_queue_get_partition(
                self.consumer.client().native_ptr(),
                topic.as_ptr(),
                partition.number,
            );
            if source.is_null() {
                return Err(KafkaError::MessageConsumption(
                    RDKafkaErrorCode::UnknownPartition,
                ));
            }
            rd_kafka_queue_forward(source, self.queue);
            rd_kafka_queue_destroy(source);
        }
        Ok(())
    }

    /// Waits up to `timeout` for one message, and takes it with those behind it, `most` in all.
    pub fn take(&mut self, most: usize, timeout: Duration) -> Messages {
        let mut messages = Vec::<Message>::with_capacity(most);
        for (up_to, milliseconds) in [(1, timeout.as_millis() as i32), (most, 0)] {
            // SAFETY: `Message` is a bare pointer, and librdkafka fills no more of the spare
            // capacity than it is told.
            unsafe {
                let spare = messages.as_mut_ptr().add(messages.len()).cast();
                let taken = rd_kafka_consume_batch_queue(
                    self.queue,
                    milliseconds,
                    spare,
                    up_to - messages.len(),
                );
                messages.set_len(messages.len() + taken.max(0) as usize);
            }
        }
        let sample = messages.iter().step_by(messages.len() / SIZES_SAMPLED + 1);
        self.limit
            .note_taken(messages.len(), sample.map(Message::size_with_headers));
        Messages {
            all: messages,
            _consumer: self.consumer.clone(),
        }
    }
}

impl Drop for Prefetch {
    fn drop(&mut self) {
        // SAFETY: the queue is ours, and is destroyed here alone. The callback runs under the lock
        // that removes it.
        unsafe {
            rd_kafka_queue_cb_event_enable(self.queue, None, ptr::null_mut());
            rd_kafka_queue_destroy(self.queue);
        }
    }
}

/// Keeps the consumer alive for as long as its messages.
pub(crate) struct Messages {
    all: Vec<Message>,
    _consumer: Arc<BaseConsumer<Context>>,
}

impl Deref for Messages {
    type Target = [Message];

    fn deref(&self) -> &[Message] {
        &self.all
    }
}

/// A record, an error, or the end of a partition.
#[repr(transparent)]
pub(crate) struct Message(*mut rd_kafka_message_t);

// SAFETY: a message has one owner, and librdkafka lets any thread read and destroy it.
unsafe impl Send for Message {}

impl Message {
    fn raw(&self) -> &rd_kafka_message_t {
        // SAFETY: the pointer is valid until the drop.
        unsafe { &*self.0 }
    }

    /// # Safety
    /// `start` is null, or `length` bytes that the message owns.
    unsafe fn bytes(&self, start: *const c_void, length: usize) -> Option<&[u8]> {
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
    }

    pub fn error(&self) -> Option<RDKafkaErrorCode> {
        let code = self.raw().err;
        (code != rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| code.into())
    }

    pub fn is_from_the_partition_of(&self, other: &Self) -> bool {
        (self.raw().rkt, self.raw().partition) == (other.raw().rkt, other.raw().partition)
    }

    pub fn partition(&self) -> Option<Partition> {
        let raw = self.raw();
        // SAFETY: the message holds a reference to its topic.
        let topic = (!raw.rkt.is_null())
            .then(|| unsafe { CStr::from_ptr(rd_kafka_topic_name(raw.rkt)) })?;
        Some(Partition::new(&topic.to_string_lossy(), raw.partition))
    }

    pub fn offset(&self) -> Offset {
        Offset(self.raw().offset)
    }

    /// The bytes of key and value; of an error, those of its text.
    pub fn size(&self) -> usize {
        self.raw().key_len + self.raw().len
    }

    fn size_with_headers(&self) -> usize {
        self.size()
            + self
                .headers()
                .map(|(name, value)| name.count_bytes() + value.map_or(0, <[u8]>::len))
                .sum::<usize>()
    }

    /// That of the leader that wrote the record.
    pub fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: the pointer is valid until the drop.
        Some(unsafe { rd_kafka_message_leader_epoch(self.0) })
            .filter(|&epoch| epoch >= 0 && self.error().is_none())
    }

    /// Whether it is known to have no headers. librdkafka would allocate a parser to find that out.
    fn lacks_headers(&self) -> bool {
        let raw = self.raw();
        // In Kafka's record format 2, which brought epochs and headers, the count of headers follows
        // the value. A record of an older format has no headers, whatever follows it.
        if raw.payload.is_null() || raw.len == 0 || self.leader_epoch().is_none() {
            return false;
        }
        let count = raw.payload.cast::<u8>().wrapping_add(raw.len);
        // SAFETY: a value that is not empty points into its record, in a buffer that the message
        // keeps alive. Even if that buffer ends with the value, the byte is on a page of it. The test
        // `headers_are_found_beside_every_kind_of_value` fails if a later version copies values.
        !count.addr().is_multiple_of(SMALLEST_PAGE) && unsafe { count.read_volatile() } == 0
    }

    fn headers(&self) -> impl Iterator<Item = (&CStr, Option<&[u8]>)> {
        let mut headers = ptr::null_mut();
        // SAFETY: every pointer comes from the message, which owns what it points to and outlives
        // the iterator.
        unsafe {
            let has_headers = !self.lacks_headers()
                && self.error().is_none()
                && rd_kafka_message_headers(self.0, &mut headers)
                    == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
            let count = if has_headers {
                rd_kafka_header_cnt(headers)
            } else {
                0
            };
            (0..count).map(move |index| {
                let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
                rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut length);
                (CStr::from_ptr(name), self.bytes(value, length))
            })
        }
    }

    /// The headers are packed into `scratch`. Bytes of a name that are not UTF-8 become U+FFFD, as
    /// in Java.
    #[inline]
    pub fn record<'a>(&'a self, topic: &'a str, scratch: &'a mut Vec<u8>) -> Record<'a> {
        let raw = self.raw();
        scratch.clear();
        for (name, value) in self.headers() {
            Header {
                name: &name.to_string_lossy(),
                value,
            }
            .pack(scratch);
        }
        // SAFETY: every pointer comes from the message, which owns what it points to and outlives
        // the record.
        unsafe {
            let datum = |bytes| Datum::new(Format::Bytes, bytes);
            Record {
                topic,
                partition: raw.partition,
                offset: self.offset(),
                timestamp: Some(rd_kafka_message_timestamp(self.0, ptr::null_mut()))
                    .filter(|&time| time != -1),
                key: self.bytes(raw.key, raw.key_len).map(datum),
                value: self.bytes(raw.payload, raw.len).map(datum),
                headers: Headers::parse(scratch).expect("the headers were packed just now"),
            }
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: the message is ours, and is destroyed here alone.
        unsafe { rd_kafka_message_destroy(self.0) }
    }
}
