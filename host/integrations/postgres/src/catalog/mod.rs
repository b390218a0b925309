//! A table, as PostgreSQL's catalog describes it.

mod column_type;

use headrace_core::Fault;
use serde::Deserialize;
use tokio_postgres::SimpleQueryRow;

pub(crate) use self::column_type::{Binary, ColumnType, Kind, Temporal};
use crate::Name;
use crate::connect::Session;
use crate::name::{joined, list, literal};

/// PostgreSQL's number for a column, which is not its index once others have been dropped.
pub(crate) type ColumnNumber = i16;

#[derive(Clone, Deserialize)]
pub(crate) struct Table {
    pub oid: i64,
    pub name: Name,
    pub schema: Name,
    /// Whether its name alone leads to it.
    pub is_on_search_path: bool,
    /// `pg_class.relkind`
    pub kind: char,
    /// Changes whenever the definition does.
    pub version: String,
    /// The privileges that `user` has on it.
    pub privileges: Vec<String>,
    pub user: String,
    pub is_owned: bool,
    pub has_row_security: bool,
    pub has_policy: bool,
    /// It, or one of its partitions.
    pub is_unlogged: bool,
    pub has_rules: bool,
    /// Partitions, or tables that inherit from it.
    pub has_children: bool,
    /// False for some views.
    pub takes_updates: bool,
    /// Counts only the triggers that see rows.
    pub has_triggers: bool,
    pub has_rules_in_partitions: bool,
    pub has_deferrable: bool,
    /// Whether a CHECK, a default or a generated column does. Such a function may read other rows.
    pub calls_user_functions: bool,
    /// The tables that its foreign keys refer to.
    pub parents: Vec<i64>,
    pub foreign_columns: Vec<ColumnNumber>,
    /// Those from which generated columns are computed.
    pub generating_columns: Vec<ColumnNumber>,
    pub checks: Vec<Check>,
    /// Those that can refuse a row.
    pub indexes: Vec<Index>,
    pub columns: Vec<Column>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Check {
    pub sql: String,
    pub columns: Vec<ColumnNumber>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Index {
    pub is_primary: bool,
    /// Whether `ON CONFLICT` can use it.
    pub is_key: bool,
    /// Whether it is a unique or an exclusion index, so that two rows can conflict.
    pub excludes: bool,
    pub columns: Vec<ColumnNumber>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Column {
    pub number: ColumnNumber,
    pub name: Name,
    pub not_null: bool,
    /// Also a column that a view computes.
    pub is_generated: bool,
    /// At any level of partitioning.
    pub is_partition_key: bool,
    /// `a` for always, `d` for by default.
    pub identity: Option<char>,
    pub default: Option<String>,
    /// A collation under which different texts can be equal.
    pub loose_collation: Option<String>,
    pub r#type: ColumnType,
}

impl Column {
    pub fn is_numbered_by_sequence(&self) -> bool {
        self.default
            .as_ref()
            .is_some_and(|default| default.starts_with("nextval("))
    }

    /// The text of its default, if that is a bare number, a truth value, or a literal of the
    /// column's own type.
    pub fn constant_default(&self) -> Option<&str> {
        // A domain's default can change without a change to the table.
        let default = self.default.as_deref().filter(|_| !self.r#type.is_domain)?;
        let is_bare = matches!(default, "true" | "false")
            || default.bytes().all(|it| it.is_ascii_digit() || it == b'.');
        let quoted = || {
            default
                .strip_suffix(&self.r#type.cast)?
                .strip_suffix("'::")?
                .strip_prefix('\'')
        };
        if is_bare {
            Some(default)
        } else {
            quoted().filter(|text| !text.contains(['\'', '\\']))
        }
    }
}

impl Table {
    /// `name` is quoted.
    pub async fn load(session: &mut Session, name: &str) -> Result<Option<Self>, Fault> {
        Self::from_rows(&session.atomically(&Self::query(name)).await?, name)
    }

    pub fn query(name: &str) -> String {
        include_str!("table.sql")
            .replace(":version", &version_query("c.oid"))
            .replace(":table", &literal(name))
    }

    /// From the result of [`Self::query`].
    pub fn from_rows(rows: &[SimpleQueryRow], name: &str) -> Result<Option<Self>, Fault> {
        let table = rows
            .first()
            .and_then(|row| row.get(0))
            .map(serde_json::from_str)
            .transpose();
        table.map_err(|error| {
            Fault::operator(format!(
                "cannot understand the definition of {name}: {error}"
            ))
        })
    }

    pub fn sql(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }

    pub fn copy(&self, columns: &[usize]) -> String {
        format!(
            "COPY {} ({}) FROM STDIN",
            self.sql(),
            list(columns.iter().map(|&at| &self.columns[at].name))
        )
    }

    /// A warning if a crash would empty it.
    pub fn durability_warning(&self, setting: &str) -> Option<Fault> {
        let name = self.sql();
        let message = format!(
            "{name} is UNLOGGED, in whole or in part. A crash or a failover empties it, while the offsets say that its \
             rows are written; run: ALTER TABLE {name} SET LOGGED"
        );
        self.is_unlogged.then(|| Fault::setting(setting, message))
    }

    pub fn is_view(&self) -> bool {
        self.kind == 'v'
    }

    /// SQL that locks the table's definition until the transaction ends, and selects its version.
    pub fn lock_definition(&self, session: &mut Session) -> String {
        let oid = format!("{}::regclass::oid", literal(&self.sql()));
        let version = session.planned_once(|[oid]| version_query(&oid), [oid]);
        format!(
            "LOCK TABLE ONLY {} IN ROW EXCLUSIVE MODE; {version}",
            self.sql()
        )
    }

    /// Fails unless the user has these privileges, and says how to grant them.
    pub fn require(&self, privileges: &[&str]) -> Result<(), String> {
        let lacking = joined(
            privileges
                .iter()
                .filter(|&&needed| !self.privileges.iter().any(|has| has == needed)),
            ", ",
        );
        if lacking.is_empty() {
            return Ok(());
        }
        Err(format!(
            "a privilege is missing; run: GRANT {lacking} ON {} TO {}",
            self.sql(),
            self.user
        ))
    }
}

/// Every change to a catalog row gives it a new `xmin`.
fn version_query(oid: &str) -> String {
    let catalogs = [
        ("pg_class", "oid"),
        ("pg_attribute", "attrelid"),
        ("pg_attrdef", "adrelid"),
        ("pg_constraint", "conrelid"),
        ("pg_index", "indrelid"),
        ("pg_trigger", "tgrelid"),
    ];
    let rows = catalogs
        .map(|(catalog, table)| format!("SELECT xmin FROM {catalog} WHERE {table} = {oid}"));
    format!(
        "SELECT count(*) || '/' || sum(xmin::text::bigint) FROM ({}) definition",
        rows.join(" UNION ALL ")
    )
}
