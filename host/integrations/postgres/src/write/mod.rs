//! Writes the rows of one table in a few statements, with the result of writing them one by one.

mod binary_copy;
mod compute;
mod copy;
mod fold;
mod inspect;
mod new_keys;
mod order;
mod relation;
mod statements;
mod table_fault;

use std::borrow::Cow;

use headrace_core::Cause;
use tokio_postgres::Row;

pub(crate) use self::binary_copy::BinaryCopy;
pub(crate) use self::compute::compute;
use self::fold::{RowState, Segment};
pub(crate) use self::new_keys::NewKeyPause;
pub(crate) use self::order::groups;
pub(crate) use self::relation::InputRelation;
use self::relation::Statement;
pub(crate) use self::table_fault::TableFault;
use crate::connect::Session;
use crate::encode::{Cell, Rows};
use crate::error::Failure;
use crate::settings::Mode;
use crate::target::Target;

/// A deferred constraint would otherwise fail the COMMIT, where no record can be blamed.
pub(crate) const CHECK_DEFERRED: &str =
    "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED";

/// Goes back to the savepoint before the write.
pub(crate) const UNDO: &str = "ROLLBACK TO write";

pub(crate) enum WriteFailure {
    Failure(Failure),
    /// These rows cannot be written together. The suspects, if any, are worth trying alone.
    Refused {
        cause: Cause,
        suspects: Vec<usize>,
    },
}

impl WriteFailure {
    fn suspects(suspects: Vec<usize>) -> Self {
        let cause = Cause::new("the table refuses one of the rows that it became");
        Self::Refused { cause, suspects }
    }
}

impl From<Failure> for WriteFailure {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct TableWriter<'a> {
    pub session: &'a Session,
    pub rows: &'a Rows,
    pub target: &'a Target,
}

impl<'a> TableWriter<'a> {
    /// For the table of the row with this index.
    pub fn for_row(session: &'a Session, rows: &'a Rows, index: usize) -> Self {
        Self {
            session,
            rows,
            target: &rows.targets[rows.rows[index].target],
        }
    }

    /// Rows that are `inseparable` come from one source record, and so cannot be tried again in
    /// smaller sets.
    pub async fn write(self, indices: &[usize], inseparable: bool) -> Result<(), WriteFailure> {
        if self.rows.rows[indices[0]].deletes_many {
            self.run(self.delete_many(&self.states(indices))).await?;
            return Ok(());
        }
        if let Some(columns) = self.copyable(indices) {
            return Ok(self.copy(indices, &columns).await?);
        }
        let at_once = if inseparable && self.target.is_ordered {
            1
        } else {
            usize::MAX
        };
        for (
            at,
            Segment {
                deletes,
                puts,
                hidden,
            },
        ) in self.segments(indices).await?.into_iter().enumerate()
        {
            // This segment may overwrite a row that breaks one.
            if at > 0 && self.target.table.has_deferrable && !inseparable {
                self.session.script(CHECK_DEFERRED).await?;
            }
            if !hidden.is_empty() {
                let suspects = self.refusable(&hidden, true).await?;
                if !suspects.is_empty() {
                    return Err(WriteFailure::suspects(suspects));
                }
            }
            for deletes in deletes.chunks(at_once) {
                self.run_in_order(self.delete(deletes)).await?;
            }
            if self.upsert_with_new_keys(&puts).await? {
                continue;
            }
            // The defaults behind a view apply only to columns that a statement leaves out.
            let is_alike = |a: &RowState, b: &RowState| {
                !self.target.table.is_view() || Cell::are_missing_alike(&a.cells, &b.cells)
            };
            for puts in puts
                .chunk_by(is_alike)
                .flat_map(|alike| alike.chunks(at_once))
            {
                let statement = match self.target.mode {
                    Mode::Update => self.update(puts),
                    Mode::Upsert if self.target.table.is_view() => self.upsert_through_view(puts),
                    _ => self.insert(puts),
                };
                self.run_in_order(statement).await?;
            }
        }
        Ok(())
    }

    async fn segments(self, indices: &[usize]) -> Result<Vec<Segment<'a>>, Failure> {
        if !self.target.mode.changes_rows()
            && !indices.iter().any(|&index| self.rows.rows[index].deletes)
        {
            return Ok(vec![Segment {
                puts: self.states(indices),
                ..Segment::default()
            }]);
        }
        Ok(self.fold(indices, &self.key_ranks(indices).await?))
    }

    pub fn states(self, indices: &[usize]) -> Vec<RowState<'a>> {
        indices
            .iter()
            .map(|&index| RowState {
                index,
                cells: Cow::Borrowed(self.rows.cells(index)),
                follows_delete: false,
            })
            .collect()
    }

    pub async fn run(self, statement: Statement<'_>) -> Result<Vec<Row>, Failure> {
        self.session
            .query(&statement.sql, &statement.parameters, statement.plan)
            .await
    }

    /// Where order matters, an UPDATE or DELETE returns the numbers of its rows, since the planner
    /// is free to reorder.
    async fn run_in_order(self, statement: Statement<'_>) -> Result<(), WriteFailure> {
        let done = self.run(statement).await?;
        if done.iter().map(|row| row.get::<_, i64>(0)).is_sorted() {
            Ok(())
        } else {
            Err(WriteFailure::suspects(Vec::new()))
        }
    }
}
