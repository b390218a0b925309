//! The section `sink.kafka.format`.

use std::path::Path;
use std::sync::{Arc, Mutex};

use headrace_core::{Fault, Transform};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Encoder, TopicFor};
use crate::options::Nulls;
use crate::registry::{Registry, RegistrySettings};

const REGISTRY: &str = "sink.kafka.format.registry";

/// How keys and values are written.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OutputFormat {
    /// As for `value`.
    key: Encoding,
    /// `plain` writes it as it is, and `string` a JSON string without its quotes. `connect_payload` is
    /// `connect_json` without the schema.
    value: Encoding,
    registry: Option<RegistrySettings>,
    /// With `false`, a schema that the registry lacks needs an operator. By default `true`.
    register_schemas: Option<bool>,
    /// `default` replaces a null by its field's default, as Connect's converters do.
    nulls: Nulls,
    /// `millis` cuts times and timestamps to Connect's own types. `exact` uses Debezium's where those
    /// would lose digits.
    times: Times,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Encoding {
    #[default]
    Plain,
    String,
    ConnectJson,
    ConnectPayload,
    Avro,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Times {
    #[default]
    Exact,
    Millis,
}

/// The registry's faults name the settings of the source's `format`.
pub(super) fn as_own(fault: Fault) -> Fault {
    let setting = fault.setting.as_deref().unwrap_or(REGISTRY);
    let setting = if setting.starts_with("format.") {
        format!("sink.kafka.{setting}")
    } else {
        setting.into()
    };
    fault.at(setting)
}

impl OutputFormat {
    /// Whether a reader would take a field that a value lacks for a null.
    pub fn has_all_fields(&self) -> bool {
        !matches!(self.value, Encoding::Plain | Encoding::String)
    }

    /// Connects to nothing. Paths are relative to `folder`.
    pub fn validate(&self, folder: &Path) -> Result<(), Fault> {
        self.registry(folder).map(drop)
    }

    fn registry(&self, folder: &Path) -> Result<Option<Arc<Registry>>, Fault> {
        let has_avro = self.key == Encoding::Avro || self.value == Encoding::Avro;
        match (&self.registry, has_avro) {
            (None, false) => Ok(None),
            (None, true) => Err(Fault::setting(
                "sink.kafka.format",
                "avro needs a Schema Registry; give its address in `registry.url`",
            )),
            (Some(_), false) => Err(Fault::setting(REGISTRY, "is used only by `avro`")),
            (Some(settings), true) => {
                let registry = Registry::for_writing(settings, folder);
                Ok(Some(Arc::new(
                    registry.map_err(|fault| fault.under(REGISTRY))?,
                )))
            }
        }
    }

    /// Makes sure that the registry, if there is one, answers us.
    pub async fn check(&self, folder: &Path) -> Result<(), Fault> {
        match self.registry(folder)? {
            Some(registry) => registry.check().await.map_err(as_own),
            None => Ok(()),
        }
    }

    /// `None` if records are written as they are. Must be called within a Tokio runtime.
    pub fn encoder(
        &self,
        folder: &Path,
        topic_for: TopicFor,
    ) -> Result<Option<Arc<dyn Transform>>, Fault> {
        if self.key == Encoding::Plain && self.value == Encoding::Plain {
            return Ok(None);
        }
        Ok(Some(Arc::new(Encoder {
            key: self.key,
            value: self.value,
            nulls: self.nulls,
            times: self.times,
            registers_schemas: self.register_schemas != Some(false),
            topic_for,
            registry: self.registry(folder)?,
            runtime: tokio::runtime::Handle::current(),
            registered: Mutex::default(),
        })))
    }
}
