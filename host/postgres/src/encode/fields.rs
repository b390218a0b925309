//! Decides which part of a record goes to which column.

use std::collections::HashMap;

use headrace_core::{Cause, Format, Record, json};

use super::value::{Value, object};
use crate::PostgresSettings;
use crate::name::loosely;
use crate::settings::{KeyFrom, Origin};
use crate::target::Target;

/// Bounds what is remembered of names that never repeat.
const MAX_NAMES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Exact(usize),
    /// Its name differs in letter case or underscores.
    Loose(usize),
    /// Its column is generated or filled in another way, or a mapping reads it.
    Spoken,
    Unknown,
}

/// What one record has for each column of a target.
pub(super) struct Slots<'a, 't> {
    pub values: Vec<Option<Value<'a>>>,
    /// The fields that no column takes, with their JSON. The names lie in `unknown_names`.
    unknown: Vec<(usize, &'a str)>,
    unknown_names: String,
    target: &'t Target,
    key_from: KeyFrom,
    places: HashMap<String, Place>,
    /// The fields of the record before, since the next is likely to have the same in the same order.
    expected: Vec<(String, Place)>,
    loose: Vec<(usize, usize, &'a str)>,
}

impl<'a, 't> Slots<'a, 't> {
    pub fn new(target: &'t Target, settings: &PostgresSettings) -> Self {
        Self {
            values: vec![None; target.table.columns.len()],
            unknown: Vec::new(),
            unknown_names: String::new(),
            target,
            key_from: settings.key_from,
            places: HashMap::new(),
            expected: Vec::new(),
            loose: Vec::new(),
        }
    }

    pub fn unknown(&self) -> impl Iterator<Item = (&str, &'a str)> {
        let mut start = 0;
        self.unknown
            .iter()
            .map(move |&(end, json)| (&self.unknown_names[std::mem::replace(&mut start, end)..end], json))
    }

    pub fn fill(&mut self, record: &Record<'a>) -> Result<(), Cause> {
        self.values.fill(None);
        self.unknown.clear();
        self.unknown_names.clear();
        if let Some(value) = record.value {
            match object(value).filter(|_| value.format == Format::Json) {
                Some(object) => self.match_fields(object)?,
                None if value.format == Format::Json && !self.target.keeps_whole_value() => {
                    return Err(Cause::new(
                        "the value is JSON, but not an object; to store it whole, map a column to $value",
                    ));
                }
                None => {}
            }
            for (column, origin) in &self.target.mapped {
                self.values[*column] = Value::at(origin, record);
            }
        }
        if self.key_from == KeyFrom::RecordKey {
            self.take_key(record)?;
        }
        Ok(())
    }

    fn match_fields(&mut self, object: &'a str) -> Result<(), Cause> {
        let mut at = 0;
        self.loose.clear();
        let read = json::fields(object, |name, json| {
            match self.place(at, name) {
                Place::Exact(column) => self.values[column] = Some(Value::Field(json)),
                Place::Loose(column) => self.loose.push((at, column, json)),
                Place::Spoken => {}
                Place::Unknown => {
                    self.unknown_names.push_str(name);
                    self.unknown.push((self.unknown_names.len(), json));
                }
            }
            at += 1;
        });
        read.map_err(|why| Cause::new(format!("the value {why}")))?;
        // A column goes to the field with its exact name, or else to the first that is like it.
        for &(at, column, json) in &self.loose {
            if self.values[column].is_none() {
                self.values[column] = Some(Value::Field(json));
            } else {
                self.unknown_names.push_str(&self.expected[at].0);
                self.unknown.push((self.unknown_names.len(), json));
            }
        }
        Ok(())
    }

    fn place(&mut self, at: usize, name: &str) -> Place {
        if let Some((_, place)) = self.expected.get(at).filter(|(expected, _)| expected == name) {
            return *place;
        }
        let place = self.places.get(name).copied().unwrap_or_else(|| {
            let place = self.find(name);
            if self.places.len() < MAX_NAMES {
                self.places.insert(name.into(), place);
            }
            place
        });
        match self.expected.get_mut(at) {
            Some(expected) => {
                name.clone_into(&mut expected.0);
                expected.1 = place;
            }
            None => self.expected.push((name.into(), place)),
        }
        place
    }

    fn find(&self, name: &str) -> Place {
        let Target { table, mapped, .. } = self.target;
        let place = match table.columns.iter().position(|column| column.name.as_str() == name) {
            Some(column) => Place::Exact(column),
            None => {
                let loose = loosely(name);
                let mut alike = (0..table.columns.len()).filter(|&column| self.target.loose_names[column] == loose);
                alike.next().filter(|_| alike.next().is_none()).map_or(Place::Unknown, Place::Loose)
            }
        };
        let is_read =
            |origin: &Origin| matches!(origin, Origin::Value(path) if path.first().is_some_and(|first| first == name));
        match place {
            Place::Exact(column) | Place::Loose(column)
                if table.columns[column].is_generated || mapped.iter().any(|(mapped, _)| *mapped == column) =>
            {
                Place::Spoken
            }
            Place::Unknown if mapped.iter().any(|(_, origin)| is_read(origin)) => Place::Spoken,
            place => place,
        }
    }

    fn take_key(&mut self, record: &Record<'a>) -> Result<(), Cause> {
        let Target { key: columns, table, mapped, loose_names, .. } = self.target;
        let key = record.key.ok_or_else(|| Cause::new("the record has no key, and `key_from` is record_key"))?;
        let object = object(key).filter(|_| key.format == Format::Json || columns.len() > 1);
        for &column in columns {
            let origin = mapped.iter().find(|(mapped, origin)| *mapped == column && matches!(origin, Origin::Key(_)));
            self.values[column] = match (origin, object) {
                (Some((_, origin)), _) => Value::at(origin, record),
                (None, Some(object)) => {
                    let (mut exact, mut loose) = (None, None);
                    let read = json::fields(object, |name, json| {
                        if name == table.columns[column].name.as_str() {
                            exact = Some(json);
                        } else if exact.is_none() && loosely(name) == loose_names[column] {
                            loose = Some(json);
                        }
                    });
                    read.map_err(|why| Cause::new(format!("the key {why}")))?;
                    exact.or(loose).map(Value::Field)
                }
                (None, None) if columns.len() == 1 => Some(Value::Whole(key)),
                (None, None) => {
                    return Err(Cause::new(
                        "the table's key has several columns, and the record's key is no JSON object",
                    ));
                }
            };
        }
        Ok(())
    }
}
