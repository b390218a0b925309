//! Finds the tables that the settings name or match.

use std::collections::{BTreeMap, BTreeSet};

use headrace_core::settings::suggestion;
use headrace_core::{Fault, Findings};
use serde::Deserialize;

use crate::name::list;
use crate::source::SourceSettings;
use crate::source::pgoutput::Relation;
use crate::source::publication::Publication;
use crate::source::session::Session;

#[derive(Clone, Debug, Default, Deserialize)]
pub(in crate::source) struct Table {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// Its name and schema, quoted where they need it.
    pub sql: String,
    /// These two are the letters of `pg_class`.
    pub kind: char,
    pub identity: char,
    /// The columns of the replica identity's index, or else of the primary key. A deferrable one
    /// does not count, since two rows may share it for a moment.
    pub key: Vec<String>,
    pub generated_columns: Vec<String>,
    /// It changes when the table is truncated or rewritten.
    pub file: u32,
    pub is_logged: bool,
    pub is_owned: bool,
    pub may_select: bool,
    pub may_use_schema: bool,
    pub hides_rows: bool,
    pub estimated_rows: u64,
    /// The tables that its foreign keys refer to.
    referenced: Vec<u32>,
    /// The selected table that it is, or is a partition of.
    root: u32,
    /// Those at any depth that hold rows.
    #[serde(skip)]
    pub partitions: Vec<Table>,
}

#[derive(Deserialize)]
struct Candidate {
    oid: u32,
    schema: String,
    name: String,
    kind: char,
    is_visible: bool,
    is_of_extension: bool,
    ancestors: Vec<u32>,
}

impl Table {
    /// Under the name that the stream has for it.
    pub fn as_it_was(&self, relation: &Relation) -> Self {
        Self {
            oid: relation.oid,
            schema: relation.schema.clone(),
            name: relation.name.clone(),
            ..self.clone()
        }
    }

    pub fn is_partitioned(&self) -> bool {
        self.kind == 'p'
    }

    /// As it stands in FROM and in a publication. The tables that inherit from it are left out.
    pub fn only(&self) -> String {
        if self.kind == 'r' {
            format!("ONLY {}", self.sql)
        } else {
            self.sql.clone()
        }
    }

    /// Those of it and its partitions whose updates and deletes would not tell which row they mean.
    pub fn without_identity(&self) -> Vec<&Self> {
        let lacks_identity = |part: &&Self| {
            let has_key = !self.key.is_empty() && self.key.iter().all(|it| part.key.contains(it));
            part.identity != 'f' && (part.identity == 'n' || !has_key)
        };
        let itself = Some(self).filter(|_| !self.is_partitioned());
        itself
            .into_iter()
            .chain(&self.partitions)
            .filter(lacks_identity)
            .collect()
    }

    /// A generated column that is part of the replica identity, of it or of a partition.
    pub fn generated_in_identity(&self, counts_full: bool) -> Option<&String> {
        let is_full = counts_full
            && std::iter::once(self)
                .chain(&self.partitions)
                .any(|it| it.identity == 'f');
        self.generated_columns
            .iter()
            .find(|name| is_full || self.key.contains(name))
    }

    /// Of these oids, the tables that still exist.
    pub async fn load(session: &mut Session, oids: &[u32]) -> Result<Vec<Self>, Fault> {
        let query = format!(
            "SELECT root::int8, c.oid::int8, nspname AS schema, relname AS name, format('%I.%I', nspname, relname) AS sql,
                relkind AS kind, relreplident AS identity, relpersistence = 'p' AS is_logged,
                pg_has_role(relowner, 'USAGE') AS is_owned, has_any_column_privilege(c.oid, 'SELECT') AS may_select,
                has_schema_privilege(n.oid, 'USAGE') AS may_use_schema, row_security_active(c.oid) AS hides_rows,
                greatest(reltuples, 0)::int8 AS estimated_rows, relfilenode::int8 AS file,
                ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped) AS generated_columns,
                ARRAY(SELECT confrelid::int8 FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f') AS referenced,
                ARRAY(SELECT attname FROM pg_index, unnest(indkey::int2[]) WITH ORDINALITY k (number, place), pg_attribute
                    WHERE indrelid = c.oid AND indimmediate AND place <= indnkeyatts AND (attrelid, attnum) = (c.oid, number)
                    AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END ORDER BY place) AS key
            FROM unnest('{{{}}}'::oid[]) root,
                LATERAL (SELECT root UNION SELECT relid::oid FROM pg_partition_tree(root) WHERE isleaf) parts (oid)
                JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
            ORDER BY sql",
            list(oids)
        );
        let all = session.select::<Self>(&query).await?;
        let (roots, partitions): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|it| it.root == it.oid);
        let mut by_oid = BTreeMap::from_iter(roots.into_iter().map(|table| (table.oid, table)));
        for partition in partitions {
            if let Some(root) = by_oid.get_mut(&partition.root) {
                root.estimated_rows += partition.estimated_rows;
                root.partitions.push(partition);
            }
        }
        Ok(oids.iter().filter_map(|oid| by_oid.remove(oid)).collect())
    }
}

/// Returns them with each after those that it refers to. `publication` is `None` under polling.
pub(in crate::source) async fn select_tables(
    session: &mut Session,
    settings: &SourceSettings,
    publication: Option<&Publication>,
    findings: &mut Findings,
) -> Result<Vec<Table>, Fault> {
    let query = "SELECT c.oid::int8, nspname AS schema, relname AS name, relkind AS kind,
            pg_table_is_visible(c.oid) IS TRUE AS is_visible,
            EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e')) AS is_of_extension,
            ARRAY(SELECT relid::oid::int8 FROM pg_partition_ancestors(c.oid) WHERE relispartition AND relid <> c.oid) AS ancestors
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
        ORDER BY nspname, relname";
    let candidates = session.select::<Candidate>(query).await?;
    let mut chosen = Vec::new();
    for name in &settings.tables {
        match find(&candidates, name) {
            Ok(found) => chosen.push(found),
            Err(why) => findings
                .errors
                .push(Fault::setting("source.postgres.tables", why)),
        }
    }
    // A pattern chooses among what another's publication has.
    let fixed = publication.filter(|publication| !publication.is_ours);
    chosen.extend(candidates.iter().filter(|it| {
        matches!(it.kind, 'r' | 'p')
            && !it.is_of_extension
            && settings.pattern_matches(&it.schema, &it.name)
            && fixed.is_none_or(|publication| publication.tables.contains_key(&it.oid))
    }));
    // The changes of a partition come under the name of its root.
    let oids = BTreeSet::from_iter(chosen.iter().map(|it| it.oid));
    chosen.retain(|it| !it.ancestors.iter().any(|ancestor| oids.contains(ancestor)));
    let oids = Vec::from_iter(chosen.iter().map(|it| it.oid));
    Ok(referenced_first(Table::load(session, &oids).await?))
}

fn find<'a>(candidates: &'a [Candidate], name: &str) -> Result<&'a Candidate, String> {
    let whole = |it: &Candidate| format!("{}.{}", it.schema, it.name);
    let in_schema = candidates.iter().find(|it| whole(it) == name);
    let in_path = candidates
        .iter()
        .find(|it| it.is_visible && it.name == name);
    in_schema.or(in_path).ok_or_else(|| {
        let elsewhere = candidates.iter().find(|it| it.name == name);
        let spell = |it: &Candidate| {
            if name.contains('.') || !it.is_visible {
                whole(it)
            } else {
                it.name.clone()
            }
        };
        let names = Vec::from_iter(candidates.iter().map(spell));
        let hint = match elsewhere {
            Some(it) => format!(" in the user's search path; did you mean `{}`?", whole(it)),
            None => suggestion(&name.replace('"', ""), names.iter().map(String::as_str)),
        };
        format!("there is no table {name}{hint}")
    })
}

/// So that a copy with the same foreign keys takes a snapshot's rows. A cycle is cut anywhere.
fn referenced_first(mut waiting: Vec<Table>) -> Vec<Table> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let left = BTreeSet::from_iter(waiting.iter().map(|table| table.oid));
        let is_ready = |table: &mut Table| {
            table
                .referenced
                .iter()
                .all(|it| *it == table.oid || !left.contains(it))
        };
        ordered.extend(waiting.extract_if(.., is_ready));
        if waiting.len() == left.len() {
            ordered.push(waiting.remove(0));
        }
    }
    ordered
}
