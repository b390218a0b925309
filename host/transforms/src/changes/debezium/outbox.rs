//! `route_outbox`: makes a message of each row that is inserted into an outbox table.

use headrace_core::settings::unknown_placeholder;
use headrace_core::{Fault, Type, json};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::event::Event;
use crate::changes::{Operation, field};
use crate::draft::{Draft, Edit, RecordPart};
use crate::node::Node;

const ROUTE: &str = "{route}";

/// Makes a message of each row that is inserted into an outbox table, from Debezium's events. Deletes
/// and truncations are dropped.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Outbox {
    /// The message's topic. `{route}` is the value of the column `route_by`.
    topic: String,
    /// The column that chooses the topic.
    route_by: String,
    /// The column with the message's key.
    key: String,
    /// The column with the message's value.
    payload: String,
    /// The column for each header.
    headers: IndexMap<String, String>,
    /// The column for each further field. With any, the value is an object of those and `payload`.
    fields: IndexMap<String, String>,
    /// Whether a payload of text is read as JSON, if it is that.
    parse: bool,
    /// An update of an outbox row is a bad record, or is dropped.
    updates: Updates,
}

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
enum Updates {
    Reject,
    Drop,
}

impl Default for Outbox {
    fn default() -> Self {
        Self {
            topic: format!("outbox.event.{ROUTE}"),
            route_by: "aggregatetype".into(),
            key: "aggregateid".into(),
            payload: "payload".into(),
            headers: IndexMap::from([("id".into(), "id".into())]),
            fields: IndexMap::new(),
            parse: true,
            updates: Updates::Reject,
        }
    }
}

impl Edit for Outbox {
    fn edit<'a>(&'a self, draft: &mut Draft<'a>) -> Result<(), String> {
        let blame = |why| RecordPart::Value.blame(why);
        let Some(value) = draft.record.value else {
            draft.is_dropped = true;
            return Ok(());
        };
        let event = Event::read(value).map_err(blame)?;
        let Event {
            operation, mut row, ..
        } = event.ok_or(
            "the value is not one of Debezium's events; give the source `events: debezium`",
        )?;
        if operation == Operation::Update && self.updates == Updates::Reject {
            return Err("a row of the outbox was updated, and only inserts are messages".into());
        }
        if operation != Operation::Create {
            draft.is_dropped = true;
            return Ok(());
        }
        let mut column = |name: &str| {
            field(&mut row, name)
                .cloned()
                .ok_or(format!("the outbox has no column `{name}`"))
        };

        if self.topic.contains(ROUTE) {
            let route = Some(column(&self.route_by)?).filter(|route| !route.is_null());
            let route =
                route.ok_or(format!("`{}` is null, so there is no topic", self.route_by))?;
            draft.topic = Some(self.topic.replace(ROUTE, &route.text().map_err(blame)?));
        } else {
            draft.topic = Some(self.topic.clone());
        }
        for (header, name) in &self.headers {
            let value = Some(column(name)?).filter(|value| !value.is_null());
            let text = value.map(|value| value.text()).transpose().map_err(blame)?;
            draft.add_header(header, text.as_deref());
        }
        draft.set(RecordPart::Key, column(&self.key)?);
        let payload = self.parsed(column(&self.payload)?).map_err(blame)?;
        if self.fields.is_empty() {
            draft.set(RecordPart::Value, payload);
            return Ok(());
        }
        let mut fields = vec![("payload".to_owned(), payload)];
        for (field, name) in &self.fields {
            fields.push((field.clone(), column(name)?));
        }
        let is_described = fields.iter().all(|(_, node)| node.is_described());
        draft.set(RecordPart::Value, Node::object(fields, is_described));
        Ok(())
    }

    fn warning(&self) -> Option<Fault> {
        unknown_placeholder("topic", &self.topic, &[ROUTE])
    }
}

impl Outbox {
    fn parsed<'a>(&self, payload: Node<'a>) -> Result<Node<'a>, String> {
        if !self.parse || payload.first() != b'"' || *payload.kind() == Type::Bytes {
            return Ok(payload);
        }
        let text = payload.text()?;
        Ok(match json::validate(&text) {
            Ok(()) => Node::scalar(text.trim_ascii().into(), Type::Any),
            Err(_) => payload,
        })
    }
}
