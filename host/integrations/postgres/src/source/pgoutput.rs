//! Decodes the replication stream, and version 1 of the `pgoutput` protocol within it.

use bytes::Buf;
use headrace_core::Fault;

use super::Lsn;

/// Microseconds from 1970 to 2000, where PostgreSQL's clock begins.
const POSTGRES_EPOCH: i64 = 946_684_800_000_000;

/// One value of a row, as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cell<'a> {
    Null,
    /// A large value that an update left alone, and that the server does not send again.
    Unchanged,
    Text(&'a str),
}

impl<'a> Cell<'a> {
    pub fn text(self) -> Option<&'a str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Null | Self::Unchanged => None,
        }
    }
}

#[derive(Debug)]
pub(crate) enum Message<'a> {
    /// Every transaction that committed before `sent` has been sent.
    Keepalive {
        sent: Lsn,
        wants_reply: bool,
    },
    Begin(Transaction),
    Commit {
        end: Lsn,
    },
    Relation(Relation),
    Row(RowChange<'a>),
    Truncate {
        lsn: Lsn,
        tables: Vec<u32>,
    },
    /// It names an origin or a type.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Transaction {
    /// Where its commit record begins.
    pub commit: Lsn,
    /// In microseconds since 1970.
    pub time: i64,
    pub id: u32,
}

/// A table, as it was for the changes that follow.
#[derive(Clone, Debug)]
pub(crate) struct Relation {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// Under REPLICA IDENTITY FULL, every column counts as part of the identity.
    pub has_full_identity: bool,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug)]
pub(crate) struct RelationColumn {
    pub name: String,
    pub is_in_identity: bool,
    pub type_oid: u32,
    pub modifier: i32,
}

/// An insert has only `new`, and a delete only `old`. An update has `old` if its key changed, or
/// under REPLICA IDENTITY FULL.
#[derive(Debug)]
pub(crate) struct RowChange<'a> {
    pub lsn: Lsn,
    pub table: u32,
    pub is_update: bool,
    pub old: Option<Vec<Cell<'a>>>,
    pub new: Option<Vec<Cell<'a>>>,
}

impl RowChange<'_> {
    /// Fills in the unchanged values that the old row has.
    pub fn with_old_values(mut self) -> Self {
        if let (Some(old), Some(new)) = (&self.old, &mut self.new) {
            for (cell, &before) in new.iter_mut().zip(old) {
                if let (Cell::Unchanged, Cell::Text(_)) = (*cell, before) {
                    *cell = before;
                }
            }
        }
        self
    }
}

/// `data` is one message of the stream's COPY.
pub(crate) fn decode(data: &[u8]) -> Result<Message<'_>, Fault> {
    Input(data).message().ok_or_else(|| {
        Fault::operator("the server sent a change that is not in the pgoutput format")
    })
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn byte(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    fn number(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }

    fn lsn(&mut self) -> Option<Lsn> {
        self.0.try_get_u64().ok().map(Lsn)
    }

    fn time(&mut self) -> Option<i64> {
        Some(self.0.try_get_i64().ok()?.saturating_add(POSTGRES_EPOCH))
    }

    fn name(&mut self) -> Option<String> {
        let name = std::ffi::CStr::from_bytes_until_nul(self.0)
            .ok()?
            .to_str()
            .ok()?;
        self.0.advance(name.len() + 1);
        Some(name.into())
    }

    fn message(&mut self) -> Option<Message<'a>> {
        match (self.byte()?, self.lsn()?) {
            (b'k', sent) => {
                let (_time, reply) = (self.time()?, self.byte()?);
                Some(Message::Keepalive {
                    sent,
                    wants_reply: reply != 0,
                })
            }
            (b'w', lsn) => {
                let (_sent, _time) = (self.lsn()?, self.time()?);
                self.output(lsn)
            }
            _ => None,
        }
    }

    fn output(&mut self, lsn: Lsn) -> Option<Message<'a>> {
        Some(match self.byte()? {
            b'B' => Message::Begin(Transaction {
                commit: self.lsn()?,
                time: self.time()?,
                id: self.number()?,
            }),
            b'C' => {
                let (_flags, _commit) = (self.byte()?, self.lsn()?);
                Message::Commit { end: self.lsn()? }
            }
            b'R' => Message::Relation(self.relation()?),
            kind @ (b'I' | b'U' | b'D') => Message::Row(self.row_change(kind, lsn)?),
            b'T' => {
                let (count, _options) = (self.number()?, self.byte()?);
                let tables = (0..count).map(|_| self.number()).collect::<Option<_>>()?;
                Message::Truncate { lsn, tables }
            }
            b'O' | b'Y' => Message::Other,
            _ => return None,
        })
    }

    fn relation(&mut self) -> Option<Relation> {
        let mut relation = Relation {
            oid: self.number()?,
            schema: self.name()?,
            name: self.name()?,
            has_full_identity: self.byte()? == b'f',
            columns: Vec::new(),
        };
        for _ in 0..self.0.try_get_u16().ok()? {
            relation.columns.push(RelationColumn {
                is_in_identity: self.byte()? & 1 == 1,
                name: self.name()?,
                type_oid: self.number()?,
                modifier: self.number()? as i32,
            });
        }
        Some(relation)
    }

    fn row_change(&mut self, kind: u8, lsn: Lsn) -> Option<RowChange<'a>> {
        let table = self.number()?;
        let has_old = match (kind, self.byte()?) {
            (b'U' | b'D', b'K' | b'O') => true,
            (b'U' | b'I', b'N') => false,
            _ => return None,
        };
        let old = if has_old { Some(self.row()?) } else { None };
        let new = match kind {
            b'D' => None,
            _ if has_old && self.byte()? != b'N' => return None,
            _ => Some(self.row()?),
        };
        Some(RowChange {
            lsn,
            table,
            is_update: kind == b'U',
            old,
            new,
        })
    }

    fn row(&mut self) -> Option<Vec<Cell<'a>>> {
        let count = self.0.try_get_u16().ok()?;
        let mut cells = Vec::with_capacity(count.into());
        for _ in 0..count {
            cells.push(match self.byte()? {
                b'n' => Cell::Null,
                b'u' => Cell::Unchanged,
                b't' => {
                    let length = self.number()? as usize;
                    Cell::Text(str::from_utf8(self.0.split_off(..length)?).ok()?)
                }
                _ => return None,
            });
        }
        Some(cells)
    }
}

/// Tells the server that it may forget the transactions before `confirmed`, and asks for a
/// keepalive in return.
pub(crate) fn status_update(confirmed: Lsn) -> Vec<u8> {
    let now = jiff::Timestamp::now().as_microsecond() - POSTGRES_EPOCH;
    let written_flushed_applied = confirmed.0.to_be_bytes().repeat(3);
    [
        &b"r"[..],
        &written_flushed_applied,
        &now.to_be_bytes(),
        &[1],
    ]
    .concat()
}
