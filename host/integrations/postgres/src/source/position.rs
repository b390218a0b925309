//! Where the source would resume, as offset stores keep it: a number, and the rest as JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_core::{Fault, Position};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Lsn;
use super::cursor::Cursor;

const FORMAT_VERSION: u32 = 1;

/// A place in the stream. All transactions that committed before `lsn` are read. Of the one that
/// commits at `lsn`, `change` whole changes are read, and `part` records of the next.
///
/// Changes are counted before any filter, and their own LSNs are never compared: the rows of a COPY
/// share one, and those of concurrent transactions interleave.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StreamPlace {
    /// It is the position's number. It is [`Lsn::NONE`] until the slot has been read.
    #[serde(skip)]
    pub lsn: Lsn,
    pub change: u64,
    pub part: u32,
}

impl StreamPlace {
    pub fn before(lsn: Lsn) -> Self {
        Self {
            lsn,
            ..Self::default()
        }
    }
}

/// Of change capture. The sink has the `copied` tables as they were at `place`, and of the table
/// that is `copying`, the rows up to its cursor as they were at `place`. It has no other table yet.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
pub(super) struct CapturePosition {
    /// These two name the WAL that `place` is in.
    pub system: String,
    pub timeline: u32,
    pub place: StreamPlace,
    /// By a table's oid, its [entry](super::publication::Publication::tables).
    pub copied: Arc<BTreeMap<u32, u32>>,
    pub copying: Option<Copying>,
    /// After a reset the sink may have rows of any table, from an earlier snapshot.
    pub is_copying_again: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub(super) struct Copying {
    pub table: u32,
    pub publication_entry: u32,
    pub cursor: Cursor,
}

/// Of polling, for one table. The position's number is the count of rows that were read.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub(super) struct PollPosition {
    pub table: u32,
    pub cursor: Cursor,
}

#[derive(Deserialize, Serialize)]
struct Versioned<T> {
    version: u32,
    position: T,
}

fn encode(sequence: u64, position: &impl Serialize) -> Position {
    let versioned = Versioned {
        version: FORMAT_VERSION,
        position,
    };
    Position {
        sequence: sequence as i64,
        detail: serde_json::to_string(&versioned)
            .expect("it has no map with odd keys")
            .into(),
    }
}

fn decode<T: DeserializeOwned>(stored: &Position) -> Result<T, Fault> {
    match serde_json::from_str::<Versioned<T>>(&stored.detail) {
        Ok(Versioned {
            version: FORMAT_VERSION,
            position,
        }) => Ok(position),
        _ => Err(Fault::operator(
            "the stored position is from a newer Headrace, or has been edited; upgrade this host, or run `headrace offsets FILE --reset earliest`",
        )),
    }
}

impl CapturePosition {
    pub fn encode(&self) -> Position {
        encode(self.place.lsn.0, self)
    }

    pub fn decode(stored: &Position) -> Result<Self, Fault> {
        let mut position: Self = decode(stored)?;
        position.place.lsn = Lsn(stored.sequence as u64);
        Ok(position)
    }

    /// The publication entry that a table had when its snapshot began.
    pub fn recorded_entry_of(&self, table: u32) -> Option<u32> {
        let copying = self
            .copying
            .as_ref()
            .filter(|copying| copying.table == table);
        self.copied
            .get(&table)
            .copied()
            .or(copying.map(|it| it.publication_entry))
    }

    /// Forgets the other tables, so that each gets a new snapshot if it is read again.
    pub fn retain_tables(&mut self, is_kept: impl Fn(u32) -> bool) {
        Arc::make_mut(&mut self.copied).retain(|&table, _| is_kept(table));
        self.copying.take_if(|copying| !is_kept(copying.table));
    }
}

impl PollPosition {
    pub fn encode(&self) -> Position {
        encode(self.cursor.rows, self)
    }

    pub fn decode(stored: &Position) -> Result<Self, Fault> {
        decode(stored)
    }
}
