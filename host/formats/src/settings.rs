//! The section `format`.

use std::path::Path;
use std::sync::Arc;

use headrace_core::settings::Formats;
use headrace_core::{Decoder, Decoders, Fault, Format};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::connect_json::ConnectJson;
use crate::document::SchemaLanguage;
use crate::json_variants::JsonVariants;
use crate::number::Number;
use crate::options::{DecodeOptions, LogicalTypes, Nulls, Oneofs, Unions, Wrappers};
use crate::registry::{Registry, RegistryDecoder, RegistrySettings};

/// How keys and values are read.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FormatSettings {
    /// By default `string`.
    key: Option<Encoding>,
    /// The last five are numbers, as Kafka's serializers write them.
    value: Encoding,
    registry: Option<RegistrySettings>,
    /// `connect` understands only Connect's four, and `debezium` Debezium's too. The rest stay
    /// numbers and bytes.
    logical_types: LogicalTypes,
    /// `default` replaces a null by its field's default, as Connect's JSON converters do.
    nulls: Nulls,
    /// An Avro union of several types is its value, or as in Connect an object with a field for
    /// each type.
    unions: Unions,
    /// The fields of a Protobuf `oneof` stand beside the others, or in an object with its name. In
    /// Connect that name ends in an index, as in `kind_0`.
    oneofs: Oneofs,
    /// A Protobuf wrapper such as `StringValue` is its value, or as in Connect an object.
    wrappers: Wrappers,
    /// For `json` values: reads a bare `NaN`, `Infinity` or `-Infinity`, as Python writes them.
    allow_nan: bool,
    /// For `json` values: a string that holds JSON is read as that JSON.
    encoded_twice: bool,
    /// For `json` values: each element of an array, and each of several documents such as JSON
    /// lines, becomes a record.
    split: bool,
    /// For `json` values: `{"string": "x"}` is read as `"x"`, as in Avro's JSON encoding.
    avro_json: bool,
    /// For `json` values: reads MongoDB's Extended JSON, such as `{"$numberLong": "5"}`.
    extended_json: bool,
}

impl Default for FormatSettings {
    fn default() -> Self {
        Self {
            key: None,
            value: Encoding::Json,
            registry: None,
            logical_types: LogicalTypes::default(),
            nulls: Nulls::default(),
            unions: Unions::default(),
            oneofs: Oneofs::default(),
            wrappers: Wrappers::default(),
            allow_nan: false,
            encoded_twice: false,
            split: false,
            avro_json: false,
            extended_json: false,
        }
    }
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    String,
    Bytes,
    Json,
    ConnectJson,
    Avro,
    Protobuf,
    JsonSchema,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
}

impl FormatSettings {
    /// For a source that makes JSON itself. Fails if the file asks for anything else.
    pub fn set_for_rows(&mut self) -> Result<(), Fault> {
        let is_json = matches!(
            (self.key, self.value),
            (None | Some(Encoding::Json), Encoding::Json)
        );
        if !is_json || self.registry.is_some() || self.json_variants()?.is_some() {
            let why = "says how Kafka's records are read, and a PostgreSQL source makes its own; for what is written, see `sink.kafka.format`";
            return Err(Fault::setting("format", why));
        }
        self.key = Some(Encoding::Json);
        Ok(())
    }

    pub fn names_key(&self) -> bool {
        self.key.is_some()
    }

    pub fn splits(&self) -> bool {
        self.split
    }

    pub fn formats(&self) -> Formats {
        let format = |encoding| match encoding {
            Encoding::String => Format::String,
            Encoding::Bytes => Format::Bytes,
            _ => Format::Json,
        };
        Formats {
            key: self.key.map_or(Format::String, format),
            value: format(self.value),
        }
    }

    /// Connects to nothing. Paths are relative to `folder`. Must be called within a Tokio runtime.
    pub fn decoders(&self, folder: &Path) -> Result<Decoders, Fault> {
        let registry = self.registry(folder)?;
        let options = DecodeOptions {
            logical_types: self.logical_types,
            nulls: self.nulls,
            unions: self.unions,
            oneofs: self.oneofs,
            wrappers: self.wrappers,
        };
        let decoder = |encoding, part: &'static str| {
            let registered = |language| match registry.clone() {
                Some(registry) => Ok(Arc::new(RegistryDecoder::new(
                    registry, part, language, options,
                ))),
                None => Err(Fault::setting(
                    format!("format.{part}"),
                    "needs a Schema Registry; give its address in `format.registry.url`",
                )),
            };
            Ok::<Option<Arc<dyn Decoder>>, Fault>(Some(match encoding {
                Encoding::String | Encoding::Bytes | Encoding::Json => return Ok(None),
                Encoding::ConnectJson => Arc::new(ConnectJson::new(options)),
                Encoding::Avro => registered(SchemaLanguage::Avro)?,
                Encoding::Protobuf => registered(SchemaLanguage::Protobuf)?,
                Encoding::JsonSchema => registered(SchemaLanguage::Json)?,
                Encoding::Int16 => Arc::new(Number::Int16),
                Encoding::Int32 => Arc::new(Number::Int32),
                Encoding::Int64 => Arc::new(Number::Int64),
                Encoding::Float32 => Arc::new(Number::Float32),
                Encoding::Float64 => Arc::new(Number::Float64),
            }))
        };
        Ok(Decoders {
            key: decoder(self.key.unwrap_or(Encoding::String), "key")?,
            value: self.json_variants()?.or(decoder(self.value, "value")?),
        })
    }

    /// `None` if values are plain JSON, or no JSON at all.
    fn json_variants(&self) -> Result<Option<Arc<dyn Decoder>>, Fault> {
        let Self {
            allow_nan,
            encoded_twice,
            split,
            avro_json,
            extended_json,
            ..
        } = *self;
        let all = [
            ("allow_nan", allow_nan),
            ("encoded_twice", encoded_twice),
            ("split", split),
            ("avro_json", avro_json),
            ("extended_json", extended_json),
        ];
        match (all.iter().find(|(_, is_on)| *is_on), self.value) {
            (None, _) => Ok(None),
            (Some(_), Encoding::Json) => Ok(Some(Arc::new(JsonVariants {
                allow_nan,
                encoded_twice,
                split,
                avro_json,
                extended_json,
            }))),
            (Some((name, _)), _) => Err(Fault::setting(
                format!("format.{name}"),
                "needs `value: json`",
            )),
        }
    }

    /// Makes sure that the registry, if there is one, answers us.
    pub async fn check(&self, folder: &Path) -> Result<(), Fault> {
        let Some(registry) = self.registry(folder)? else {
            return Ok(());
        };
        registry.check().await
    }

    fn registry(&self, folder: &Path) -> Result<Option<Arc<Registry>>, Fault> {
        let Some(settings) = &self.registry else {
            return Ok(None);
        };
        let registry =
            Registry::new(settings, folder).map_err(|fault| fault.under("format.registry"))?;
        Ok(Some(Arc::new(registry)))
    }
}
