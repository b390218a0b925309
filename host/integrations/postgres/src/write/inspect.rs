//! Queries about the rows of a write. They change nothing.

use std::borrow::Cow;

use foldhash::{HashMap, HashMapExt};
use tokio_postgres::error::SqlState;

use super::TableWriter;
use super::fold::{KeyRank, RowState};
use super::relation::Filled;
use crate::connect::Plan;
use crate::encode::TextForm;
use crate::error::{Blame, Failure, blame};
use crate::name::{joined, list};
use crate::settings::Mode;

impl TableWriter<'_> {
    /// Only the server can compare versions, and keys whose value has several text forms.
    pub(super) async fn key_ranks(self, indices: &[usize]) -> Result<Vec<KeyRank>, Failure> {
        let (target, key) = (self.target, &self.target.key);
        let mut is_canonical = key
            .iter()
            .all(|&at| target.table.columns[at].loose_collation.is_none());
        let mut keys = HashMap::with_capacity(indices.len());
        let by_text = indices.iter().map(|&index| {
            let cells = self.rows.cells(index);
            is_canonical &= key
                .iter()
                .all(|&at| cells[at].form() == Some(TextForm::Canonical));
            let text = |at: usize| self.rows.text(cells[at]).unwrap_or_default();
            let whole = if let [only] = key[..] {
                Cow::Borrowed(text(only))
            } else {
                joined(key.iter().map(|&at| text(at)), "\0").into()
            };
            let next = keys.len();
            KeyRank {
                key: *keys.entry(whole).or_insert(next),
                version: 0,
                is_older_than_stored: false,
            }
        });
        let by_text: Vec<_> = by_text.collect();
        if indices.len() == 1
            || is_canonical && (target.version.is_none() || keys.len() == indices.len())
        {
            return Ok(by_text);
        }
        let source = self.source(&self.states(indices), |at| {
            key.contains(&at) || target.version == Some(at)
        });
        let keys = list(key.iter().map(|at| format!("s.c{at}")));
        let versions = match target
            .version
            .filter(|&at| source.filled[at] != Filled::None)
        {
            Some(at) => format!(
                "rank() OVER (ORDER BY s.c{at}), (stored.c{at} > s.c{at}) IS TRUE FROM s {}",
                source.join_stored()
            ),
            None => "0::bigint, false FROM s".into(),
        };
        let ranks = self
            .run(source.statement(
                &format!("SELECT rank() OVER (ORDER BY {keys}) - 1, {versions} ORDER BY s.n"),
                Plan::Fresh,
            ))
            .await?;
        Ok(ranks
            .iter()
            .map(|row| KeyRank {
                key: row.get::<_, i64>(0) as usize,
                version: row.get(1),
                is_older_than_stored: row.get(2),
            })
            .collect())
    }

    /// The records that a NOT NULL or CHECK constraint is likely to refuse.
    pub async fn violations(self, indices: &[usize]) -> Result<Vec<usize>, Failure> {
        if self.rows.rows[indices[0]].deletes_many {
            return Ok(Vec::new());
        }
        let segment = self.segments(indices).await?.swap_remove(0);
        self.refusable(&[segment.puts, segment.hidden].concat(), false)
            .await
    }

    /// The records whose states break a NOT NULL or CHECK constraint. With `parses_all`, a value
    /// that its column cannot read fails the query.
    pub(super) async fn refusable(
        self,
        states: &[RowState<'_>],
        parses_all: bool,
    ) -> Result<Vec<usize>, Failure> {
        let (target, table) = (self.target, &self.target.table);
        let is_wanted = |at: usize| {
            let column = &table.columns[at];
            let is_checked = table
                .checks
                .iter()
                .any(|check| check.columns.contains(&column.number) || check.columns.contains(&0));
            let may_be_null =
                || column.not_null && states.iter().any(|state| state.cells[at].form().is_none());
            is_checked
                || !column.is_generated && (parses_all || target.key.contains(&at) || may_be_null())
        };
        let source = self.source(states, is_wanted);
        let joins = target.mode.changes_rows();
        let (mut values, mut demands) = (
            vec!["s.n AS \"headrace n\"".to_owned()],
            vec!["true".to_owned()],
        );
        for (at, column) in table
            .columns
            .iter()
            .enumerate()
            .filter(|&(at, _)| is_wanted(at))
        {
            // This query must not use up a sequence.
            let default = if column.is_numbered_by_sequence() {
                format!("1::{}", column.r#type.cast)
            } else {
                source.default(at)
            };
            let otherwise = if joins && !target.resets[at] {
                source.stored(at, &default)
            } else {
                default
            };
            values.push(format!(
                "({})::{} AS {}",
                source.value(at, &otherwise),
                column.r#type.sql,
                column.name
            ));
            demands.push(format!(
                "num_nulls({}) <= {}",
                column.name,
                u8::from(!column.not_null)
            ));
        }
        demands.extend(
            table
                .checks
                .iter()
                .map(|check| format!("({}) IS NOT FALSE", check.sql)),
        );
        let sql = format!(
            "SELECT \"headrace n\" FROM (SELECT {} FROM s {} {} OFFSET 0) {} WHERE NOT ({})",
            list(values),
            if joins {
                source.join_stored()
            } else {
                String::new()
            },
            if target.mode == Mode::Update {
                "WHERE stored.found"
            } else {
                ""
            },
            table.name,
            joined(demands, " AND "),
        );
        let found = self.run(source.statement(&sql, Plan::Fresh)).await?;
        Ok(found
            .iter()
            .map(|row| states[row.get::<_, i64>(0) as usize - 1].index)
            .collect())
    }

    /// The column whose parser fails with `code` on one of these rows. Finding one leaves the
    /// transaction failed.
    pub async fn unreadable_column(
        self,
        indices: &[usize],
        code: &SqlState,
    ) -> Result<Option<usize>, Failure> {
        let states = self.states(indices);
        for (at, column) in self.target.table.columns.iter().enumerate() {
            if !states.iter().any(|state| {
                state.cells[at]
                    .form()
                    .is_some_and(|form| form != TextForm::Canonical)
            }) {
                continue;
            }
            let sql = format!("SELECT num_nulls(s.c{at}::{}) FROM s", column.r#type.sql);
            match self
                .run(
                    self.source(&states, |other| other == at)
                        .statement(&sql, Plan::Fresh),
                )
                .await
            {
                Ok(_) => {}
                Err(Failure::Server(error)) if blame(&error) != Blame::Outage => {
                    return Ok(
                        (error.code() == code || error.code().code().starts_with("22"))
                            .then_some(at),
                    );
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(None)
    }
}
