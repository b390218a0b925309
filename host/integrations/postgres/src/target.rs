//! A table together with a connector's settings: its key, and how freely its records may be
//! reordered and merged.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use headrace_core::Fault;
use headrace_core::settings::suggestion;

use crate::catalog::{Column, ColumnNumber, Table};
use crate::computed::{self, ComputedColumn};
use crate::encode::TextEncoder;
use crate::mapping::{ColumnSource, EpochUnit, Origin};
use crate::name::{list, normalized};
use crate::settings::{Mode, UnknownFields};
use crate::write::NewKeyPause;
use crate::{Name, PostgresSettings};

/// Columns are named by their index in `table.columns`.
pub(crate) struct Target {
    pub table: Table,
    /// Those for this table.
    pub settings: Arc<PostgresSettings>,
    pub text_encoder: TextEncoder,
    pub by_name: HashMap<String, usize>,
    /// `None` where several columns are alike.
    pub by_loose_name: HashMap<String, Option<usize>>,
    pub mode: Mode,
    /// Empty unless the settings name a key or need one.
    pub key: Vec<usize>,
    /// Whether `ignore` skips a duplicate under any unique index, as it does unless the settings
    /// name a key.
    pub ignores_any_duplicate: bool,
    pub version: Option<usize>,
    pub mapped: Vec<(usize, Origin)>,
    pub computed: Vec<ComputedColumn>,
    /// The fields that the computed columns read.
    pub inputs: Vec<Origin>,
    /// The oids of the relations that the computed columns read.
    pub reads: Vec<i64>,
    /// The oids of the relations that a write changes. Empty unless some table has a computed column.
    pub writes: Vec<i64>,
    /// For each column, the unit that `columns` gives it.
    pub epoch_units: Vec<Option<EpochUnit>>,
    /// After `flatten`, the columns for the fields of an object, by the loose name of that object.
    pub flattened_from: HashMap<String, Vec<usize>>,
    /// The columns that go back to their default when a record lacks them.
    pub resets: Vec<bool>,
    /// The columns whose values only a real write can check, so that no change to them may be
    /// merged away.
    pub checked_on_write: Vec<usize>,
    /// Whether rows with different keys can affect each other.
    pub is_ordered: bool,
    /// Whether something other than a constraint that we know of sees each row.
    pub has_row_observer: bool,
    pub new_key_pause: NewKeyPause,
}

fn fault(setting: &str, message: String) -> Fault {
    Fault::setting(format!("sink.postgres.{setting}"), message)
}

impl Target {
    pub fn new(table: Table, settings: &Arc<PostgresSettings>) -> Result<Self, Fault> {
        admit(&table, settings)?;
        let key = key(&table, settings)?;
        let version = settings
            .version_column
            .as_ref()
            .map(|name| find(&table, name, "version_column"))
            .transpose()?;
        let (mut mapped, mut computed, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
        let mut epoch_units = vec![None; table.columns.len()];
        for (name, column) in &settings.columns {
            let at = find(&table, name, &format!("columns.{}", name.as_str()))?;
            match &column.source {
                ColumnSource::ByName => {}
                ColumnSource::Part(origin) => mapped.push((at, origin.clone())),
                ColumnSource::Computed(computation) => {
                    computed.push(ComputedColumn::new(&table, at, computation, &mut inputs));
                }
            }
            epoch_units[at] = column.epoch_unit;
        }

        computed::validate_key(&table, &key, &computed, settings)?;

        let key_numbers = numbers(&table, &key);
        let other_indexes = || {
            table
                .indexes
                .iter()
                .filter(|index| !index.is_key || set(&index.columns) != key_numbers)
        };
        let indexed = other_indexes().flat_map(|index| &index.columns);
        let judged: BTreeSet<_> = indexed
            .chain(&table.foreign_columns)
            .chain(&table.generating_columns)
            .collect();
        let is_sensitive = |column: &Column| {
            judged.contains(&column.number) || column.r#type.is_checked_only_when_stored
        };
        let is_checked = |column: &Column| {
            table
                .checks
                .iter()
                .any(|check| check.columns.contains(&column.number))
        };
        let has_row_observer = table.has_triggers
            || table.has_rules
            || table.has_row_security
            || table.has_rules_in_partitions
            || table
                .columns
                .iter()
                .any(|column| column.is_generated && is_checked(column));
        let primary = table
            .indexes
            .iter()
            .filter(|index| index.is_primary)
            .flat_map(|index| &index.columns);
        let identifying: BTreeSet<_> = primary.chain(&key_numbers).collect();
        let resets = |column: &Column| {
            settings.resets_missing_fields()
                && !(column.is_generated
                    || column.is_numbered_by_sequence()
                    || identifying.contains(&column.number))
        };
        let mut by_loose_name = HashMap::new();
        for (at, column) in table.columns.iter().enumerate() {
            by_loose_name
                .entry(normalized(column.name.as_str()))
                .and_modify(|only| *only = None)
                .or_insert(Some(at));
        }
        Ok(Self {
            resets: table.columns.iter().map(resets).collect(),
            checked_on_write: (0..table.columns.len())
                .filter(|&at| is_sensitive(&table.columns[at]))
                .collect(),
            is_ordered: has_row_observer
                || other_indexes().any(|index| index.excludes)
                || table.parents.contains(&table.oid),
            has_row_observer,
            new_key_pause: NewKeyPause::default(),
            by_name: table
                .columns
                .iter()
                .map(|column| column.name.as_str().to_owned())
                .zip(0..)
                .collect(),
            by_loose_name,
            ignores_any_duplicate: settings.mode == Mode::Ignore && settings.key.is_empty(),
            mode: settings.mode,
            key,
            version,
            mapped,
            computed,
            inputs,
            reads: Vec::new(),
            writes: Vec::new(),
            settings: settings.clone(),
            text_encoder: TextEncoder::new(settings),
            epoch_units,
            flattened_from: flattened_from(&table, settings),
            table,
        })
    }

    pub fn takes_copy(&self) -> bool {
        self.mode == Mode::Insert && !self.table.has_row_security && !self.table.has_rules
    }

    pub fn takes_binary_copy(&self) -> bool {
        self.takes_copy() && self.computed.is_empty()
    }

    /// For a view, whose indexes the catalog does not show, SQL that fails unless its table has a
    /// unique index on the key.
    pub fn key_probe(&self) -> Option<String> {
        let finds_conflicts =
            matches!(self.mode, Mode::Upsert | Mode::Ignore) && !self.key.is_empty();
        if !self.table.is_view() || self.table.has_triggers || !finds_conflicts {
            return None;
        }
        let view = self.table.sql();
        let key = list(self.key.iter().map(|&at| &self.table.columns[at].name));
        Some(format!(
            "EXPLAIN INSERT INTO {view} ({key}) OVERRIDING SYSTEM VALUE SELECT {key} FROM {view} \
             ON CONFLICT ({key}) DO NOTHING"
        ))
    }

    pub fn keeps_whole_value(&self) -> bool {
        self.settings
            .origins()
            .any(|origin| matches!(origin, Origin::Value(path) if path.is_empty()))
    }

    pub fn computation(&self, column: usize) -> Option<&ComputedColumn> {
        self.computed.iter().find(|it| it.column == column)
    }

    /// Whether a row is bad if it has no value for this column.
    pub fn needs_value(&self, column: usize) -> bool {
        self.version == Some(column) || self.settings.needs_key() && self.key.contains(&column)
    }

    /// Whether a computed column looks into that target's table.
    pub fn reads(&self, other: &Self) -> bool {
        self.reads.iter().any(|oid| other.writes.contains(oid))
    }
}

fn flattened_from(table: &Table, settings: &PostgresSettings) -> HashMap<String, Vec<usize>> {
    let may_be_cleared =
        |column: &Column| !(column.is_generated || column.not_null && column.default.is_some());
    let mut objects = HashMap::<_, Vec<_>>::new();
    for (at, column) in table
        .columns
        .iter()
        .enumerate()
        .filter(|(_, it)| may_be_cleared(it))
    {
        let mut fields = Vec::new();
        match settings.columns.get(&column.name).map(|it| &it.source) {
            None | Some(ColumnSource::ByName) => fields.push(column.name.as_str()),
            Some(source) => {
                fields.extend(source.origins().iter().filter_map(|origin| match origin {
                    Origin::Value(path) if path.len() == 1 => Some(path[0].as_str()),
                    _ => None,
                }))
            }
        }
        let delimiters = settings.transforms.flatten_delimiters.iter();
        for delimiter in delimiters.filter(|it| !it.is_empty()) {
            for field in &fields {
                for (end, _) in field.match_indices(delimiter.as_str()) {
                    objects
                        .entry(normalized(&field[..end]))
                        .or_default()
                        .push(at);
                }
            }
        }
    }
    objects
}

/// Refuses a table that this user cannot write in this way.
fn admit(table: &Table, settings: &PostgresSettings) -> Result<(), Fault> {
    let name = table.sql();
    if !matches!(table.kind, 'r' | 'p' | 'v') {
        return Err(fault(
            "table",
            format!("{name} is neither a table nor a view"),
        ));
    }
    let mut privileges = match settings.mode {
        Mode::Insert | Mode::Ignore => vec!["INSERT"],
        Mode::Upsert => vec!["INSERT", "UPDATE"],
        Mode::Update => vec!["UPDATE"],
    };
    let names_conflict = settings.mode == Mode::Ignore && !settings.key.is_empty();
    privileges.extend(
        (settings.mode.changes_rows() || settings.deletes() || names_conflict).then_some("SELECT"),
    );
    if settings.deletes() || settings.transforms.applies_truncations {
        privileges.push("DELETE");
    }
    table
        .require(&privileges)
        .map_err(|why| fault("table", why))?;
    if table.is_view() && table.has_triggers && names_conflict {
        let why = format!(
            "ignore cannot find duplicates through the view {name}, which has triggers; use upsert"
        );
        return Err(fault("mode", why));
    }
    if table.is_view() && settings.mode.changes_rows() {
        if !table.takes_updates {
            let why = format!(
                "the view {name} cannot be updated; write to its table, or give it an INSTEAD OF trigger"
            );
            return Err(fault("mode", why));
        }
        if settings.resets_missing_fields() {
            let why = format!(
                "default needs a table, since the view {name} does not show its table's defaults"
            );
            return Err(fault("missing_fields", why));
        }
    }
    if table.has_row_security && !table.has_policy {
        return Err(fault(
            "table",
            format!(
                "{name} has row-level security, and no policy lets {} write; create one",
                table.user
            ),
        ));
    }
    if settings.unknown_fields == UnknownFields::AddColumn && (!table.is_owned || table.is_view()) {
        return Err(fault(
            "unknown_fields",
            format!(
                "add_column needs {name} to be a table that {} owns",
                table.user
            ),
        ));
    }
    Ok(())
}

fn key(table: &Table, settings: &PostgresSettings) -> Result<Vec<usize>, Fault> {
    let name = table.sql();
    let mut key = settings
        .key
        .iter()
        .map(|column| find(table, column, "key"))
        .collect::<Result<Vec<_>, _>>()?;
    if key.is_empty() && settings.needs_key() {
        if table.is_view() {
            return Err(fault(
                "key",
                format!("the view {name} shows no primary key; name its columns in `key`"),
            ));
        }
        let primary = table.indexes.iter().find(|index| index.is_primary);
        let primary = primary.ok_or_else(|| {
            fault("key", format!("{name} has no primary key; add one, or name the columns of a unique index in `key`"))
        })?;
        key = primary
            .columns
            .iter()
            .filter_map(|&number| {
                table
                    .columns
                    .iter()
                    .position(|column| column.number == number)
            })
            .collect();
    }
    let columns = list(key.iter().map(|&at| &table.columns[at].name));
    if key.iter().any(|&at| table.columns[at].is_generated) {
        return Err(fault(
            "key",
            format!("the key ({columns}) has a generated column, which no record can fill"),
        ));
    }
    let has_index = table
        .indexes
        .iter()
        .any(|index| index.is_key && set(&index.columns) == numbers(table, &key));
    if settings.mode != Mode::Insert && !key.is_empty() && !has_index && !table.is_view() {
        let message = format!(
            "this mode needs a unique index on ({columns}) that is neither partial nor deferrable, and {name} has none; \
             run: CREATE UNIQUE INDEX ON {name} ({columns})"
        );
        return Err(fault("mode", message));
    }
    Ok(key)
}

fn find(table: &Table, name: &Name, setting: &str) -> Result<usize, Fault> {
    let names = || table.columns.iter().map(|column| column.name.as_str());
    match names().position(|known| known == name.as_str()) {
        Some(at) if table.columns[at].is_generated => Err(fault(
            setting,
            format!("column {name} is generated, and cannot be written"),
        )),
        Some(at) => Ok(at),
        None => Err(fault(
            setting,
            format!(
                "{} has no column {name}{}",
                table.sql(),
                suggestion(name.as_str(), names())
            ),
        )),
    }
}

fn set(numbers: &[ColumnNumber]) -> BTreeSet<ColumnNumber> {
    numbers.iter().copied().collect()
}

fn numbers(table: &Table, columns: &[usize]) -> BTreeSet<ColumnNumber> {
    columns.iter().map(|&at| table.columns[at].number).collect()
}
