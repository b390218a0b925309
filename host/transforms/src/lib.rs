//! The transforms that need no plugin: those of Kafka Connect, and the unwrapping of change
//! events.
//!
//! Internal to Headrace: this crate has no stable API.

mod cast;
mod changes;
mod draft;
mod fields;
mod headers;
mod mask;
mod node;
mod reshape;
mod route;
#[cfg(test)]
mod tests;
mod time;
mod when;

use std::sync::Arc;

use headrace_core::{ConfiguredPath, Fault, Transform};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::changes::ChangeFacts;
use self::changes::{RowEvents, RowFormat, RowUnwrapper, Truncates, debezium};
use self::draft::{Edit, Editing};
pub use self::when::When;

/// One entry under `transforms`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind<Script, Plugin> {
    Script(Script),
    Wasm(Plugin),
    Cast(cast::Cast),
    Clear(reshape::Clear),
    ConvertTime(time::ConvertTime),
    Drop(route::DropAll),
    DropHeaders(headers::DropHeaders),
    Extract(reshape::Extract),
    FieldsToHeaders(headers::FieldsToHeaders),
    Flatten(reshape::Flatten),
    InsertFields(fields::InsertFields),
    InsertHeaders(headers::InsertHeaders),
    KeyFromFields(reshape::KeyFromFields),
    Mask(mask::Mask),
    Reject(route::RejectAll),
    ReplaceFields(fields::ReplaceFields),
    RequireSchema(reshape::RequireSchema),
    Route(route::Route),
    RouteByField(route::RouteByField),
    RouteByTime(route::RouteByTime),
    RouteOutbox(debezium::Outbox),
    TimesToUtc(time::TimesToUtc),
    /// Makes rows of Canal's flat messages.
    UnwrapCanal(RowEvents),
    UnwrapDebezium(debezium::Unwrap),
    /// Makes rows of the messages of AWS Database Migration Service.
    UnwrapDms(RowEvents),
    /// Makes rows of Maxwell's events.
    UnwrapMaxwell(RowEvents),
    Wrap(reshape::Wrap),
}

pub enum Built<'a, Script, Plugin> {
    Ready(Builtin),
    /// For the caller to load.
    Script(&'a Script),
    /// For the caller to load.
    Plugin(&'a Plugin),
}

/// Its settings are named from the transform's own name on.
pub struct Builtin {
    pub transform: Arc<dyn Transform>,
    /// The paths that it reads.
    pub paths: Vec<ConfiguredPath>,
    /// What is probably not meant.
    pub warning: Option<Fault>,
}

fn editing(name: &'static str, edit: &(impl Edit + Clone + 'static)) -> Result<Builtin, Fault> {
    edit.validate().map_err(|fault| fault.under(name))?;
    Ok(Builtin {
        transform: Arc::new(Editing {
            name,
            edit: edit.clone(),
        }),
        paths: edit
            .paths()
            .into_iter()
            .map(|path| path.under(name))
            .collect(),
        warning: edit.warning().map(|fault| fault.under(name)),
    })
}

fn routing(route: &route::Route) -> Result<Builtin, Fault> {
    let router = route.router().map_err(|fault| fault.under("route"))?;
    let warning = router.warning().map(|fault| fault.under("route"));
    Ok(Builtin {
        transform: Arc::new(router),
        paths: Vec::new(),
        warning,
    })
}

fn unwrapping(format: RowFormat, settings: &RowEvents) -> Result<Builtin, Fault> {
    let settings = settings.clone();
    editing(format.transform(), &RowUnwrapper { format, settings })
}

impl<Script, Plugin> Kind<Script, Plugin> {
    /// `None` unless it unwraps change events.
    pub fn change_facts(&self) -> Option<ChangeFacts> {
        match self {
            Self::UnwrapDebezium(settings) => Some(settings.facts()),
            Self::UnwrapCanal(settings) => Some(settings.facts(RowFormat::Canal)),
            Self::UnwrapDms(settings) => Some(settings.facts(RowFormat::Dms)),
            Self::UnwrapMaxwell(settings) => Some(settings.facts(RowFormat::Maxwell)),
            _ => None,
        }
    }

    /// Makes a truncation a bad record where it would be applied.
    pub fn refuse_truncations(&mut self) {
        let truncates = match self {
            Self::UnwrapDebezium(settings) => &mut settings.truncates,
            Self::UnwrapCanal(settings)
            | Self::UnwrapDms(settings)
            | Self::UnwrapMaxwell(settings) => &mut settings.truncates,
            _ => return,
        };
        if *truncates == Truncates::Apply {
            *truncates = Truncates::Reject;
        }
    }

    /// `None` unless it is a `flatten` that makes top-level fields of the value.
    pub fn flatten_delimiter(&self) -> Option<&str> {
        match self {
            Self::Flatten(flatten) => flatten.delimiter_in_value(),
            _ => None,
        }
    }

    pub fn build(&self) -> Result<Built<'_, Script, Plugin>, Fault> {
        Ok(Built::Ready(match self {
            Self::Script(script) => return Ok(Built::Script(script)),
            Self::Wasm(plugin) => return Ok(Built::Plugin(plugin)),
            Self::Cast(edit) => editing("cast", edit)?,
            Self::Clear(edit) => editing("clear", edit)?,
            Self::ConvertTime(edit) => editing("convert_time", edit)?,
            Self::Drop(edit) => editing("drop", edit)?,
            Self::DropHeaders(edit) => editing("drop_headers", edit)?,
            Self::Extract(edit) => editing("extract", edit)?,
            Self::FieldsToHeaders(edit) => editing("fields_to_headers", edit)?,
            Self::Flatten(edit) => editing("flatten", edit)?,
            Self::InsertFields(edit) => editing("insert_fields", edit)?,
            Self::InsertHeaders(edit) => editing("insert_headers", edit)?,
            Self::KeyFromFields(edit) => editing("key_from_fields", edit)?,
            Self::Mask(edit) => editing("mask", edit)?,
            Self::Reject(edit) => editing("reject", edit)?,
            Self::ReplaceFields(edit) => editing("replace_fields", edit)?,
            Self::RequireSchema(edit) => editing("require_schema", edit)?,
            Self::Route(route) => routing(route)?,
            Self::RouteByTime(edit) => editing("route_by_time", edit)?,
            Self::RouteByField(edit) => editing("route_by_field", edit)?,
            Self::RouteOutbox(edit) => editing("route_outbox", edit)?,
            Self::TimesToUtc(edit) => editing("times_to_utc", edit)?,
            Self::UnwrapCanal(settings) => unwrapping(RowFormat::Canal, settings)?,
            Self::UnwrapDebezium(edit) => editing("unwrap_debezium", edit)?,
            Self::UnwrapDms(settings) => unwrapping(RowFormat::Dms, settings)?,
            Self::UnwrapMaxwell(settings) => unwrapping(RowFormat::Maxwell, settings)?,
            Self::Wrap(edit) => editing("wrap", edit)?,
        }))
    }
}
