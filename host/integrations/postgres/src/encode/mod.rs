//! Turns records into what a write sends: [`Tuples`] for a binary COPY, and otherwise [`Rows`].

mod array;
mod binary;
mod envelope;
mod fields;
mod geometry;
mod number;
mod plan;
#[cfg(test)]
mod plan_tests;
mod rows;
mod structured;
mod text;
mod time;
mod time_spelling;
mod tuple_builder;
mod tuples;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use self::array::BinaryParameter;
pub(crate) use self::rows::Rows;
pub(crate) use self::text::TextEncoder;
pub(crate) use self::tuples::{TableTuples, Tuples};
use crate::target::Target;

/// The most names of unknown fields that are told apart.
pub(crate) const MAX_UNKNOWN_NAMES: usize = 1000;

/// By name, how often a field was left out.
pub(crate) type Ignored = BTreeMap<String, u64>;

/// How the text of a cell is to be read and compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TextForm {
    /// It is the only text form of its value, so equal values have equal texts.
    Canonical,
    Plain,
    /// It may name a zone, which the parser of `timestamp` would drop.
    Zoned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cell {
    Missing,
    Null,
    Text {
        start: u32,
        end: u32,
        form: TextForm,
    },
}

impl Cell {
    /// Whether two rows lack the same columns.
    pub fn are_missing_alike(a: &[Self], b: &[Self]) -> bool {
        a.iter()
            .zip(b)
            .all(|(a, b)| (*a == Self::Missing) == (*b == Self::Missing))
    }
    pub fn form(self) -> Option<TextForm> {
        if let Self::Text { form, .. } = self {
            Some(form)
        } else {
            None
        }
    }
}

/// The tables of some records.
#[derive(Default)]
pub(crate) struct Routing<'a> {
    pub targets: Vec<Arc<Target>>,
    /// It lacks a topic whose table cannot be created from these records, or which has only
    /// tombstones to skip.
    target_of: BTreeMap<&'a str, usize>,
    /// The topics that a transform has made, and of which no table's name can be made, each with
    /// the reason.
    pub unnameable: BTreeMap<&'a str, String>,
}

impl<'a> Routing<'a> {
    pub fn add(&mut self, topic: &'a str, target: Arc<Target>) {
        let known = self
            .targets
            .iter()
            .position(|known| known.table.oid == target.table.oid);
        self.target_of
            .insert(topic, known.unwrap_or(self.targets.len()));
        self.targets.extend(known.is_none().then_some(target));
    }

    /// The index of this very target.
    pub fn position(&self, target: &Arc<Target>) -> Option<usize> {
        self.targets.iter().position(|it| Arc::ptr_eq(it, target))
    }
}
