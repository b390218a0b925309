//! The order in which a table is read, how far that has come, and the SQL for both.

use headrace_core::Fault;
use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};

use super::catalog::Column;
use crate::name::{joined, list, literal};

/// Rows are sorted by `columns`. If those do not tell all rows apart, they are then sorted by a hash
/// of the `hashed` columns. Only the server compares rows, since it alone knows their collations.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
pub(super) struct Cursor {
    pub columns: Vec<String>,
    pub hashed: Vec<String>,
    /// For each of all those columns, what decides how it sorts.
    pub sortings: Vec<String>,
    /// What the last row that was read has for each term of the order. It may lack the later terms.
    pub after: Vec<String>,
    /// With a hash, how many rows with just those values were read.
    pub repeats: u32,
    /// How many rows were read in all.
    pub rows: u64,
}

/// An expression that rows are sorted by, and its type.
struct Term {
    sql: String,
    type_sql: String,
}

/// A [`Cursor`]'s order, for a table with certain columns.
pub(super) struct Order {
    terms: Vec<Term>,
    has_hash: bool,
}

impl Cursor {
    /// The columns that the order reads.
    pub fn inputs(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().chain(&self.hashed)
    }

    /// Tells the last row that was read from the other rows of all tables.
    pub fn last_row_id(&self, table: u32) -> String {
        format!("{table} {:?} {}", self.after, self.repeats)
    }

    pub fn sortings_in(&self, columns: &[Column]) -> Vec<String> {
        let found = self
            .inputs()
            .filter_map(|name| columns.iter().find(|column| column.name == *name));
        found.map(Column::sorting).collect()
    }

    /// Fails if the table's columns would no longer give the order that it was read in.
    pub fn order(&self, table: &str, columns: &[Column]) -> Result<Order, Fault> {
        if self.sortings_in(columns) != self.sortings {
            return Err(Fault::operator(format!(
                "{table} was being read in the order of ({}), and one of those columns has been dropped or has another type or collation; \
                 to read it again from its start, run `headrace offsets FILE --reset earliest --topic TOPIC`",
                list(self.inputs())
            )));
        }
        let term = |name: &String| {
            let column = columns.iter().find(|column| column.name == *name)?;
            // A domain over an enum has no operators of its own.
            let type_sql = column.data_type.sql.clone();
            let sql = format!("{}::{type_sql}", escape_identifier(name));
            Some(Term { sql, type_sql })
        };
        let mut terms = Vec::from_iter(self.columns.iter().filter_map(term));
        let hashed = Vec::from_iter(self.hashed.iter().filter_map(term));
        let has_hash = !hashed.is_empty();
        if has_hash {
            let row = list(hashed.iter().map(|term| &term.sql));
            terms.push(Term {
                sql: format!(r#"encode(substr(sha256(textsend(ROW({row})::text)), 1, 16), 'hex') COLLATE "C""#),
                type_sql: "text".into(),
            });
        }
        Ok(Order { terms, has_hash })
    }
}

impl Order {
    /// The last term, if it is not a column.
    pub fn hash(&self) -> Option<&str> {
        self.terms
            .last()
            .filter(|_| self.has_hash)
            .map(|term| term.sql.as_str())
    }

    /// For ORDER BY. `direction` follows each of the first `count` terms.
    pub fn terms(&self, count: usize, direction: &str) -> String {
        list(
            self.terms
                .iter()
                .take(count)
                .map(|term| format!("{} {direction}", term.sql)),
        )
    }

    /// The condition that none of the first `count` terms is NULL.
    pub fn has_values(&self, count: usize) -> String {
        joined(
            self.terms
                .iter()
                .take(count)
                .map(|term| format!("{} IS NOT NULL", term.sql)),
            " AND ",
        )
    }

    /// Compares a row's first terms with these values.
    pub fn compare(&self, operator: &str, values: &[String]) -> String {
        let values = self.terms.iter().zip(values);
        let values = Vec::from_iter(
            values.map(|(term, value)| format!("{}::{}", literal(value), term.type_sql)),
        );
        format!(
            "({}) {operator} ({})",
            self.terms(values.len(), ""),
            list(values)
        )
    }

    /// The condition for the rows that the cursor has still to read. Of those that equal its last
    /// row, the reader must skip `repeats`.
    pub fn unread(&self, cursor: &Cursor) -> Option<String> {
        let may_repeat = self.has_hash && cursor.after.len() == self.terms.len();
        let operator = if may_repeat { ">=" } else { ">" };
        (!cursor.after.is_empty()).then(|| self.compare(operator, &cursor.after))
    }
}

/// A value as SQL, with its column's type and collation.
pub(super) fn typed(value: Option<&str>, column: &Column) -> String {
    let collation = column
        .collation
        .as_ref()
        .map(|name| format!(" COLLATE {name}"));
    let value = value.map_or("NULL".into(), literal);
    format!(
        "{value}::{}{}",
        column.data_type.sql,
        collation.unwrap_or_default()
    )
}
