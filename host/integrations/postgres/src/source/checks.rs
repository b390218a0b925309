//! What must hold for the tables, whether their changes are captured or they are polled.

use std::collections::BTreeMap;

use headrace_core::{Fault, Findings};

use super::PostgresSource;
use super::catalog::{Server, Table};
use super::session::Session;

/// The same for two connections to one database, however their URLs are spelled.
const DATABASE_IDENTITY: &str =
    "SELECT extract(epoch FROM pg_postmaster_start_time())::text, current_database()";

impl PostgresSource {
    pub(super) fn tables_setting(&self) -> &'static str {
        match self.settings.table_pattern {
            Some(_) => "source.postgres.table_pattern",
            None => "source.postgres.tables",
        }
    }

    pub(super) fn topic_of(&self, server: &Server, table: &Table) -> String {
        self.settings
            .topic_for(&server.database, &table.schema, &table.name)
    }

    pub(super) fn topics_of(&self, server: &Server, tables: &[Table]) -> Vec<String> {
        let mut topics = Vec::from_iter(tables.iter().map(|table| self.topic_of(server, table)));
        topics.sort();
        topics.dedup();
        topics
    }

    pub(super) fn check_topics(&self, server: &Server, tables: &[Table], findings: &mut Findings) {
        if tables.is_empty() && self.settings.table_pattern.is_some() && !self.settings.polls() {
            findings.warnings.push(Fault::setting(
                self.tables_setting(),
                "matches no table yet; it must match `schema.table`",
            ));
        }
        let mut by_topic = BTreeMap::new();
        for table in tables
            .iter()
            .filter(|_| self.settings.has_topic_for_each_table())
        {
            let topic = self.topic_of(server, table);
            if let Some(other) = by_topic.insert(topic.clone(), &table.sql) {
                let why = format!(
                    "{other} and {} would both have the topic {topic}; add {{schema}} to it",
                    table.sql
                );
                findings
                    .errors
                    .push(Fault::setting("source.postgres.topic", why));
            }
        }
    }

    /// Why the user cannot read all rows of a table, if that is so.
    pub(super) fn unreadable(&self, Server { user, .. }: &Server, table: &Table) -> Option<Fault> {
        let name = &table.sql;
        let mut remedies = Vec::new();
        if !table.may_use_schema {
            let schema = postgres_protocol::escape::escape_identifier(&table.schema);
            remedies.push(format!("GRANT USAGE ON SCHEMA {schema} TO {user};"));
        }
        if !table.may_select {
            remedies.push(format!("GRANT SELECT ON {name} TO {user};"));
        }
        if table.hides_rows {
            remedies.push(format!("ALTER ROLE {user} BYPASSRLS;"));
        }
        let why = format!(
            "{user} may not read all rows of {name}; run: {}",
            remedies.join(" ")
        );
        (!remedies.is_empty()).then(|| Fault::setting(self.tables_setting(), why))
    }

    /// Fails if the sink, which must be open, writes to a table that is read.
    pub(super) async fn refuse_loop(
        &self,
        session: &mut Session,
        server: &Server,
        tables: &[Table],
    ) -> Result<(), Fault> {
        let Some(sink) = &self.sink else {
            return Ok(());
        };
        let written = Vec::from_iter(
            sink.tables
                .lock()
                .unwrap()
                .targets
                .values()
                .map(|target| target.table.oid),
        );
        let Some(table) = tables
            .iter()
            .find(|table| written.contains(&table.oid.into()))
        else {
            return Ok(());
        };
        if session.run(DATABASE_IDENTITY).await? != sink.query(DATABASE_IDENTITY).await? {
            return Ok(());
        }
        let why = format!(
            "the sink writes to {} in {}, which the source reads, so rows would loop for ever; give the sink another database, schema or table",
            table.sql, server.database
        );
        Err(Fault::setting("sink.postgres.table", why))
    }
}
