//! The publication: which tables it has, and how the connector keeps its own in step with the file.

use std::collections::BTreeMap;

use headrace_core::Fault;
use serde::Deserialize;

use super::catalog::{Column, Server, Table};
use super::session::Session;
use crate::Name;
use crate::name::{list, literal};

pub(super) struct Publication {
    pub name: Name,
    /// The comment that marks it as the connector's own.
    mark: String,
    pub exists: bool,
    /// Whether the connector made it, or is to make it. Another's may have other readers.
    pub is_ours: bool,
    pub has_generated_columns: bool,
    /// The kinds of change that it leaves out.
    pub left_out: Vec<String>,
    /// By a table's oid, its *entry*: the oid of the catalog's row that publishes it. A table
    /// that is taken out and put back has a new one.
    pub tables: BTreeMap<u32, u32>,
}

#[derive(Deserialize)]
struct Described {
    comment: Option<String>,
    has_generated_columns: bool,
    left_out: Vec<String>,
    tables: Option<BTreeMap<u32, u32>>,
}

/// What a publication has of one table.
#[derive(Default, Deserialize)]
pub(super) struct PublishedPart {
    /// `None` if the server has no column lists.
    attnames: Option<Vec<String>>,
    pub rowfilter: Option<String>,
}

impl PublishedPart {
    /// Keeps the columns that the stream has too.
    pub fn retain_published(&self, columns: &mut Vec<Column>, server: &Server) {
        columns.retain(|column| {
            let is_listed = self
                .attnames
                .as_ref()
                .map(|names| names.contains(&column.name));
            // Before 18 a generated column is never sent, though some versions list it.
            if column.is_generated {
                server.version >= 18 && is_listed == Some(true)
            } else {
                is_listed != Some(false)
            }
        });
    }
}

impl Publication {
    pub async fn load(session: &mut Session, name: &Name, slot: &str) -> Result<Self, Fault> {
        let query = format!(
            "SELECT obj_description(p.oid, 'pg_publication') AS comment, (to_json(p)->>'pubgencols' = 's') IS TRUE AS has_generated_columns,
                ARRAY(SELECT kind FROM (VALUES ('inserts', pubinsert), ('updates', pubupdate), ('deletes', pubdelete),
                    ('truncations', pubtruncate)) kinds (kind, is_published) WHERE NOT is_published) AS left_out,
                (SELECT json_object_agg(relid, coalesce(r.oid, p.oid)::int8) FROM pg_get_publication_tables(pubname::text)
                    LEFT JOIN pg_publication_rel r ON (prpubid, prrelid) = (p.oid, relid)) AS tables
            FROM pg_publication p WHERE pubname = {}",
            literal(name.as_str())
        );
        let mut publication = Self {
            name: name.clone(),
            mark: format!("Headrace keeps this publication for the slot {slot}"),
            exists: false,
            is_ours: true,
            has_generated_columns: false,
            left_out: Vec::new(),
            tables: BTreeMap::new(),
        };
        if let Some(described) = session.select::<Described>(&query).await?.pop() {
            publication.exists = true;
            publication.is_ours = described.comment.as_ref() == Some(&publication.mark);
            publication.has_generated_columns = described.has_generated_columns;
            publication.left_out = described.left_out;
            publication.tables = described.tables.unwrap_or_default();
        }
        Ok(publication)
    }

    pub async fn part_of(
        session: &mut Session,
        name: &Name,
        table: &Table,
    ) -> Result<Option<PublishedPart>, Fault> {
        let query = format!(
            "SELECT * FROM pg_publication_tables WHERE (pubname, schemaname, tablename) = ({}, {}, {})",
            literal(name.as_str()),
            literal(&table.schema),
            literal(&table.name)
        );
        Ok(session.select(&query).await?.pop())
    }

    pub fn has(&self, table: &Table) -> bool {
        self.tables.contains_key(&table.oid)
    }

    /// The SQL after which it exists and has all these tables. `None` if it does already.
    pub fn sql_to_publish(&self, tables: &[Table]) -> Option<String> {
        let name = &self.name;
        let lacking = list(
            tables
                .iter()
                .filter(|table| !self.has(table))
                .map(Table::only),
        );
        let option = "WITH (publish_via_partition_root = true)";
        match (self.exists, lacking.is_empty()) {
            (true, true) => None,
            (true, false) => Some(format!("ALTER PUBLICATION {name} ADD TABLE {lacking};")),
            (false, true) => Some(format!("CREATE PUBLICATION {name} {option};")),
            (false, false) => Some(format!(
                "CREATE PUBLICATION {name} FOR TABLE {lacking} {option};"
            )),
        }
    }

    /// Creates it or adds to it, and returns whether that was needed.
    pub async fn publish(
        &self,
        session: &mut Session,
        tables: &[Table],
        connector: &str,
    ) -> Result<bool, Fault> {
        let Some(sql) = self.sql_to_publish(tables).filter(|_| self.is_ours) else {
            return Ok(false);
        };
        let mark = format!(
            "COMMENT ON PUBLICATION {} IS {}",
            self.name,
            literal(&self.mark)
        );
        session
            .run(&format!("{sql} {mark}"))
            .await
            .map_err(at_publication)?;
        tracing::info!(%connector, "ran {sql:?}");
        Ok(true)
    }

    /// Takes all other tables out, if it is the connector's own.
    pub async fn keep_only(
        &self,
        session: &mut Session,
        tables: &[Table],
        connector: &str,
    ) -> Result<(), Fault> {
        let is_surplus = |oid: &u32| self.is_ours && tables.iter().all(|table| table.oid != *oid);
        let surplus = Vec::from_iter(self.tables.keys().copied().filter(is_surplus));
        let surplus = Table::load(session, &surplus).await?;
        if !surplus.is_empty() {
            let sql = format!(
                "ALTER PUBLICATION {} DROP TABLE {}",
                self.name,
                list(surplus.iter().map(Table::only))
            );
            session.run(&sql).await.map_err(at_publication)?;
            tracing::info!(%connector, "ran {sql:?}");
        }
        Ok(())
    }
}

fn at_publication(error: impl Into<Fault>) -> Fault {
    error.into().at("source.postgres.publication")
}
