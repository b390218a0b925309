//! What the server has for change capture, and what it lacks. Each error has the SQL that mends it.

use std::collections::BTreeMap;

use headrace_core::{Fault, Findings};

use super::catalog::{Server, Table, select_tables};
use super::publication::Publication;
use super::session::Session;
use super::settings::Snapshot;
use super::slot::Slot;
use super::{PostgresSource, first_error};
use crate::name::joined;

const URL: &str = "source.postgres.url";
pub(super) const SLOT: &str = "source.postgres.slot";
pub(super) const PUBLICATION: &str = "source.postgres.publication";

pub(super) struct Setup {
    pub server: Server,
    pub slot: Option<Slot>,
    pub publication: Publication,
    /// Those that are to be read.
    pub tables: Vec<Table>,
    pub findings: Findings,
}

impl Setup {
    /// It changes nothing.
    pub async fn load(source: &PostgresSource, session: &mut Session) -> Result<Self, Fault> {
        let server = Server::load(session).await?;
        let slot = Slot::load(session, &source.slot).await?;
        let publication =
            Publication::load(session, &source.publication_name()?, &source.slot).await?;
        let mut findings = Findings::default();
        let tables =
            select_tables(session, &source.settings, Some(&publication), &mut findings).await?;
        let mut setup = Self {
            server,
            slot,
            publication,
            tables: Vec::new(),
            findings,
        };
        setup.check_server(source);
        for table in tables {
            if setup.check_table(source, &table) {
                setup.tables.push(table);
            }
        }
        setup.check_publication();
        source.check_topics(&setup.server, &setup.tables, &mut setup.findings);
        Ok(setup)
    }

    pub fn require_no_error(&self) -> Result<(), Fault> {
        first_error(&self.findings)
    }

    /// The connector must start again when this changes.
    pub fn fingerprint(&self) -> Vec<(&str, u32, Option<u32>)> {
        let tables = self.tables.iter();
        let mut all =
            Vec::from_iter(tables.map(|it| (it.sql.as_str(), it.oid, self.publication_entry(it))));
        all.sort();
        all
    }

    /// PostgreSQL publishes no changes for the rows that come or go with a whole partition.
    pub fn warn_of_partitions(&self, earlier: &Self, connector: &str) {
        let partitions = |setup: &'_ Self| {
            BTreeMap::from_iter(
                setup
                    .tables
                    .iter()
                    .flat_map(|it| it.partitions.clone())
                    .map(|it| (it.oid, it)),
            )
        };
        let (before, now) = (partitions(earlier), partitions(self));
        for (oid, Table { sql, file, .. }) in &before {
            match now.get(oid) {
                None => {
                    tracing::warn!(%connector, "the partition {sql} was detached or dropped, and the sink keeps its rows")
                }
                Some(it) if it.file != *file => {
                    tracing::warn!(%connector, "if the partition {sql} was truncated by itself, the sink keeps its rows")
                }
                Some(_) => {}
            }
        }
        for Table { sql, .. } in now.values().filter(|it| !before.contains_key(&it.oid)) {
            tracing::info!(%connector, "found the partition {sql}; if it was attached with rows, those are not read");
        }
    }

    pub fn publication_entry(&self, table: &Table) -> Option<u32> {
        self.publication.tables.get(&table.oid).copied()
    }

    fn error(&mut self, setting: &str, message: String) {
        self.findings.errors.push(Fault::setting(setting, message));
    }

    fn warn(&mut self, setting: &str, message: String) {
        self.findings
            .warnings
            .push(Fault::setting(setting, message));
    }

    fn check_server(&mut self, source: &PostgresSource) {
        let Server {
            user, wal_level, ..
        } = self.server.clone();
        let restart = "and restart the server";
        if wal_level != "logical" {
            self.error(URL, format!("the server's wal_level is {wal_level}; run: ALTER SYSTEM SET wal_level = logical; {restart}, or use `poll`"));
        }
        if !self.server.may_replicate {
            self.error(URL, format!("{user} may not read the WAL; run: ALTER ROLE {user} REPLICATION; or on RDS: GRANT rds_replication TO {user};"));
        }
        if self.server.is_replica && self.server.version < 16 {
            self.error(
                URL,
                "connects to a replica, whose WAL can be decoded only from PostgreSQL 16 on".into(),
            );
        }
        if self.server.matches_standby_names {
            let why = "the server's synchronous_standby_names would match this connector, and then commits would wait for it; \
                name the real standbys there, as in: ALTER SYSTEM SET synchronous_standby_names = 'standby1'; SELECT pg_reload_conf();";
            self.error(URL, why.into());
        }
        match &self.slot {
            Some(slot) if !slot.is_pgoutput_here => {
                self.error(SLOT, format!("the slot {} is of another database, or does not use pgoutput; name another", source.slot));
            }
            Some(_) => {}
            None => {
                for (setting, free, needed) in [
                    ("max_replication_slots", self.server.free_slots, 1),
                    ("max_wal_senders", self.server.free_senders, 2),
                ] {
                    if free < needed {
                        self.error(SLOT, format!("the server's {setting} leaves no room for this connector; raise it, as in: ALTER SYSTEM SET {setting} = 20; {restart}"));
                    }
                }
            }
        }
        if !self.server.has_wal_limit {
            let why = "while the connector is stopped, its slot keeps WAL without limit; to set one, run: \
                ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf();";
            self.warn(SLOT, why.into());
        }
    }

    /// Returns whether it is to be read. A table that only a pattern matches, and that cannot be
    /// published, is left out with a warning.
    fn check_table(&mut self, source: &PostgresSource, table: &Table) -> bool {
        let (setting, name) = (source.tables_setting(), &table.sql);
        let is_published = self.publication.has(table);
        let lacking = table.without_identity();
        let remedy = joined(
            lacking
                .iter()
                .map(|it| format!("ALTER TABLE {} REPLICA IDENTITY FULL;", it.sql)),
            " ",
        );
        let remedy = format!("give it a primary key that is not deferrable, or run: {remedy}");
        let mut parts = std::iter::once(table).chain(&table.partitions);
        // PostgreSQL 18 refuses the updates of such a table under REPLICA IDENTITY FULL too.
        let generated = table.generated_in_identity(self.server.version >= 18 && !is_published);
        let generated = generated.filter(|_| !self.publication.has_generated_columns);
        let obstacle = if !matches!(table.kind, 'r' | 'p') {
            Some(format!(
                "{name} is a view or a foreign table, whose changes are not in the WAL; use `poll`"
            ))
        } else if let Some(Table { sql, .. }) = parts.find(|it| !it.is_logged) {
            Some(format!(
                "{sql} is unlogged, so its changes are not in the WAL; run: ALTER TABLE {sql} SET LOGGED;"
            ))
        } else if let Some(column) = generated {
            Some(format!(
                "the generated column {column} of {name} is part of its replica identity, and is not published; \
                 give the table a key without it, or on PostgreSQL 18 a publication with publish_generated_columns = stored"
            ))
        } else if let Some(part) = lacking
            .iter()
            .find(|part| part.identity != 'n' && !part.key.is_empty())
        {
            Some(format!(
                "the changes of {} would not tell which row of {name} they mean; {remedy}",
                part.sql
            ))
        } else if !lacking.is_empty() && !is_published {
            Some(format!(
                "{name} has no replica identity, so once it is published its UPDATEs and DELETEs would fail; {remedy}"
            ))
        } else {
            None
        };
        if let Some(obstacle) = obstacle {
            if source.settings.table_pattern.is_some() {
                self.warn(setting, format!("leaving out a table: {obstacle}"));
            } else {
                self.error(setting, obstacle);
            }
            return false;
        }
        if !lacking.is_empty()
            && !self
                .publication
                .left_out
                .iter()
                .any(|kind| kind == "updates")
        {
            self.warn(setting, format!("{name} is published and has no replica identity, so its UPDATEs and DELETEs fail; {remedy}"));
        }
        if let Some(fault) = source.unreadable(&self.server, table) {
            match source.settings.snapshot {
                Snapshot::Initial => self.findings.errors.push(fault),
                Snapshot::Never => self.findings.warnings.push(fault),
            }
        }
        true
    }

    fn check_publication(&mut self) {
        let (publication, server) = (&self.publication, &self.server);
        let name = publication.name.clone();
        if !publication.left_out.is_empty() {
            let why = format!(
                "the publication {name} leaves out {}",
                publication.left_out.join(" and ")
            );
            self.findings
                .warnings
                .push(Fault::setting(PUBLICATION, why));
        }
        let Some(sql) = publication.sql_to_publish(&self.tables) else {
            return;
        };
        let mut lacking = self.tables.iter().filter(|table| !publication.has(table));
        let by_partition = |table: &&Table| table.partitions.iter().any(|it| publication.has(it));
        let user = &server.user;
        let why = if let Some(table) = lacking
            .clone()
            .find(by_partition)
            .filter(|_| !publication.is_ours)
        {
            format!(
                "the publication {name} has the partitions of {} under their own names; name those, or run: \
                 ALTER PUBLICATION {name} SET (publish_via_partition_root = true);",
                table.sql
            )
        } else if !publication.is_ours {
            format!(
                "the publication {name} lacks tables, and Headrace changes only one that it has made; run: {sql}"
            )
        } else if server.is_replica {
            format!("the server is a replica; on its primary, run: {sql}")
        } else if let Some(table) = lacking.find(|table| !table.is_owned) {
            format!(
                "{user} does not own {}, and so may not publish it; as its owner, run: {sql}",
                table.sql
            )
        } else if !publication.exists && !server.may_create {
            format!(
                "{user} may not create a publication; run: GRANT CREATE ON DATABASE {} TO {user}; or else: {sql}",
                server.quoted_database
            )
        } else {
            return;
        };
        self.error(PUBLICATION, why);
    }
}
