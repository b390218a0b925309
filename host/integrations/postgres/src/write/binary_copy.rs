//! Appends by binary COPY, from tuples that were made ahead.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use headrace_core::{Encoded, Screened};
use tokio_postgres::error::DbError;
use tokio_postgres::types::Type;

use super::UNDO;
use super::order::may_overtake;
use crate::connect::Session;
use crate::encode::{BinaryParameter, Ignored, Routing, TableTuples, Tuples};
use crate::error::Failure;
use crate::name::list;
use crate::target::Target;

/// The signature, no flags and no extension.
const HEADER: Bytes = Bytes::from_static(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0");
const TRAILER: Bytes = Bytes::from_static(&(-1_i16).to_be_bytes());
/// These share one statement's time limit.
const TRIES_A_ROUND_TRIP: usize = 100;

/// The tuples of all the records in one transaction.
pub(crate) struct BinaryCopy<'a> {
    /// Each with the index of its first record.
    parts: Vec<(usize, &'a Tuples)>,
    /// Each with its statement.
    targets: Vec<(&'a Arc<Target>, String)>,
}

impl<'a> BinaryCopy<'a> {
    /// `None` unless the parts were made for these very targets, and one COPY into each can write
    /// them in any order.
    pub fn of(encoded: &[(usize, &'a Encoded)], routing: &Routing) -> Option<Self> {
        let targets = &routing.targets;
        let mut parts = Vec::new();
        for &(first, part) in encoded {
            parts.push((first, part.data.downcast_ref::<Tuples>()?));
        }
        let is_outdated = parts
            .iter()
            .flat_map(|(_, part)| &part.targets)
            .any(|used| routing.position(used).is_none());
        let overtakes_all = |target: &Arc<Target>| {
            targets
                .iter()
                .all(|other| Arc::ptr_eq(target, other) || may_overtake(target, other, false))
        };
        if parts.is_empty() || is_outdated || !targets.iter().all(overtakes_all) {
            return None;
        }

        // One COPY has one list of columns.
        let mut first_tuples = vec![None; targets.len()];
        for tuples in parts.iter().flat_map(|(_, part)| &part.tables) {
            let first = first_tuples[routing.position(&tuples.target)?].get_or_insert(tuples);
            if first.columns != tuples.columns {
                return None;
            }
        }
        let mut statements = Vec::new();
        for tuples in first_tuples.into_iter().flatten() {
            statements.push((
                &tuples.target,
                tuples.target.table.copy(&tuples.columns) + " (FORMAT binary)",
            ));
        }
        Some(Self {
            parts,
            targets: statements,
        })
    }

    pub fn screened(&self) -> impl Iterator<Item = (usize, Screened)> {
        let of_each = self.parts.iter();
        of_each.flat_map(|&(first, part)| {
            part.screened
                .iter()
                .map(move |(at, screened)| (first + at, screened.clone()))
        })
    }

    pub fn ignored(&self) -> impl Iterator<Item = (&'a Arc<Target>, &'a Ignored)> {
        self.parts
            .iter()
            .flat_map(|(_, part)| &part.tables)
            .map(|tuples| (&tuples.target, &tuples.ignored))
    }

    /// `indices` ascend. `sent` is left with those of the last COPY, one for each of its lines.
    pub async fn copy(
        &self,
        session: &Session,
        indices: &[usize],
        sent: &mut Vec<usize>,
    ) -> Result<(), Failure> {
        for (target, sql) in &self.targets {
            let (lines, chunks) = self.choose(target, indices);
            if !lines.is_empty() {
                *sent = lines;
                session
                    .copy(sql, [HEADER].into_iter().chain(chunks).chain([TRAILER]))
                    .await?;
            }
        }
        Ok(())
    }

    /// Inserts each of these records alone and undoes that, many in one round trip. They are for one
    /// table. Returns the error of each that the server refuses.
    ///
    /// It goes back to the savepoint `write` after each, and needs a transaction that has not failed.
    pub async fn try_each(
        &self,
        session: &Session,
        indices: &[usize],
    ) -> Result<Vec<(usize, Box<DbError>)>, Failure> {
        let (mut table, mut tried, mut rows) = (None, Vec::new(), Vec::new());
        for &index in indices {
            let after = self.parts.partition_point(|&(first, _)| first <= index);
            let (first, part) = self.parts[after - 1];
            for tuples in &part.tables {
                if let Some(fields) = tuples.fields_of(index - first) {
                    table = Some(tuples);
                    tried.push(index);
                    rows.push(Vec::from_iter(
                        fields.into_iter().map(|field| field.map(BinaryParameter)),
                    ));
                }
            }
        }
        let Some(tuples) = table else {
            return Ok(Vec::new());
        };
        let (sql, types) = insert_one(tuples);
        let mut errors = Vec::new();
        for rows in rows.chunks(TRIES_A_ROUND_TRIP) {
            errors.extend(session.try_each(&sql, &types, rows, UNDO).await?);
        }
        let outcomes = tried.into_iter().zip(errors);
        Ok(outcomes
            .filter_map(|(index, error)| Some((index, error?)))
            .collect())
    }

    /// Those of the indices that are for this target, and their tuples in as few slices as may be.
    fn choose(&self, target: &Arc<Target>, mut indices: &[usize]) -> (Vec<usize>, Vec<Bytes>) {
        let (mut chosen, mut chunks) = (Vec::with_capacity(indices.len()), Vec::new());
        for &(first, part) in &self.parts {
            let (Some(tuples), Some(&lowest)) = (
                part.tables
                    .iter()
                    .find(|tuples| Arc::ptr_eq(&tuples.target, target)),
                indices.first(),
            ) else {
                continue;
            };
            if let Some(own) = all_of(tuples, first, indices) {
                chosen.extend_from_slice(&indices[own.clone()]);
                chunks.push(tuples.bytes.clone());
                indices = &indices[own.end..];
                continue;
            }
            let skipped = tuples.ends.partition_point(|(at, _)| first + at < lowest);
            let start = skipped
                .checked_sub(1)
                .map_or(0, |before| tuples.ends[before].1);
            let mut run = start..start;
            for &(at, end) in &tuples.ends[skipped..] {
                indices = &indices[indices
                    .iter()
                    .take_while(|&&index| index < first + at)
                    .count()..];
                match indices.first() {
                    None => break,
                    Some(&index) if index == first + at => chosen.push(index),
                    Some(_) => {
                        chunks.push(tuples.bytes.slice(std::mem::replace(&mut run, end..end)))
                    }
                }
                run.end = end;
            }
            chunks.push(tuples.bytes.slice(run));
        }
        chunks.retain(|chunk| !chunk.is_empty());
        (chosen, chunks)
    }
}

/// Where the records of these tuples are among `indices`, if they are all there and have no other
/// record between them. `first` is the index of their batch's first record.
fn all_of(tuples: &TableTuples, first: usize, indices: &[usize]) -> Option<Range<usize>> {
    let count = tuples.ends.len();
    let [lowest, highest] = [tuples.ends.first()?, tuples.ends.last()?].map(|(at, _)| first + at);
    let start = indices.binary_search(&lowest).ok()?;
    let is_whole =
        highest - lowest == count - 1 && indices.get(start + count - 1) == Some(&highest);
    is_whole.then_some(start..start + count)
}

/// The INSERT that does for one tuple what the COPY would, and the types of its parameters.
fn insert_one(tuples: &TableTuples) -> (String, Vec<Type>) {
    let table = &tuples.target.table;
    let (mut names, mut values, mut types) = (Vec::new(), Vec::new(), Vec::new());
    for column in tuples.columns.iter().map(|&at| &table.columns[at]) {
        let binary = column.r#type.binary;
        types.push(binary.expect("the COPY lists it").types().0);
        names.push(&column.name);
        values.push(format!("${}::{}", types.len(), column.r#type.cast));
    }
    let sql = format!(
        "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE VALUES ({})",
        table.sql(),
        list(names),
        list(values)
    );
    (sql, types)
}
