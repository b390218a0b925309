//! The tables that are polled, whether their cursors are fit, and where each starts.

use std::collections::BTreeSet;
use std::time::Duration;

use headrace_core::settings::suggestion;
use headrace_core::{Checkpoints, Fault, Findings, Split};
use postgres_protocol::escape::escape_identifier;

use crate::connect::Purpose;
use crate::name::list;
use crate::source::PostgresSource;
use crate::source::catalog::{
    Column, Kind, Server, Table, column_query, select_tables, with_types,
};
use crate::source::cursor::Cursor;
use crate::source::position::PollPosition;
use crate::source::session::{Session, Worker};
use crate::source::settings::{PollSettings, Snapshot};

const CURSOR: &str = "source.postgres.poll.cursor";
/// A transaction's `now()` is read a moment before others can see that it has begun.
const MIN_DELAY: Duration = Duration::from_millis(100);

pub(in crate::source) struct PollSetup {
    pub server: Server,
    pub tables: Vec<Table>,
    /// Those of each table.
    columns: Vec<Vec<Column>>,
    cursor_length: usize,
    pub every: Duration,
    pub delay: Duration,
    pub findings: Findings,
}

pub(in crate::source) fn split_of(table: &Table) -> Split {
    Split::new(&format!("{}.{}", table.schema, table.name), 0)
}

impl PollSetup {
    /// It changes nothing.
    pub async fn load(source: &PostgresSource, session: &mut Session) -> Result<Self, Fault> {
        let poll = source
            .settings
            .poll
            .as_ref()
            .ok_or_else(|| Fault::operator("the source does not poll"))?;
        let server = Server::load(session).await?;
        let mut findings = Findings::default();
        let tables = select_tables(session, &source.settings, None, &mut findings).await?;
        source.check_topics(&server, &tables, &mut findings);
        if tables.is_empty() && findings.errors.is_empty() {
            findings
                .errors
                .push(Fault::setting(source.tables_setting(), "matches no table"));
        }
        if server.is_replica && poll.delay.0.is_zero() {
            let why = "connects to a replica, which cannot see the primary's open transactions; poll the primary, \
                or set `poll.delay` to more than the longest transaction takes";
            findings
                .errors
                .push(Fault::setting("source.postgres.url", why));
        }
        let mut setup = Self {
            server,
            tables: Vec::new(),
            columns: Vec::new(),
            cursor_length: poll.cursor.len(),
            every: poll.every.0,
            delay: poll.delay.0.max(MIN_DELAY),
            findings,
        };
        for table in tables {
            let columns = session.select::<Column>(&column_query(table.oid)).await?;
            let columns = with_types(session, columns).await?;
            setup
                .findings
                .errors
                .extend(source.unreadable(&setup.server, &table));
            setup.check_cursor(poll, &table, &columns);
            setup.tables.push(table);
            setup.columns.push(columns);
        }
        Ok(setup)
    }

    fn check_cursor(&mut self, poll: &PollSettings, table: &Table, columns: &[Column]) {
        let Findings { errors, warnings } = &mut self.findings;
        let sql = &table.sql;
        for (at, name) in poll.cursor.iter().enumerate() {
            let Some(column) = columns.iter().find(|column| column.name == name.as_str()) else {
                let hint = suggestion(
                    name.as_str(),
                    columns.iter().map(|column| column.name.as_str()),
                );
                errors.push(Fault::setting(
                    CURSOR,
                    format!("{sql} has no column {name}{hint}"),
                ));
                continue;
            };
            let is_table = matches!(table.kind, 'r' | 'p');
            if is_table && !column.is_required {
                let why = format!(
                    "a row of {sql} whose {name} is NULL is never read; run: ALTER TABLE {sql} ALTER {name} SET NOT NULL;"
                );
                warnings.push(Fault::setting(CURSOR, why));
            }
            if at > 0 {
                continue;
            }
            if let Some(sequence) = &column.cached_sequence {
                let why = format!(
                    "sessions take the numbers of {name} out of order; run: ALTER SEQUENCE {sequence} CACHE 1;"
                );
                errors.push(Fault::setting(CURSOR, why));
            }
            match column.data_type.kind {
                // Rows that are written within one tick of the column all get the same value.
                Kind::Timestamp { digits } | Kind::ZonedTimestamp { digits } => {
                    self.delay = self
                        .delay
                        .max(poll.delay.0 + Duration::from_secs(2) / 10_u32.pow(digits));
                }
                Kind::Date | Kind::Uuid | Kind::Boolean => {
                    let why = format!(
                        "{name} of {sql} does not rise with each write; begin with a timestamp or a serial column"
                    );
                    errors.push(Fault::setting(CURSOR, why));
                }
                _ => {}
            }
            if is_table && !column.leads_an_index {
                let columns = list(
                    poll.cursor
                        .iter()
                        .map(|name| escape_identifier(name.as_str())),
                );
                warnings.push(Fault::setting(
                    CURSOR,
                    format!(
                        "each poll reads all of {sql}; run: CREATE INDEX ON {sql} ({columns});"
                    ),
                ));
            }
        }
    }

    pub fn splits(&self) -> Vec<Split> {
        Vec::from_iter(BTreeSet::from_iter(self.tables.iter().map(split_of)))
    }

    pub async fn has_changed(
        &self,
        source: &PostgresSource,
        session: &mut Session,
    ) -> Result<bool, Fault> {
        let now = select_tables(session, &source.settings, None, &mut Findings::default()).await?;
        let identities = |tables: &[Table]| {
            BTreeSet::from_iter(tables.iter().map(|it| (it.oid, it.sql.clone())))
        };
        Ok(identities(&now) != identities(&self.tables))
    }

    /// Selects the highest cursor of the table with this index. A time that is still to come would
    /// hide all rows until then, so it does not count.
    pub fn highest_query(&self, index: usize, source: &PostgresSource) -> Result<String, Fault> {
        let (table, columns) = (&self.tables[index], &self.columns[index]);
        let cursor = source.new_cursor(table, columns);
        let order = cursor.order(&table.sql, columns)?;
        let first = columns
            .iter()
            .find(|column| Some(&column.name) == cursor.columns.first());
        let limit = match first.map(|column| &column.data_type.kind) {
            Some(Kind::ZonedTimestamp { .. }) => format!("AND {} <= now()", order.terms(1, "")),
            // It may be the time in any zone.
            Some(Kind::Timestamp { .. }) => format!(
                "AND {} <= localtimestamp + interval '15 hours'",
                order.terms(1, "")
            ),
            _ => String::new(),
        };
        let count = self.cursor_length;
        Ok(format!(
            "SELECT {} FROM {} WHERE {} {limit} ORDER BY {} LIMIT 1",
            order.terms(count, ""),
            table.only(),
            order.has_values(count),
            order.terms(count, "DESC")
        ))
    }

    /// The position of the table with this index before its first row, or after its last.
    pub async fn new_position(
        &self,
        index: usize,
        is_at_end: bool,
        source: &PostgresSource,
        session: &mut Session,
    ) -> Result<PollPosition, Fault> {
        let mut cursor = source.new_cursor(&self.tables[index], &self.columns[index]);
        if is_at_end {
            let mut worker =
                Worker::open(&source.dialer, Purpose::Queries, &source.lock.join()).await?;
            cursor.after = worker
                .run(session, &self.highest_query(index, source)?)
                .await?
                .concat();
        }
        Ok(PollPosition {
            table: self.tables[index].oid,
            cursor,
        })
    }

    /// The same cursor, for the table with this index as it is now.
    pub fn adopt(&self, index: usize, mut cursor: Cursor, source: &PostgresSource) -> PollPosition {
        let (table, columns) = (&self.tables[index], &self.columns[index]);
        if cursor.sortings != cursor.sortings_in(columns) {
            cursor.after.truncate(self.cursor_length);
            cursor = Cursor {
                after: cursor.after,
                ..source.new_cursor(table, columns)
            };
        }
        PollPosition {
            table: table.oid,
            cursor,
        }
    }

    /// Fails if the table with this index is not the one that `stored` is of.
    pub fn verify(
        &self,
        index: usize,
        stored: &PollPosition,
        source: &PostgresSource,
    ) -> Result<(), Fault> {
        let table = &self.tables[index];
        let wanted = source.new_cursor(table, &self.columns[index]).columns;
        let reset = format!(
            "to read it from its start, run `headrace offsets FILE --reset earliest --topic {}`",
            source.topic_of(&self.server, table)
        );
        if !stored
            .cursor
            .columns
            .starts_with(&wanted[..self.cursor_length])
        {
            let why = format!(
                "{} has been read by another cursor ({}); {reset}; or from its end, `--reset latest`",
                table.sql,
                list(&stored.cursor.columns)
            );
            return Err(Fault::setting(CURSOR, why));
        }
        if stored.table != table.oid
            || stored.cursor.sortings != stored.cursor.sortings_in(&self.columns[index])
        {
            let why = format!(
                "{} has been made again, or the columns of its cursor have changed; {reset}; to keep its cursor, `--reset committed`",
                table.sql
            );
            return Err(Fault::setting(source.tables_setting(), why));
        }
        Ok(())
    }

    pub async fn starting_points(
        &self,
        source: &PostgresSource,
        session: &mut Session,
        stored: &Checkpoints,
    ) -> Result<Checkpoints, Fault> {
        let given = source
            .settings
            .poll
            .as_ref()
            .map(|poll| &poll.after)
            .filter(|after| !after.is_empty());
        let starts_at_end = source.settings.snapshot == Snapshot::Never && given.is_none();
        let mut start = Checkpoints::new();
        for (index, table) in self.tables.iter().enumerate() {
            let position = match stored.get(&split_of(table)) {
                Some(stored) => PollPosition::decode(stored)?,
                None => {
                    let mut position = self
                        .new_position(index, starts_at_end, source, session)
                        .await?;
                    if let Some(after) = given {
                        self.try_values(index, &position, after, session).await?;
                        position.cursor.after.clone_from(after);
                    }
                    position
                }
            };
            self.verify(index, &position, source)?;
            start.insert(split_of(table), position.encode());
        }
        Ok(start)
    }

    /// A position with values that the cursor's columns cannot hold must not be stored.
    async fn try_values(
        &self,
        index: usize,
        position: &PollPosition,
        after: &[String],
        session: &mut Session,
    ) -> Result<(), Fault> {
        let table = &self.tables[index];
        let order = position.cursor.order(&table.sql, &self.columns[index])?;
        let tried = session
            .run(&format!(
                "SELECT FROM {} WHERE {} LIMIT 0",
                table.only(),
                order.compare(">", after)
            ))
            .await;
        tried
            .map(drop)
            .map_err(|error| Fault::from(error).at("source.postgres.poll.after"))
    }

    /// The splits of the tables that have rows which the next round will read.
    pub async fn behind(
        &self,
        source: &PostgresSource,
        session: &mut Session,
        start: &Checkpoints,
    ) -> Result<BTreeSet<Split>, Fault> {
        let mut worker =
            Worker::open(&source.dialer, Purpose::Queries, &source.lock.join()).await?;
        let mut behind = BTreeSet::new();
        for (index, table) in self.tables.iter().enumerate() {
            let cursor = PollPosition::decode(&start[&split_of(table)])?.cursor;
            let order = cursor.order(&table.sql, &self.columns[index])?;
            let after = &cursor.after[..cursor.after.len().min(self.cursor_length)];
            let is_unread = if after.is_empty() {
                "true".into()
            } else {
                order.compare(">", after)
            };
            let query = format!(
                "SELECT 1 FROM ({}) highest WHERE {is_unread}",
                self.highest_query(index, source)?
            );
            if !worker.run(session, &query).await?.is_empty() {
                behind.insert(split_of(table));
            }
        }
        Ok(behind)
    }
}
