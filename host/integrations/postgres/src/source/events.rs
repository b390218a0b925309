//! Fills a batch with the records for rows and their changes.

use std::sync::Arc;

use headrace_core::{
    Batch, BatchCheckpoints, Checkpoints, Datum, Format, Header, Headers, Offset, PollRequest,
    Position, Record, Split, TRUNCATION_HEADER,
};

use super::Lsn;
use super::envelope::EnvelopeTimes;
use super::layout::Layout;
use super::pgoutput::{Cell, Transaction};

type Row<'a> = &'a [Cell<'a>];

#[derive(Clone, Copy)]
pub(super) enum Event<'a> {
    /// A row of a snapshot or a poll. `marker` is Debezium's word for its place in the snapshot.
    Read {
        row: Row<'a>,
        marker: &'static str,
    },
    /// `moved_from` and `moved_to` are present if an update has changed the key.
    Create {
        row: Row<'a>,
        moved_from: Option<Row<'a>>,
    },
    Update {
        old: Option<Row<'a>>,
        row: Row<'a>,
    },
    Delete {
        old: Row<'a>,
        moved_to: Option<Row<'a>>,
    },
    /// It follows a delete in Debezium's events.
    Tombstone {
        old: Row<'a>,
        moved_to: Option<Row<'a>>,
    },
    Truncate,
}

/// One batch that is being filled.
pub(super) struct EventBatch {
    batch: Batch,
    max_records: usize,
    max_bytes: usize,
    /// These two are in microseconds since 1970.
    read_at: i64,
    committed_at: i64,
    times: Option<EnvelopeTimes>,
    transaction: Option<u32>,
    previous_commit: Lsn,
    key: String,
    value: String,
    headers: Vec<u8>,
}

impl EventBatch {
    /// It has room for about `records` records.
    pub fn new(request: &PollRequest, records: usize) -> Self {
        let now = jiff::Timestamp::now().as_microsecond();
        let records = records.min(request.max_records);
        Self {
            batch: Batch::with_capacity(records, (records * 256).min(request.max_bytes)),
            max_records: request.max_records,
            max_bytes: request.max_bytes,
            read_at: now,
            committed_at: now,
            times: None,
            transaction: None,
            previous_commit: Lsn::NONE,
            key: String::new(),
            value: String::new(),
            headers: Vec::new(),
        }
    }

    pub fn records(&self) -> usize {
        self.batch.records()
    }

    pub fn is_full(&self) -> bool {
        self.batch.records() >= self.max_records || self.batch.bytes() >= self.max_bytes
    }

    /// The events that follow are of this transaction.
    pub fn enter(&mut self, transaction: Transaction, previous_commit: Lsn) {
        self.committed_at = transaction.time;
        self.transaction = Some(transaction.id);
        self.previous_commit = previous_commit;
        self.times = None;
    }

    /// `lsn` is where the change itself is in the WAL.
    pub fn push(&mut self, layout: &Layout, event: Event, offset: Offset, lsn: Lsn) {
        self.write_headers(layout, event);
        self.key.clear();
        match event {
            _ if layout.key_schema.is_none() => {}
            Event::Read { row, .. } | Event::Create { row, .. } | Event::Update { row, .. } => {
                layout.write_key(row, &mut self.key)
            }
            Event::Delete { old, .. } | Event::Tombstone { old, .. } => {
                layout.write_key(old, &mut self.key)
            }
            Event::Truncate => {}
        }
        self.value.clear();
        self.write_value(layout, event, lsn);
        let [key, value] = [
            (&self.key, layout.key_schema.as_ref()),
            (&self.value, Some(&layout.value_schema)),
        ]
        .map(|(json, schema)| {
            let bytes = json.as_bytes();
            (!bytes.is_empty()).then_some(Datum {
                format: Format::Json,
                bytes,
                schema,
            })
        });
        self.batch.push(Record {
            topic: &layout.topic,
            partition: 0,
            offset,
            timestamp: Some(self.committed_at / 1000),
            key,
            value,
            headers: Headers::parse(&self.headers).unwrap_or_default(),
        });
    }

    fn write_headers(&mut self, layout: &Layout, event: Event) {
        self.headers.clear();
        let (name, other_row) = match (event, layout.envelope.is_some()) {
            (Event::Truncate, false) => (TRUNCATION_HEADER, None),
            (
                Event::Create {
                    moved_from: Some(row),
                    ..
                },
                true,
            ) => ("__debezium.oldkey", Some(row)),
            (
                Event::Delete {
                    moved_to: Some(row),
                    ..
                }
                | Event::Tombstone {
                    moved_to: Some(row),
                    ..
                },
                true,
            ) => ("__debezium.newkey", Some(row)),
            _ => return,
        };
        let mut text = String::new();
        match other_row {
            Some(row) => layout.write_key(row, &mut text),
            None => text.clone_from(&layout.name),
        }
        Header {
            name,
            value: Some(text.as_bytes()),
        }
        .pack(&mut self.headers);
    }

    fn write_value(&mut self, layout: &Layout, event: Event, lsn: Lsn) {
        let (operation, marker, before, after) = match event {
            Event::Read { row, marker } => ("r", marker, None, Some(row)),
            Event::Create { row, .. } => ("c", "false", None, Some(row)),
            Event::Update { old, row } => ("u", "false", old, Some(row)),
            Event::Delete { old, .. } => ("d", "false", Some(old), None),
            Event::Truncate => ("t", "false", None, None),
            Event::Tombstone { .. } => return,
        };
        let out = &mut self.value;
        let Some(envelope) = &layout.envelope else {
            return after.into_iter().for_each(|row| layout.write_row(row, out));
        };
        out.push_str(r#"{"before":"#);
        match before {
            Some(row) => layout.write_old_row(row, out),
            None => out.push_str("null"),
        }
        out.push_str(r#","after":"#);
        match after {
            Some(row) => layout.write_row(row, out),
            None => out.push_str("null"),
        }
        let times = self.times.get_or_insert_with(|| {
            EnvelopeTimes::new(
                self.committed_at,
                self.read_at,
                self.transaction,
                self.previous_commit,
            )
        });
        envelope.write_end(operation, marker, lsn, times, out);
    }

    /// `end` is the position after all its records, and `within` gives that after some of them,
    /// with the id of the last of those.
    pub fn finish(
        mut self,
        split: &Split,
        end: Position,
        within: impl Fn(usize) -> (Position, String) + Send + Sync + 'static,
    ) -> Batch {
        let records = self.batch.records();
        self.batch.set_checkpoints(Arc::new(SplitCheckpoints {
            split: split.clone(),
            records,
            end,
            within,
        }));
        self.without_checkpoints()
    }

    pub fn without_checkpoints(mut self) -> Batch {
        self.batch.mark_valid_json();
        self.batch
    }
}

struct SplitCheckpoints<Within> {
    split: Split,
    records: usize,
    end: Position,
    within: Within,
}

impl<Within: Fn(usize) -> (Position, String) + Send + Sync> BatchCheckpoints
    for SplitCheckpoints<Within>
{
    fn after(&self, records: usize) -> Checkpoints {
        let position = match records {
            _ if records == self.records => self.end.clone(),
            0 => return Checkpoints::new(),
            _ => (self.within)(records).0,
        };
        Checkpoints::from([(self.split.clone(), position)])
    }

    fn record_id(&self, index: usize) -> Option<String> {
        Some((self.within)(index + 1).1)
    }
}
