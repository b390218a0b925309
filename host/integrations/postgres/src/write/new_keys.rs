//! An upsert's rows with keys above the table's highest. A plain INSERT writes them for about half
//! the cost of `ON CONFLICT`.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;

use super::TableWriter;
use super::fold::RowState;
use crate::catalog::Kind;
use crate::error::Failure;

/// Fewer new rows do not save the time that it takes to ask for the highest key.
const MIN_NEW_ROWS: usize = 1000;
const PAUSE_AFTER_FEW: Duration = Duration::from_secs(1);
const PAUSE_AFTER_COLLISION: Duration = Duration::from_secs(60);

/// Until this time a table's writes are ordinary upserts, and skip the query for the highest key.
#[derive(Default)]
pub(crate) struct NewKeyPause(Mutex<Option<Instant>>);

impl NewKeyPause {
    fn start(&self, length: Duration) {
        let mut end = self.0.lock().unwrap();
        *end = end.max(Some(Instant::now() + length));
    }

    fn is_on(&self) -> bool {
        *self.0.lock().unwrap() > Some(Instant::now())
    }
}

impl<'a> TableWriter<'a> {
    /// Returns false, having written nothing, if the ordinary upsert is to run.
    pub(super) async fn upsert_with_new_keys(self, puts: &[RowState<'a>]) -> Result<bool, Failure> {
        let pause = &self.target.new_key_pause;
        if puts.len() < MIN_NEW_ROWS || pause.is_on() {
            return Ok(false);
        }
        let Some(key) = self.integer_key() else {
            return Ok(false);
        };
        // Other writes lock rows in the order of their numbers only if none is negative.
        let number = |put: &RowState| self.rows.text(put.cells[key])?.parse::<u64>().ok();
        let Some(numbers) = puts.iter().map(number).collect::<Option<Vec<_>>>() else {
            return Ok(false);
        };
        let highest = self.savepoint_and_highest(key).await?;
        let (mut new, mut others) = (Vec::new(), Vec::new());
        for (put, number) in puts.iter().zip(numbers) {
            let is_new = Some(number) > highest;
            if is_new { &mut new } else { &mut others }.push(put.clone());
        }
        if new.len() < MIN_NEW_ROWS {
            pause.start(PAUSE_AFTER_FEW);
            return Ok(false);
        }
        if !others.is_empty() {
            self.run(self.insert(&others)).await?;
        }
        match self.run(self.plain_insert(&new)).await {
            // The key's is the only unique index, so another writer has added one of the keys.
            Err(failure) if failure.is(&SqlState::UNIQUE_VIOLATION) => {
                pause.start(PAUSE_AFTER_COLLISION);
                self.session.script("ROLLBACK TO new_keys").await?;
                Ok(false)
            }
            outcome => outcome.map(|_| true),
        }
    }

    /// The column of the key, if it is one integer and the rows may be written in any order.
    fn integer_key(self) -> Option<usize> {
        let (target, columns) = (self.target, &self.target.table.columns);
        let &[key] = &target.key[..] else {
            return None;
        };
        let numbers_rows =
            (0..columns.len()).any(|at| at != key && columns[at].is_numbered_by_sequence());
        let is_integer = matches!(columns[key].r#type.kind, Kind::Integer { .. });
        (is_integer && self.index_finds_keys() && !target.is_ordered && !numbers_rows)
            .then_some(key)
    }

    /// Sets the savepoint `new_keys`, which ends with that of the write. Returns `None` if the table
    /// has no key from 0 up.
    async fn savepoint_and_highest(self, key: usize) -> Result<Option<u64>, Failure> {
        let table = &self.target.table;
        let sql = format!(
            "SAVEPOINT new_keys; SELECT max({}) FROM {}",
            table.columns[key].name,
            table.sql()
        );
        let rows = self.session.script(&sql).await?;
        Ok(rows[0].get(0).and_then(|highest| highest.parse().ok()))
    }
}
