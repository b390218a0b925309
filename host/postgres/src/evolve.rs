//! The SQL that creates tables and adds columns, with types that hold whatever the values were.

use headrace_core::{Cause, Format, Record, json};

use crate::encode::{Value, object};
use crate::name::{list, literal, loosely};
use crate::settings::{KeyFrom, Origin};
use crate::{Name, PostgresSettings};

/// A table is not grown beyond this, well inside PostgreSQL's own limit.
const MAX_COLUMNS: usize = 1000;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Guess {
    Integer,
    Number,
    Boolean,
    Text,
    Json,
    Bytes,
    Timestamp,
}

impl Guess {
    /// A null says nothing.
    fn of(value: Value) -> Option<Self> {
        match value {
            Value::Null => None,
            Value::Integer(_) => Some(Self::Integer),
            Value::Milliseconds(_) => Some(Self::Timestamp),
            Value::Whole(datum) => match datum.format {
                Format::Json => Self::of(Value::Field(json::text(datum.bytes).ok()?.trim_ascii())),
                Format::String => Some(Self::Text),
                Format::Bytes => Some(Self::Bytes),
            },
            Value::Field(json) => match json.as_bytes()[0] {
                b'n' => None,
                b'"' => Some(Self::Text),
                b't' | b'f' => Some(Self::Boolean),
                b'[' | b'{' => Some(Self::Json),
                _ => Some(if json.parse::<i64>().is_ok() { Self::Integer } else { Self::Number }),
            },
        }
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Integer | Self::Number, Self::Integer | Self::Number) => Self::Number,
            (Self::Json, _) | (_, Self::Json) => Self::Json,
            _ => Self::Text,
        }
    }

    /// A price of 1 may be followed by one of 1.25, so only what counts or identifies is an integer.
    fn sql(self, counts: bool) -> &'static str {
        match self {
            Self::Integer if counts => "bigint",
            Self::Integer | Self::Number => "numeric",
            Self::Boolean => "boolean",
            Self::Text => "text",
            Self::Json => "jsonb",
            Self::Bytes => "bytea",
            Self::Timestamp => "timestamptz",
        }
    }
}

/// In the order in which they were first seen.
#[derive(Default)]
pub(crate) struct NewColumns(Vec<(Name, Option<Guess>)>);

impl NewColumns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|(known, _)| known.as_str() == name).or_else(|| {
            let loose = loosely(name);
            self.0.iter().position(|(known, _)| loosely(known.as_str()) == loose)
        })
    }

    fn widen(&mut self, at: usize, value: Value) {
        if let Some(guess) = Guess::of(value) {
            self.0[at].1 = Some(self.0[at].1.map_or(guess, |known| known.and(guess)));
        }
    }

    /// Takes all of a record's fields, or none. `existing` counts the columns that the table has.
    pub fn admit<'a>(
        &mut self,
        fields: impl Iterator<Item = (&'a str, &'a str)>,
        existing: usize,
    ) -> Result<(), Cause> {
        let before = self.0.len();
        let admitted = fields.filter(|&(_, json)| json != "null").try_for_each(|(field, json)| {
            let at = self.position(field).unwrap_or(self.0.len());
            if at == self.0.len() {
                let unfit = |why: &str| Cause::new("one of its fields cannot become a column").quoting(why);
                if SYSTEM_COLUMNS.contains(&field) {
                    return Err(unfit(&format!("PostgreSQL keeps the name {field} for itself; map it in `columns`")));
                }
                if existing + at >= MAX_COLUMNS {
                    return Err(Cause::new(format!("its fields would give the table more than {MAX_COLUMNS} columns")));
                }
                self.0.push((Name::try_from(field.to_owned()).map_err(|why| unfit(&why))?, None));
            }
            self.widen(at, Value::Field(json));
            Ok(())
        });
        admitted.inspect_err(|_| self.0.truncate(before))
    }

    fn definitions(&self, counts: impl Fn(&Name) -> bool) -> impl Iterator<Item = String> {
        self.0.iter().map(move |(name, guess)| format!("{name} {}", guess.unwrap_or(Guess::Text).sql(counts(name))))
    }

    /// A host that loses the race to add a column finds it there, and uses it.
    pub fn add_to(&self, table: &str) -> String {
        format!(
            "ALTER TABLE {table} {}",
            list(self.definitions(|_| false).map(|column| format!("ADD IF NOT EXISTS {column}")))
        )
    }
}

/// Makes hosts that create the same table take turns, which `IF NOT EXISTS` alone does not.
pub(crate) fn in_turn(table: &str, create: &str) -> String {
    format!("SELECT pg_advisory_xact_lock(hashtext('headrace'), hashtext({})); {create}", literal(table))
}

/// `None` if these records say too little.
pub(crate) fn create_table<'a>(
    table: &str,
    records: impl Iterator<Item = &'a Record<'a>>,
    settings: &PostgresSettings,
) -> Option<String> {
    let mut columns = NewColumns::default();
    for name in settings.key.iter().chain(settings.columns.keys()).chain(&settings.version_column) {
        if !columns.0.iter().any(|(known, _)| known == name) {
            columns.0.push((name.clone(), None));
        }
    }
    let named = columns.0.len();
    let is_read =
        |field: &str| settings.columns.values().any(|origin| matches!(origin, Origin::Value(path) if path == &[field]));
    for record in records.filter(|record| record.value.is_some()) {
        let mut fields = Vec::new();
        if let Some(value) = record.value.filter(|value| value.format == Format::Json).and_then(object) {
            _ = json::fields(value, |name, json| fields.extend((!is_read(name)).then(|| (name.to_owned(), json))));
        }
        // A field that cannot be a column is dealt with as any unknown field is.
        fields.iter().for_each(|(name, json)| _ = columns.admit([(name.as_str(), *json)].into_iter(), 0));
        for at in 0..named {
            let name = &columns.0[at].0;
            let origin = match settings.columns.get(name) {
                None if at < settings.key.len() && settings.key_from == KeyFrom::RecordKey => {
                    let is_object =
                        record.key.filter(|key| key.format == Format::Json || settings.key.len() > 1).and_then(object);
                    Some(&Origin::Key(is_object.map(|_| name.as_str().to_owned()).into_iter().collect()))
                }
                origin => origin,
            };
            match origin.and_then(|origin| Some((origin, Value::at(origin, record)?))) {
                Some((Origin::Header(_), _)) | None => {}
                Some((_, value)) => columns.widen(at, value),
            }
        }
    }
    let is_needed = |name: &Name| settings.key.contains(name) || settings.version_column.as_ref() == Some(name);
    if columns.is_empty() || columns.0.iter().any(|(name, guess)| guess.is_none() && is_needed(name)) {
        return None;
    }
    let counts = |name: &Name| {
        settings.key.contains(name) || matches!(settings.columns.get(name), Some(Origin::Partition | Origin::Offset))
    };
    let key = (!settings.key.is_empty()).then(|| format!("PRIMARY KEY ({})", list(&settings.key)));
    Some(format!("CREATE TABLE IF NOT EXISTS {table} ({})", list(columns.definitions(counts).chain(key))))
}
