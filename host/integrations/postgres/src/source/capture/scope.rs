//! Tells the changes to rows that the sink has from those that a snapshot is still to bring.

use std::cmp::Ordering;

use headrace_core::Fault;

use super::{Capture, Database, Values};
use crate::source::cursor::Cursor;
use crate::source::layout::Layout;
use crate::source::pgoutput::{self, Cell, Message};
use crate::source::position::StreamPlace;

/// How many rows are compared with the cursor in one query.
const MAX_COMPARED: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowScope {
    Copied,
    /// It equals the cursor's last row, of which a table with no key may have any number.
    Repeat,
    /// The snapshot will bring the row, as it is by then.
    Pending,
}

impl RowScope {
    pub fn is_copied(self) -> bool {
        self != Self::Pending
    }

    pub fn repeats(self) -> i32 {
        (self == Self::Repeat).into()
    }
}

fn inputs(layout: &Layout, cursor: &Cursor, row: &[Cell]) -> Values {
    let value = |name: &String| Some(row.get(layout.index_of(name)?)?.text()?.to_owned());
    cursor.inputs().map(value).collect()
}

impl<D: Database> Capture<D> {
    pub(super) fn is_pending(&self, table: u32) -> bool {
        self.pending.iter().any(|pending| pending.oid == table)
    }

    /// The scopes of the old and the new row of the change after `place`, to a pending table.
    pub(super) async fn scope(
        &mut self,
        table: u32,
        layout: &Layout,
        old: Option<&[Cell<'_>]>,
        new: Option<&[Cell<'_>]>,
        changes_key: bool,
        place: StreamPlace,
    ) -> Result<(RowScope, RowScope), Fault> {
        let mut of_old = self.scope_of(table, layout, old.or(new)).await?;
        let of_new = self.scope_of(table, layout, new).await?;
        let repeats = self
            .position
            .copying
            .as_ref()
            .map_or(0, |it| it.cursor.repeats);
        // If a part of this change was read before a restart, it may have taken the last copy.
        if of_old == RowScope::Repeat && repeats == 0 && self.position.place <= place {
            of_old = RowScope::Pending;
        }
        // The sink may have got the row after the last position was stored, or before a reset.
        let removes_key = new.is_none() || changes_key;
        if of_old == RowScope::Pending && removes_key && !self.knows_sinks_rows() {
            of_old = RowScope::Copied;
        }
        Ok((of_old, of_new))
    }

    async fn scope_of(
        &mut self,
        table: u32,
        layout: &Layout,
        row: Option<&[Cell<'_>]>,
    ) -> Result<RowScope, Fault> {
        let copying = self
            .position
            .copying
            .as_ref()
            .filter(|copying| copying.table == table);
        let Some((cursor, row)) = copying.map(|copying| &copying.cursor).zip(row) else {
            return Ok(RowScope::Pending);
        };
        let values = inputs(layout, cursor, row);
        if !self.compared.contains_key(&values) {
            let mut rows = self.rows_ahead(table, layout, cursor);
            rows.push(values.clone());
            let orderings = self.database.compare(layout, cursor, &rows).await?;
            self.compared = rows.into_iter().zip(orderings).collect();
        }
        Ok(match self.compared[&values] {
            Ordering::Equal if !cursor.hashed.is_empty() => RowScope::Repeat,
            Ordering::Less | Ordering::Equal => RowScope::Copied,
            Ordering::Greater => RowScope::Pending,
        })
    }

    /// The rows of the queued changes to this table, so that one query serves them all.
    fn rows_ahead(&self, table: u32, layout: &Layout, cursor: &Cursor) -> Vec<Values> {
        let mut rows = Vec::new();
        for data in self.queue.iter().take(MAX_COMPARED) {
            match pgoutput::decode(data) {
                Ok(Message::Row(change)) if change.table == table => {
                    let change = change.with_old_values();
                    rows.extend(
                        change
                            .old
                            .iter()
                            .chain(&change.new)
                            .map(|row| inputs(layout, cursor, row)),
                    );
                }
                Ok(Message::Relation(_)) | Err(_) => break,
                Ok(_) => {}
            }
        }
        rows
    }
}
