//! Finds the large values that an update left alone, where the sink cannot do without them.

use headrace_core::Fault;

use super::{Capture, Database, Values};
use crate::source::layout::Layout;
use crate::source::pgoutput::Cell;

/// Beyond this many, a row that has vanished is sent without its large values.
const MAX_VANISHED: usize = 100_000;

fn key_of(table: u32, layout: &Layout, row: &[Cell]) -> (u32, Values) {
    let values = layout
        .key
        .iter()
        .map(|&column| row[column].text().map(String::from));
    (table, values.collect())
}

impl<D: Database> Capture<D> {
    /// The values to fill in, each with its column. `None` if the row is not to be sent at all.
    ///
    /// A row that `keeps_key` has its earlier values in the sink. Any other is new there, so they are
    /// read from the table. They may be newer than this change, and the later changes follow.
    pub(super) async fn unchanged_values(
        &mut self,
        table: u32,
        layout: &Layout,
        row: &[Cell<'_>],
        keeps_key: bool,
        transaction: u32,
    ) -> Result<Option<Vec<(usize, Option<String>)>>, Fault> {
        if keeps_key
            && !self.vanished.is_empty()
            && self.vanished.contains(&key_of(table, layout, row))
        {
            return Ok(None);
        }
        if keeps_key && !layout.needs_unchanged {
            return Ok(Some(Vec::new()));
        }
        let columns = layout.unchanged_in(row);
        let values = self
            .database
            .read_values(table, layout, row, &columns, transaction)
            .await?;
        // A copy would refuse the row if such a column is NOT NULL, and is to lose it again anyway.
        if values.is_none()
            && !keeps_key
            && self.options.is_for_a_copy
            && self.vanished.len() < MAX_VANISHED
        {
            self.vanished.insert(key_of(table, layout, row));
            return Ok(None);
        }
        Ok(Some(
            columns
                .into_iter()
                .zip(values.unwrap_or_default())
                .collect(),
        ))
    }

    /// The row with this key has been deleted, or has got another.
    pub(super) fn forget_vanished(&mut self, table: u32, layout: &Layout, row: &[Cell]) {
        if !self.vanished.is_empty() {
            self.vanished.remove(&key_of(table, layout, row));
        }
    }
}
