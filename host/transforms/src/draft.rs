//! A record while one built-in transform works on it, and the loop that makes a transform of that
//! work.

use std::borrow::Cow;
use std::sync::Arc;

use headrace_core::{
    Arrays, Cause, Change, ConfiguredPath, Datum, Fault, Format, Header, Headers, Output, Path,
    PathRoot, Record, Schema, Transform, Type, json,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::node::Node;

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RecordPart {
    Key,
    #[default]
    Value,
}

impl RecordPart {
    /// The paths that a setting gives within this part.
    pub(crate) fn paths<'a>(
        self,
        setting: &str,
        paths: impl IntoIterator<Item = &'a Path>,
    ) -> Vec<ConfiguredPath> {
        let root = [PathRoot::Key, PathRoot::Value][self as usize];
        let configured = |path: &Path| ConfiguredPath {
            setting: setting.into(),
            root,
            steps: path.steps().into(),
            arrays: Arrays::EachElement,
        };
        paths.into_iter().map(configured).collect()
    }

    /// Turns the end of a sentence into a whole error message about this part.
    pub(crate) fn blame(self, why: String) -> String {
        format!("the {} {why}", ["key", "value"][self as usize])
    }
}

pub(crate) trait Edit: Send + Sync {
    /// An error rejects the record, and does not quote it.
    fn edit<'a>(&'a self, draft: &mut Draft<'a>) -> Result<(), String>;

    fn validate(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// The paths that it passes over in silence where a record lacks them.
    fn paths(&self) -> Vec<ConfiguredPath> {
        Vec::new()
    }

    /// Finds what is probably not meant.
    fn warning(&self) -> Option<Fault> {
        None
    }
}

pub(crate) fn demand(holds: bool, why: &str) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault::operator(why))
    }
}

pub(crate) struct Draft<'a> {
    pub record: Record<'a>,
    pub topic: Option<String>,
    pub is_dropped: bool,
    /// Further results of the same record, which follow this one.
    pub following: Vec<Draft<'a>>,
    parts: [Option<Node<'a>>; 2],
    headers: Option<Vec<u8>>,
}

impl<'a> Draft<'a> {
    pub fn new(record: Record<'a>) -> Self {
        Self {
            record,
            topic: None,
            is_dropped: false,
            following: Vec::new(),
            parts: [None, None],
            headers: None,
        }
    }

    /// As the record came.
    pub fn read(&self, part: RecordPart) -> Result<Node<'a>, String> {
        Node::of([self.record.key, self.record.value][part as usize]).map_err(|why| part.blame(why))
    }

    pub fn set(&mut self, part: RecordPart, node: Node<'a>) {
        self.parts[part as usize] = Some(node);
    }

    /// Leaves a null alone. An error of `change` completes the sentence "the value ...".
    pub fn change(
        &mut self,
        part: RecordPart,
        change: impl FnOnce(&mut Node<'a>) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut node = self.read(part)?;
        if !node.is_null() {
            change(&mut node).map_err(|why| part.blame(why))?;
            self.set(part, node);
        }
        Ok(())
    }

    pub fn add_header(&mut self, name: &str, value: Option<&str>) {
        let packed = self
            .headers
            .get_or_insert_with(|| self.record.headers.packed().into());
        Header {
            name,
            value: value.map(str::as_bytes),
        }
        .pack(packed);
    }

    pub fn keep_headers(&mut self, is_wanted: impl Fn(&str) -> bool) {
        let packed = self.headers.insert(Vec::new());
        self.record
            .headers
            .iter()
            .filter(|header| is_wanted(header.name))
            .for_each(|header| header.pack(packed));
    }
}

pub(crate) struct Editing<E> {
    pub name: &'static str,
    pub edit: E,
}

/// The last key, or the last value, that was written.
#[derive(Default)]
struct Written {
    json: String,
    schema: Option<Arc<Schema>>,
}

impl Written {
    fn datum(&mut self, node: &Node) -> Option<Datum<'_>> {
        if node.is_null() {
            return None;
        }
        self.json.clear();
        node.write(&mut self.json);
        if let (b'"', Type::String) = (node.first(), node.kind())
            && node.schema().is_some_and(|schema| schema.name.is_none())
            && let Ok(text) = json::string(&self.json).map(Cow::into_owned)
        {
            self.json = text;
            return Some(Datum::new(Format::String, self.json.as_bytes()));
        }
        // Records that are alike share one schema.
        let schema = node.describe();
        if schema.as_deref() != self.schema.as_ref() {
            self.schema = schema.map(Cow::into_owned);
        }
        Some(Datum {
            format: Format::Json,
            bytes: self.json.as_bytes(),
            schema: self.schema.as_ref(),
        })
    }
}

impl<E: Edit> Transform for Editing<E> {
    fn apply(&self, records: &[Record], output: &mut Output) -> Result<(), Fault> {
        let (mut keys, mut values) = (Written::default(), Written::default());
        for (index, &record) in records.iter().enumerate() {
            let mut draft = Draft::new(record);
            if let Err(why) = self.edit.edit(&mut draft) {
                output.reject(index, Cause::new(format!("{}: {why}", self.name)));
            } else {
                for result in [&draft]
                    .into_iter()
                    .chain(&draft.following)
                    .filter(|it| !it.is_dropped)
                {
                    let [key, value] = &result.parts;
                    let change = Change {
                        topic: result.topic.as_deref(),
                        timestamp: None,
                        key: key.as_ref().map(|node| keys.datum(node)),
                        value: value.as_ref().map(|node| values.datum(node)),
                        headers: result.headers.as_deref().and_then(Headers::parse),
                    };
                    output.emit(index, change);
                }
            }
            if output.is_full() {
                break;
            }
        }
        Ok(())
    }
}
