//! The real PostgreSQL behind change capture: the stream, the snapshot and the catalog.

use std::cmp::Ordering;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use headrace_core::Fault;
use postgres_protocol::escape::escape_identifier;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use super::PostgresSource;
use super::capture::{Database, StreamedTable, Values};
use super::catalog::{Column, Table, column_query, relation_columns, with_types};
use super::cursor::{Cursor, typed};
use super::layout::{Layout, TableName};
use super::pgoutput::{Cell, Relation};
use super::publication::Publication;
use super::session::{Session, Worker, as_json, from_json};
use super::settings::Snapshot;
use super::setup::Setup;
use super::stream::Stream;
use super::table_copy::TableCopy;
use crate::name::{joined, list, literal};

/// How long a transaction may be in the WAL and not yet in its table, as while its commit waits for
/// a synchronous replica.
const MAX_INVISIBLE: Duration = Duration::from_secs(10);

pub(super) struct Replication {
    pub source: Arc<PostgresSource>,
    pub setup: Setup,
    pub session: Session,
    pub stream: Stream,
    /// In the snapshot's transaction, after the savepoint `no_locks`.
    pub snapshot: Option<Worker>,
}

fn no_snapshot() -> Fault {
    Fault::operator("a fault in Headrace itself, worth reporting: there is no snapshot")
}

impl Replication {
    fn table(&self, oid: u32) -> Option<&Table> {
        self.setup.tables.iter().find(|table| table.oid == oid)
    }

    /// For a table that was not among those at the start. `None` if it is not to be read, or if the
    /// next look at the catalog will find it and give it a snapshot.
    async fn new_table(&mut self, relation: &Relation) -> Result<Option<Table>, Fault> {
        let settings = &self.source.settings;
        let Relation {
            oid, schema, name, ..
        } = relation;
        if !settings.may_name(schema, name) {
            return Ok(None);
        }
        Ok(match Table::load(&mut self.session, &[*oid]).await?.pop() {
            Some(table)
                if settings.snapshot == Snapshot::Never
                    && settings.pattern_matches(schema, name) =>
            {
                Some(table)
            }
            Some(table) if settings.may_name(&table.schema, &table.name) => None,
            // It has been renamed or dropped, so the stream has all that the connector gets of it.
            found => Some(found.unwrap_or_default().as_it_was(relation)),
        })
    }

    /// Locks a table, and returns its columns as the snapshot sees them. TRUNCATE and some kinds of
    /// ALTER TABLE rewrite a table, and it then looks empty to an earlier snapshot.
    async fn columns_in_snapshot(&mut self, table: &Table) -> Result<Vec<Column>, Fault> {
        let worker = self.snapshot.as_mut().ok_or_else(no_snapshot)?;
        let Table { oid, sql, .. } = table;
        let lock = format!(
            "ROLLBACK TO no_locks; SELECT FROM {} LIMIT 0;
            WITH RECURSIVE seen (oid) AS (
                SELECT {oid}::oid UNION
                SELECT inhrelid FROM seen, pg_inherits, pg_class c WHERE inhparent = seen.oid AND c.oid = inhrelid AND relispartition
            )
            SELECT bool_and(relkind IN ('p', 'f') OR (relfilenode = pg_relation_filenode(oid)) IS TRUE)
                AND {}::regclass = {oid} AND count(*) = greatest(1, (SELECT count(*) FROM pg_partition_tree({oid})))
            FROM seen JOIN pg_class USING (oid)",
            table.only(),
            literal(sql)
        );
        let is_as_seen = match worker.run(&mut self.session, &lock).await {
            Err(error) if error.is(&SqlState::UNDEFINED_TABLE) => false,
            rows => rows? == [["t"]],
        };
        if !is_as_seen {
            return Err(Fault::transient(format!(
                "{sql} was rewritten since the snapshot began; taking another"
            )));
        }
        let columns = worker
            .run(&mut self.session, &as_json(&column_query(*oid)))
            .await;
        let columns = from_json(columns?)?;
        with_types(&mut self.session, columns).await
    }
}

/// The columns that tell a relation's rows apart. The catalog knows their order, and under REPLICA
/// IDENTITY FULL the primary key.
fn key_of(relation: &Relation, table: &Table) -> Vec<String> {
    let identity = relation
        .columns
        .iter()
        .filter(|column| column.is_in_identity);
    let identity = Vec::from_iter(identity.map(|column| column.name.clone()));
    let is_same = BTreeSet::from_iter(&identity) == BTreeSet::from_iter(&table.key);
    if is_same || relation.has_full_identity || identity.is_empty() {
        table.key.clone()
    } else {
        identity
    }
}

/// Whether a transaction had ended when `snapshot` was taken, which is as in `10:20:10,14`.
fn has_ended(transaction: u32, snapshot: &str) -> bool {
    // The snapshot's numbers also count how often the 32 bits have wrapped round.
    let numbers = snapshot
        .split([':', ','])
        .filter_map(|number| number.parse::<u64>().ok());
    let numbers = Vec::from_iter(numbers.map(|number| number as u32));
    match numbers[..] {
        [_, next, ref open @ ..] => {
            (transaction.wrapping_sub(next) as i32) < 0 && !open.contains(&transaction)
        }
        _ => false,
    }
}

#[async_trait]
impl Database for Replication {
    async fn receive_changes(
        &mut self,
        queue: &mut VecDeque<Bytes>,
        deadline: Instant,
    ) -> Result<(), Fault> {
        self.stream
            .receive(&mut self.session, queue, deadline)
            .await
    }

    async fn layout(&mut self, relation: &Relation) -> Result<Option<StreamedTable>, Fault> {
        // The changes from before a publication was set to publish through the root have the oids of
        // the partitions.
        let has_partition =
            |table: &&Table| table.partitions.iter().any(|it| it.oid == relation.oid);
        let known = self
            .table(relation.oid)
            .or(self.setup.tables.iter().find(has_partition));
        let table = match known.cloned() {
            Some(table) => Some(table),
            None => self.new_table(relation).await?,
        };
        let Some(table) = table else { return Ok(None) };
        let columns = relation_columns(&mut self.session, relation).await?;
        let name = TableName::of(&self.source, &self.setup.server, &table);
        let layout = Layout::new(
            name,
            columns,
            &key_of(relation, &table),
            true,
            &self.source.settings,
        );
        Ok(Some(StreamedTable {
            oid: table.oid,
            layout: Arc::new(layout),
        }))
    }

    async fn compare(
        &mut self,
        layout: &Layout,
        cursor: &Cursor,
        rows: &[Values],
    ) -> Result<Vec<Ordering>, Fault> {
        let order = cursor.order(&layout.name, &layout.columns)?;
        let columns = Vec::from_iter(
            cursor
                .inputs()
                .filter_map(|name| Some(&layout.columns[layout.index_of(name)?])),
        );
        let row = |values: &Values| {
            let values = values
                .iter()
                .zip(&columns)
                .map(|(value, column)| typed(value.as_deref(), column));
            format!("({})", list(values))
        };
        let sql = format!(
            "SELECT {}, {} FROM (VALUES {}) changed ({})",
            order.compare("<", &cursor.after),
            order.compare(">", &cursor.after),
            list(rows.iter().map(row)),
            list(cursor.inputs().map(|name| escape_identifier(name)))
        );
        let ordering = |row: &Vec<String>| match row.concat().as_str() {
            "tf" => Ok(Ordering::Less),
            "ff" => Ok(Ordering::Equal),
            "ft" => Ok(Ordering::Greater),
            _ => Err(Fault::operator(format!(
                "the key of {} has changed during its snapshot; to copy it again, run `headrace offsets FILE --reset earliest --topic {}`",
                layout.name, layout.topic
            ))),
        };
        self.session.run(&sql).await?.iter().map(ordering).collect()
    }

    async fn read_values(
        &mut self,
        table: u32,
        layout: &Layout,
        row: &[Cell<'_>],
        columns: &[usize],
        transaction: u32,
    ) -> Result<Option<Values>, Fault> {
        let Some(table) = self
            .table(table)
            .filter(|_| !layout.key.is_empty() && !columns.is_empty())
        else {
            return Ok(Some(Vec::new()));
        };
        let name = |column: usize| escape_identifier(&layout.columns[column].name);
        let is_equal = |&at: &usize| {
            let column = &layout.columns[at];
            format!(
                "{}::{} = {}",
                name(at),
                column.data_type.sql,
                typed(row[at].text(), column)
            )
        };
        // A cast to text is not always the type's own output.
        let output = |&column: &usize| {
            format!(
                "CASE WHEN num_nonnulls({0}) = 1 THEN format('%s', {0}) END",
                name(column)
            )
        };
        let query = format!(
            "SELECT pg_current_snapshot()::text, (SELECT to_json(ARRAY[{}]) FROM {} WHERE {} LIMIT 1)",
            list(columns.iter().map(output)),
            table.only(),
            joined(layout.key.iter().map(is_equal), " AND ")
        );
        let deadline = Instant::now() + MAX_INVISIBLE;
        while Instant::now() < deadline {
            let found = match self.session.run(&query).await {
                Err(error)
                    if error.is(&SqlState::UNDEFINED_COLUMN)
                        || error.is(&SqlState::UNDEFINED_TABLE) =>
                {
                    return Ok(Some(Vec::new()));
                }
                rows => rows?.concat(),
            };
            if let [snapshot, values] = &found[..]
                && has_ended(transaction, snapshot)
            {
                return Ok(serde_json::from_str(values).ok());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Err(Fault::transient(format!(
            "the source has not finished the commit of its transaction {transaction}"
        )))
    }

    async fn begin_copy(&mut self, table: u32, cursor: Option<Cursor>) -> Result<TableCopy, Fault> {
        let table = self.table(table).cloned().ok_or_else(no_snapshot)?;
        let mut columns = self.columns_in_snapshot(&table).await?;
        let publication = &self.setup.publication.name;
        let part = Publication::part_of(&mut self.session, publication, &table).await?;
        let part = part
            .ok_or_else(|| Fault::transient(format!("{} has left the publication", table.sql)))?;
        part.retain_published(&mut columns, &self.setup.server);
        let copy = self
            .source
            .table_copy(&self.setup.server, &table, columns, cursor)?;
        let query = copy.query(&table, Vec::from_iter(part.rowfilter), "ASC")?;
        let worker = self.snapshot.as_mut().ok_or_else(no_snapshot)?;
        worker.begin(&format!("COPY ({query}) TO STDOUT")).await?;
        Ok(copy)
    }

    async fn receive_rows(&mut self, copy: &mut TableCopy, deadline: Instant) -> Result<(), Fault> {
        let worker = self.snapshot.as_mut().ok_or_else(no_snapshot)?;
        copy.receive(worker, &mut self.session, deadline).await
    }

    fn end_snapshot(&mut self) {
        self.snapshot = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_has_ended_if_it_is_older_than_a_snapshot_and_not_open_in_it() {
        let ended = [9, 10, 11, 14, 20, 21].map(|id| has_ended(id, "10:20:10,14"));
        assert_eq!(ended, [true, false, true, false, false, false]);
        let wrapped = format!("{}:{}:", (1_u64 << 32) + 5, (1_u64 << 32) + 5);
        assert_eq!(
            [u32::MAX, 4, 5].map(|id| has_ended(id, &wrapped)),
            [true, true, false]
        );
    }
}
