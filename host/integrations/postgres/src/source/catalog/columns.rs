//! The columns of a table, from the catalog or from the stream.

use headrace_core::Fault;
use serde::Deserialize;

use super::{DataType, Kind};
use crate::source::pgoutput::Relation;
use crate::source::session::Session;

#[derive(Clone, Debug, Default, Deserialize)]
pub(in crate::source) struct Column {
    pub name: String,
    type_oid: u32,
    modifier: i32,
    pub is_required: bool,
    pub is_generated: bool,
    pub may_select: bool,
    /// Whether some index begins with it.
    pub leads_an_index: bool,
    /// The sequence that fills it, if each session takes several numbers of that at once.
    pub cached_sequence: Option<String>,
    /// These two are SQL.
    pub default: Option<String>,
    pub collation: Option<String>,
    #[serde(skip)]
    pub data_type: DataType,
}

impl Column {
    /// Its type and collation. A wider integer or a longer string sorts as before.
    pub fn sorting(&self) -> String {
        let kind = match self.data_type.kind {
            Kind::Integer { .. } => "integer".into(),
            Kind::Text if self.data_type.sql.starts_with("character varying") => "text".into(),
            _ => self.data_type.sql.clone(),
        };
        format!("{kind} {}", self.collation.as_deref().unwrap_or_default())
    }
}

/// Its rows are the table's [`Column`]s, without their data types.
pub(in crate::source) fn column_query(table: u32) -> String {
    format!(
        "SELECT attname AS name, atttypid::int8 AS type_oid, atttypmod AS modifier, attnotnull AS is_required,
            attgenerated <> '' AS is_generated, has_column_privilege(attrelid, attnum, 'SELECT') IS TRUE AS may_select,
            EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indkey[0] = attnum) AS leads_an_index,
            (SELECT min(seqrelid::regclass::text) FROM pg_sequence JOIN pg_depend ON objid = seqrelid WHERE seqcache > 1
                AND classid = 'pg_class'::regclass AND (refobjid, refobjsubid) = (attrelid, attnum)) AS cached_sequence,
            CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, 0) END AS default,
            nullif(attcollation, 0)::regcollation::text AS collation
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    )
}

pub(in crate::source) async fn with_types(
    session: &mut Session,
    mut columns: Vec<Column>,
) -> Result<Vec<Column>, Fault> {
    let wanted = Vec::from_iter(
        columns
            .iter()
            .map(|column| (column.type_oid, column.modifier)),
    );
    for (column, data_type) in columns
        .iter_mut()
        .zip(DataType::load(session, &wanted).await?)
    {
        column.data_type = data_type;
    }
    Ok(columns)
}

/// The stream has the names and types as they were. The rest comes from today's catalog, for the
/// columns that are still the same.
pub(in crate::source) async fn relation_columns(
    session: &mut Session,
    relation: &Relation,
) -> Result<Vec<Column>, Fault> {
    let today = session
        .select::<Column>(&column_query(relation.oid))
        .await?;
    let mut columns = Vec::new();
    for sent in &relation.columns {
        let same = today
            .iter()
            .find(|it| it.name == sent.name && it.type_oid == sent.type_oid);
        columns.push(Column {
            name: sent.name.clone(),
            type_oid: sent.type_oid,
            modifier: sent.modifier,
            ..same.cloned().unwrap_or_default()
        });
    }
    with_types(session, columns).await
}

#[cfg(any(test, fuzzing))]
impl Column {
    pub fn of(name: &str, data_type: DataType) -> Self {
        Self {
            name: name.into(),
            data_type,
            ..Self::default()
        }
    }
}
