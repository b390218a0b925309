//! Rows as the relation `s` of a statement: one array a column, as parameters, cast by the server.
//!
//! In `s`, `n` numbers the rows, `c0` is the value for column 0, and `h0` tells whether the row has
//! one.

use tokio_postgres::types::Type;

use super::TableWriter;
use super::fold::RowState;
use crate::catalog::Kind;
use crate::connect::{Parameter, Plan};
use crate::encode::{Cell, TextForm};
use crate::name::{joined, list};
use crate::target::Target;

pub(crate) struct Statement<'a> {
    pub sql: String,
    pub parameters: Vec<Parameter<'a>>,
    pub plan: Plan,
}

/// Which of the rows have a value, or a null, for a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filled {
    None,
    Some,
    All,
}

pub(crate) struct InputRelation<'a> {
    pub filled: Vec<Filled>,
    target: &'a Target,
    with: String,
    parameters: Vec<Parameter<'a>>,
}

impl<'a> TableWriter<'a> {
    /// Columns that are not `wanted` count as filled by no row.
    pub(crate) fn source(
        self,
        states: &[RowState],
        wanted: impl Fn(usize) -> bool,
    ) -> InputRelation<'a> {
        let follows_delete: Vec<_> = states.iter().map(|state| state.follows_delete).collect();
        let mut parameters: Vec<Parameter> = vec![(Box::new(follows_delete), Type::BOOL_ARRAY)];
        let (mut inputs, mut outputs) = (
            vec!["follows_delete".to_owned()],
            vec!["n, follows_delete".to_owned()],
        );
        // One pass, row by row, since that is how the cells lie in memory.
        let columns = &self.target.table.columns;
        let mut summaries = vec![(0, false); columns.len()];
        for state in states {
            for ((count, is_zoned), cell) in summaries.iter_mut().zip(&*state.cells) {
                *count += usize::from(*cell != Cell::Missing);
                *is_zoned |= cell.form() == Some(TextForm::Zoned);
            }
        }
        let mut filled = Vec::new();
        for (at, (column, (count, is_zoned))) in columns.iter().zip(summaries).enumerate() {
            let cells = || states.iter().map(|state| state.cells[at]);
            let count = if wanted(at) { count } else { 0 };
            filled.push(if count == 0 {
                Filled::None
            } else if count < states.len() {
                Filled::Some
            } else {
                Filled::All
            });
            if count == 0 {
                continue;
            }
            let texts = || cells().map(|cell| self.rows.text(cell));
            let typed = column
                .r#type
                .binary
                .filter(|_| !is_zoned)
                .and_then(|binary| binary.array(texts()));
            parameters.push(
                typed.unwrap_or_else(|| (Box::new(Vec::from_iter(texts())), Type::TEXT_ARRAY)),
            );
            inputs.push(format!("t{at}"));
            let mut value = format!("t{at}");
            if is_zoned {
                // A time with no zone reads the same either way, and must not move if it lies in a
                // gap of summer time.
                value = format!(
                    "(CASE {value}::timestamptz WHEN {value}::timestamp::timestamptz THEN {value}::timestamp \
                     ELSE {value}::timestamptz::timestamp END)"
                );
            }
            let collate = column
                .loose_collation
                .as_ref()
                .map_or(String::new(), |collation| format!(" COLLATE {collation}"));
            outputs.push(format!("{value}::{}{collate} AS c{at}", column.r#type.cast));
            if count < states.len() {
                parameters.push((
                    Box::new(
                        cells()
                            .map(|cell| cell != Cell::Missing)
                            .collect::<Vec<_>>(),
                    ),
                    Type::BOOL_ARRAY,
                ));
                inputs.push(format!("h{at}"));
                outputs.push(format!("h{at}"));
            }
        }
        // In FROM, each unnest would first be copied into a store of its own.
        let arrays = list((1..=parameters.len()).map(|number| format!("unnest(${number})")));
        let with = format!(
            "WITH s AS (SELECT {} FROM (SELECT {arrays}, generate_series(1, cardinality($1)::bigint)) u ({}, n))",
            list(outputs),
            list(inputs)
        );
        InputRelation {
            filled,
            target: self.target,
            with,
            parameters,
        }
    }
}

impl<'a> InputRelation<'a> {
    pub fn statement(self, sql: &str, plan: Plan) -> Statement<'a> {
        Statement {
            sql: format!("{} {sql}", self.with),
            parameters: self.parameters,
            plan,
        }
    }

    /// The row's value for a column, and `otherwise` where it has none.
    pub fn value(&self, column: usize, otherwise: &str) -> String {
        match self.filled[column] {
            Filled::None => otherwise.into(),
            Filled::Some => format!("CASE WHEN s.h{column} THEN s.c{column} ELSE {otherwise} END"),
            Filled::All => format!("s.c{column}"),
        }
    }

    pub fn default(&self, column: usize) -> String {
        let column = &self.target.table.columns[column];
        format!(
            "({})::{}",
            column.default.as_deref().unwrap_or("NULL"),
            column.r#type.cast
        )
    }

    /// What the joined row `stored` has in a column, and `otherwise` if there is no such row.
    pub fn stored(&self, column: usize, otherwise: &str) -> String {
        format!("CASE WHEN stored.found THEN stored.c{column} ELSE {otherwise} END")
    }

    /// Joins `stored`, the row that the table has for each key.
    pub fn join_stored(&self) -> String {
        self.join_stored_columns(self.target.table.columns.len())
    }

    /// The same with only the first `count` columns.
    pub fn join_stored_columns(&self, count: usize) -> String {
        let table = &self.target.table;
        let columns = list(
            table.columns[..count]
                .iter()
                .enumerate()
                .map(|(at, column)| format!("t.{} AS c{at}", column.name)),
        );
        let same_key = self.same_key(false);
        format!(
            "LEFT JOIN LATERAL (SELECT true AS found, {columns} FROM {} t WHERE {same_key} LIMIT 1) stored ON NOT s.follows_delete",
            table.sql()
        )
    }

    /// Matches the table's row `t` to `s`. `one_by_one` writes that so that the planner can neither
    /// hash nor merge.
    pub fn same_key(&self, one_by_one: bool) -> String {
        let equalities = self.target.key.iter().map(|&at| {
            let column = &self.target.table.columns[at];
            if one_by_one && !matches!(column.r#type.kind, Kind::Array { .. }) {
                format!("t.{} = ANY (ARRAY[s.c{at}])", column.name)
            } else {
                format!("t.{} = s.c{at}", column.name)
            }
        });
        joined(equalities, " AND ")
    }
}
