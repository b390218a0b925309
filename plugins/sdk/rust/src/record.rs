//! The record that a transform takes and returns.

use std::rc::Rc;

use crate::{Data, Headers};

/// Cloning one is cheap. `Record::default()` makes an empty one for a unit test.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Record {
    /// Changing it sends the record to another topic or table.
    pub topic: Rc<str>,
    /// Where the source record was read. A change has no effect.
    pub partition: i32,
    /// Where the source record was read. A change has no effect.
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    pub key: Data,
    /// Null in a tombstone.
    pub value: Data,
    pub headers: Headers,
}

/// What a transform may return: the records that take the place of its input.
pub trait Outcome {
    fn into_records(self) -> impl Iterator<Item = Record>;
}

impl Outcome for Record {
    fn into_records(self) -> impl Iterator<Item = Record> {
        std::iter::once(self)
    }
}

impl Outcome for Option<Record> {
    fn into_records(self) -> impl Iterator<Item = Record> {
        self.into_iter()
    }
}

impl Outcome for Vec<Record> {
    fn into_records(self) -> impl Iterator<Item = Record> {
        self.into_iter()
    }
}
