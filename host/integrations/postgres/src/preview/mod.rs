//! Shows the rows that some records would become. Its queries run in a read-only transaction.

mod planned;
mod row;

use std::collections::BTreeMap;

use headrace_core::{Cause, Fault, Record, Screened};

use self::row::RowQuery;
use crate::PostgresSink;
use crate::connect::Session;
use crate::encode::{Cell, Routing, Rows};
use crate::target::Target;
use crate::write::UNDO;

#[derive(Default)]
pub struct Preview {
    pub tables: Vec<TablePreview>,
    /// One for each record.
    pub outcomes: Vec<Outcome>,
}

pub struct TablePreview {
    /// Quoted, with its schema.
    pub name: String,
    pub columns: Vec<String>,
    /// The statements that would create the table or add columns to it.
    pub changes: Vec<String>,
    /// The fields that found no column, each with how often.
    pub ignored_fields: BTreeMap<String, u64>,
    /// The columns that no record filled, and that the table does not generate.
    pub unfilled_columns: Vec<String>,
}

pub enum Outcome {
    /// `table` is an index in [`Preview::tables`].
    Row {
        table: usize,
        cells: Vec<Shown>,
    },
    /// It adds or changes no row. The text says what it does.
    NoRow(String),
    Bad(Cause),
}

pub enum Shown {
    Null,
    Text(String),
    /// Only a write can find it out, such as the next number of a sequence.
    Unknown,
}

impl PostgresSink {
    /// Each record is taken alone, as if it were the next to be written.
    pub async fn preview(&self, records: &[Record<'_>]) -> Result<Preview, Fault> {
        let mut session = self.session().await?;
        let mut by_table = BTreeMap::<_, Vec<_>>::new();
        let mut routing = Routing::default();
        let runs = records.chunk_by(Record::has_topic_of);
        for topic in self.topics(runs.map(|run| (run[0].topic, run.iter().copied()))) {
            match self.settings.table_for(topic) {
                Ok(table) => by_table.entry(table).or_default().push(topic),
                Err(fault) => _ = routing.unnameable.insert(topic, fault.message),
            }
        }
        let mut plans = BTreeMap::new();
        for (table, topics) in &by_table {
            let mut its_own = records.to_vec();
            its_own.retain(|record| topics.contains(&record.topic));
            if let Some((target, plan)) = self.plan_table(&mut session, table, &its_own).await? {
                for topic in topics {
                    routing.add(topic, target.clone());
                }
                plans.insert(target.table.oid, plan);
            }
        }

        let mut rows = Rows::encode(records, &routing);
        let mut screened = BTreeMap::from_iter(std::mem::take(&mut rows.screened));
        let mut preview = Preview::default();
        begin_read_only(&mut session).await?;
        for index in 0..records.len() {
            preview.outcomes.push(match screened.remove(&index) {
                Some(Screened::Bad(cause)) => Outcome::Bad(cause),
                Some(Screened::Skipped) => Outcome::NoRow("is a tombstone, and is skipped".into()),
                None => {
                    let target = &routing.targets[rows.rows[index].target];
                    let query = RowQuery {
                        session: &session,
                        target,
                        stored_columns: plans[&target.table.oid].stored_columns,
                        index,
                    };
                    let outcome = query.outcome(&mut rows).await?;
                    session.script(UNDO).await?;
                    outcome
                }
            });
        }
        session.end("ROLLBACK").await?;

        for (at, target) in routing.targets.iter().enumerate() {
            let columns = target.table.columns.iter();
            preview.tables.push(TablePreview {
                name: target.table.sql(),
                columns: columns.map(|it| it.name.as_str().into()).collect(),
                changes: plans[&target.table.oid].changes.clone(),
                ignored_fields: rows.ignored[at].clone(),
                unfilled_columns: unfilled_columns(target, at, &rows, &preview.outcomes),
            });
        }
        Ok(preview)
    }
}

async fn begin_read_only(session: &mut Session) -> Result<(), Fault> {
    let script = "SET TRANSACTION READ ONLY; SET LOCAL extra_float_digits = 3; SAVEPOINT write";
    session.begin(script).await?;
    Ok(())
}

fn unfilled_columns(target: &Target, at: usize, rows: &Rows, outcomes: &[Outcome]) -> Vec<String> {
    let is_shown =
        |&index: &usize| matches!(outcomes[index], Outcome::Row { table, .. } if table == at);
    let shown = Vec::from_iter((0..outcomes.len()).filter(is_shown));
    let mut names = Vec::new();
    for (at, column) in target.table.columns.iter().enumerate() {
        let is_missing = |&index: &usize| rows.cells(index)[at] == Cell::Missing;
        if !column.is_generated && !shown.is_empty() && shown.iter().all(is_missing) {
            names.push(column.name.as_str().into());
        }
    }
    names
}
