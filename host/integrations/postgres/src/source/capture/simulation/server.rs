//! A scripted PostgreSQL: tables, a WAL of random transactions, snapshots, and a stream in the real
//! wire format.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::{BufMut, Bytes};
use fastrand::Rng;
use headrace_core::Fault;
use tokio::time::Instant;

use crate::source::capture::{Database, StreamedTable, Values};
use crate::source::catalog::{Column, DataType, Kind};
use crate::source::cursor::Cursor;
use crate::source::layout::{Layout, TableName};
use crate::source::pgoutput::{Cell, Relation};
use crate::source::table_copy::TableCopy;
use crate::source::{Lsn, SourceSettings};

/// It has REPLICA IDENTITY FULL, and many equal rows. The others have the key `id`.
pub const KEYLESS: u32 = 2;
pub const TABLES: [u32; 4] = [1, KEYLESS, 3, 4];

/// `id`, a `version` that each update raises by one, and a `large` value.
pub type Row = [u32; 3];
/// The rows of each table, sorted.
pub type Tables = BTreeMap<u32, Vec<Row>>;

enum Change {
    Row {
        table: u32,
        old: Option<Row>,
        new: Option<Row>,
    },
    Truncate(Vec<u32>),
}

struct Committed {
    commit: Lsn,
    end: Lsn,
    changes: Vec<Change>,
}

pub struct Server {
    pub tables: Tables,
    wal: Vec<Committed>,
    pub end: Lsn,
    dice: Rng,
}

impl Server {
    pub fn new(seed: u64) -> Self {
        Self {
            tables: Tables::from(TABLES.map(|table| (table, Vec::new()))),
            wal: Vec::new(),
            end: Lsn(1),
            dice: Rng::with_seed(seed),
        }
    }

    /// Commits one transaction. Its commit may begin just where the one before ends.
    pub fn write(&mut self) {
        let count = if self.dice.u8(..8) == 0 {
            40
        } else {
            self.dice.usize(..4)
        };
        let changes = Vec::from_iter((0..count).filter_map(|_| self.change()));
        let commit = Lsn(self.end.0 + self.dice.u64(..2));
        let end = Lsn(commit.0 + 1);
        self.wal.push(Committed {
            commit,
            end,
            changes,
        });
        self.end = Lsn(end.0 + self.dice.u64(..2));
    }

    fn change(&mut self) -> Option<Change> {
        let dice = &mut self.dice;
        if dice.u8(..150) == 0 {
            let tables = Vec::from_iter(TABLES.into_iter().filter(|_| dice.bool()));
            tables
                .iter()
                .for_each(|&table| _ = self.tables.insert(table, Vec::new()));
            return Some(Change::Truncate(tables));
        }
        let table = dice.choice(TABLES)?;
        let rows = self.tables.get_mut(&table)?;
        let fresh = if table == KEYLESS {
            [dice.u32(..4), 0, 0]
        } else {
            [dice.u32(..40), 0, dice.u32(..)]
        };
        let is_taken = table != KEYLESS && rows.iter().any(|row| row[0] == fresh[0]);
        let (old, new) = match (dice.u8(..7), dice.choice(rows.clone())) {
            (0, Some(old)) => (Some(old), None),
            (1 | 2, Some(old)) if table == KEYLESS => (Some(old), Some(fresh)),
            (1, Some(old)) => (
                Some(old),
                Some([
                    old[0],
                    old[1] + 1,
                    if dice.bool() { old[2] } else { fresh[2] },
                ]),
            ),
            _ if is_taken => return None,
            (2, Some(old)) => (Some(old), Some([fresh[0], old[1] + 1, old[2]])),
            _ => (None, Some(fresh)),
        };
        if let Some(at) = rows.iter().position(|&row| Some(row) == old) {
            rows.remove(at);
        }
        rows.extend(new);
        rows.sort();
        Some(Change::Row { table, old, new })
    }
}

fn data(kind: u8, fill: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut message = [&b"w"[..], &[0; 24], &[kind]].concat();
    fill(&mut message);
    message.into()
}

/// `None` is sent as the letter `absent`.
fn put_row(out: &mut Vec<u8>, tag: u8, cells: [Option<u32>; 3], absent: u8) {
    out.extend([tag, 0, 3]);
    for text in cells.map(|cell| cell.map(|number| number.to_string())) {
        out.push(if text.is_some() { b't' } else { absent });
        if let Some(text) = text {
            out.put_u32(text.len() as u32);
            out.extend(text.bytes());
        }
    }
}

fn row_message(table: u32, old: Option<Row>, new: Option<Row>) -> Bytes {
    let kind = match (old, new) {
        (None, _) => b'I',
        (_, None) => b'D',
        _ => b'U',
    };
    data(kind, |out| {
        out.put_u32(table);
        match old {
            Some(old) if table == KEYLESS => put_row(out, b'O', old.map(Some), b'n'),
            Some([id, ..]) if new.is_none_or(|new| new[0] != id) => {
                put_row(out, b'K', [Some(id), None, None], b'n')
            }
            _ => {}
        }
        if let Some([id, version, large]) = new {
            let is_unchanged = old.is_some_and(|old| old[2] == large);
            put_row(
                out,
                b'N',
                [
                    Some(id),
                    Some(version),
                    Some(large).filter(|_| !is_unchanged),
                ],
                b'u',
            );
        }
    })
}

/// The connections of one assignment.
pub struct Connection {
    pub server: Arc<Mutex<Server>>,
    pub settings: Arc<SourceSettings>,
    /// The tables that the connector reads.
    pub tables: Vec<u32>,
    pub snapshot: Option<Tables>,
    /// The stream has the transactions that commit before this.
    pub sent: Lsn,
    pub described: BTreeSet<u32>,
    pub messages: VecDeque<Bytes>,
    pub rows: VecDeque<Bytes>,
    pub dice: Rng,
}

impl Connection {
    fn layout_of(&self, table: u32) -> Arc<Layout> {
        let number = Kind::Integer { bits: 64 };
        let columns = [
            ("id", number.clone()),
            ("version", number),
            ("large", Kind::Text),
        ];
        let columns = columns.map(|(name, kind)| {
            Column::of(
                name,
                DataType {
                    kind,
                    ..DataType::default()
                },
            )
        });
        let name = TableName {
            connector: "c",
            database: "d",
            schema: "s",
            table: &table.to_string(),
        };
        let key = Vec::from_iter((table != KEYLESS).then(|| "id".to_owned()));
        Arc::new(Layout::new(
            name,
            columns.into(),
            &key,
            true,
            &self.settings,
        ))
    }

    fn describe(&mut self, table: u32) {
        if self.described.insert(table) {
            self.messages.push_back(data(b'R', |out| {
                out.put_u32(table);
                out.extend(b"s\0t\0d\0\0");
            }));
        }
    }

    /// Queues the next transaction, or a keepalive if there is none.
    fn decode(&mut self) {
        let server = self.server.clone();
        let server = server.lock().unwrap();
        let Some(Committed {
            commit,
            end,
            changes,
        }) = server.wal.iter().find(|it| it.commit >= self.sent)
        else {
            self.sent = self.sent.max(server.end);
            return self.keep_alive(self.sent);
        };
        self.messages.push_back(data(b'B', |out| {
            out.extend([&commit.0.to_be_bytes()[..], &[0; 12]].concat())
        }));
        for change in changes {
            let message = match *change {
                Change::Row { table, old, new } => {
                    self.describe(table);
                    row_message(table, old, new)
                }
                Change::Truncate(ref tables) => {
                    tables.iter().for_each(|&table| self.describe(table));
                    data(b'T', |out| {
                        out.put_u32(tables.len() as u32);
                        out.push(0);
                        tables.iter().for_each(|&table| out.put_u32(table));
                    })
                }
            };
            self.messages.push_back(message);
            if self.dice.u8(..10) == 0 {
                self.keep_alive(*commit);
            }
        }
        self.messages.push_back(data(b'C', |out| {
            out.extend([&[0; 9][..], &end.0.to_be_bytes(), &[0; 8]].concat())
        }));
        self.sent = *end;
    }

    fn keep_alive(&mut self, sent: Lsn) {
        let wants_reply = self.dice.bool().into();
        self.messages.push_back(
            [&b"k"[..], &sent.0.to_be_bytes(), &[0; 8], &[wants_reply]]
                .concat()
                .into(),
        );
    }
}

/// The keyless table's hash is its first column.
fn last_of(cursor: &Cursor) -> Option<u32> {
    cursor.after.first().map(|last| last.parse().unwrap())
}

#[async_trait]
impl Database for Connection {
    async fn receive_changes(
        &mut self,
        queue: &mut VecDeque<Bytes>,
        _: Instant,
    ) -> Result<(), Fault> {
        for _ in 0..self.dice.usize(..20) {
            if self.messages.is_empty() {
                self.decode();
            }
            queue.extend(self.messages.pop_front());
        }
        Ok(())
    }

    async fn layout(&mut self, relation: &Relation) -> Result<Option<StreamedTable>, Fault> {
        Ok(self.tables.contains(&relation.oid).then(|| StreamedTable {
            oid: relation.oid,
            layout: self.layout_of(relation.oid),
        }))
    }

    async fn compare(
        &mut self,
        _: &Layout,
        cursor: &Cursor,
        rows: &[Values],
    ) -> Result<Vec<Ordering>, Fault> {
        let compare = |row: &Values| {
            row[0]
                .as_ref()
                .map(|id| id.parse().unwrap())
                .cmp(&last_of(cursor))
        };
        Ok(rows.iter().map(compare).collect())
    }

    async fn read_values(
        &mut self,
        table: u32,
        _: &Layout,
        row: &[Cell<'_>],
        columns: &[usize],
        _: u32,
    ) -> Result<Option<Values>, Fault> {
        let server = self.server.lock().unwrap();
        let found = server.tables[&table]
            .iter()
            .find(|it| row[0] == Cell::Text(&it[0].to_string()));
        Ok(found.map(|found| {
            columns
                .iter()
                .map(|&column| Some(found[column].to_string()))
                .collect()
        }))
    }

    async fn begin_copy(&mut self, table: u32, cursor: Option<Cursor>) -> Result<TableCopy, Fault> {
        let cursor = cursor.unwrap_or_else(|| match table {
            KEYLESS => Cursor {
                hashed: vec!["id".into()],
                ..Cursor::default()
            },
            _ => Cursor {
                columns: vec!["id".into()],
                ..Cursor::default()
            },
        });
        self.rows.clear();
        for [id, version, large] in &self.snapshot.as_ref().expect("a snapshot is open")[&table] {
            match (Some(*id).cmp(&last_of(&cursor)), table) {
                (Ordering::Equal | Ordering::Greater, KEYLESS) => self
                    .rows
                    .push_back(format!("{id}\t{version}\t{large}\t{id}\n").into()),
                (Ordering::Greater, _) => self
                    .rows
                    .push_back(format!("{id}\t{version}\t{large}\n").into()),
                _ => {}
            }
        }
        Ok(TableCopy::new(self.layout_of(table), cursor))
    }

    async fn receive_rows(&mut self, copy: &mut TableCopy, _: Instant) -> Result<(), Fault> {
        let count = self.dice.usize(..8);
        copy.has_ended = count > self.rows.len();
        copy.queue
            .extend(self.rows.drain(..count.min(self.rows.len())));
        Ok(())
    }

    fn end_snapshot(&mut self) {
        self.snapshot = None;
    }
}
