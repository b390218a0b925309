//! Records that name their schema by its id in a registry.

mod apicurio;
mod client;
mod confluent;
mod references;
mod settings;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use headrace_core::{Decode, DecodeContext, Decoder, Fault, Schema, Undecoded, json, to_json};

use self::apicurio::Apicurio;
use self::client::Client;
use self::confluent::Confluent;
use self::settings::ApicurioId;
pub(crate) use self::settings::RegistrySettings;
use crate::avro::Avro;
use crate::convert::{convert, given_as_json};
use crate::document::{Document, SchemaLanguage};
use crate::json_schema;
use crate::options::DecodeOptions;
use crate::protobuf::{MessageChoice, Protobuf};

const MAX_KNOWN: usize = 1000;
/// How long an id stays unknown before the registry is asked again.
const REFUSAL_LASTS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
    Apicurio(ApicurioId, u64),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "id {number}"),
            Self::Guid(guid) => write!(f, "GUID {}", to_json::uuid_text(guid)),
            Self::Apicurio(ApicurioId::Global, number) => write!(f, "global id {number}"),
            Self::Apicurio(ApicurioId::Content, number) => write!(f, "content id {number}"),
        }
    }
}

/// A key or value, taken apart.
struct Frame<'a> {
    id: SchemaId,
    /// Only for Protobuf.
    message: Option<MessageChoice>,
    body: &'a [u8],
}

struct FoundSchema {
    /// `None` if the registry does not say.
    language: Option<SchemaLanguage>,
    documents: Vec<Document>,
}

pub(crate) struct Registry {
    client: Client,
    vendor: Vendor,
}

enum Vendor {
    Confluent(Confluent),
    Apicurio(Apicurio),
}

impl Registry {
    pub fn new(settings: &RegistrySettings, folder: &Path) -> Result<Self, Fault> {
        let client = Client::new(settings, folder)?;
        let vendor = match Apicurio::at(&client.nodes[0], settings.apicurio.unwrap_or_default()) {
            Some(_) if settings.context.is_some() => {
                return Err(Fault::setting(
                    "context",
                    "is not a feature of Apicurio's API",
                ));
            }
            Some(apicurio) => Vendor::Apicurio(apicurio),
            None if settings.apicurio.is_some() => {
                return Err(Fault::setting(
                    "apicurio",
                    "needs a `url` that ends in /apis/registry/v2 or /apis/registry/v3",
                ));
            }
            None => Vendor::Confluent(Confluent::new(
                settings.context.as_deref(),
                settings.keep_encrypted,
            )),
        };
        Ok(Self { client, vendor })
    }

    pub fn for_writing(settings: &RegistrySettings, folder: &Path) -> Result<Self, Fault> {
        let registry = Self::new(settings, folder)?;
        match registry.vendor {
            Vendor::Confluent(_) => Ok(registry),
            Vendor::Apicurio(_) => Err(Fault::setting(
                "url",
                "schemas are registered only through Confluent's API, which Apicurio has at /apis/ccompat/v7",
            )),
        }
    }

    /// Returns the id of an Avro schema under this subject. If it is new, it `may_add` it.
    pub async fn register(&self, subject: &str, schema: &str, may_add: bool) -> Result<u32, Fault> {
        match &self.vendor {
            Vendor::Confluent(confluent) => {
                confluent
                    .register(&self.client, subject, schema, may_add)
                    .await
            }
            Vendor::Apicurio(_) => unreachable!("it is not made for writing"),
        }
    }

    pub async fn check(&self) -> Result<(), Fault> {
        match self.vendor {
            Vendor::Confluent(_) => Confluent::check(&self.client).await,
            Vendor::Apicurio(_) => Apicurio::check(&self.client).await,
        }
    }

    async fn schema(&self, id: SchemaId, subject: &str) -> Result<Option<FoundSchema>, Fault> {
        match &self.vendor {
            Vendor::Confluent(confluent) => confluent.schema(&self.client, id, subject).await,
            Vendor::Apicurio(apicurio) => apicurio.schema(&self.client, id).await,
        }
    }
}

enum CompiledSchema {
    Avro(Avro),
    Protobuf(Protobuf),
    Json(Arc<Schema>),
}

/// An error tells why records with this id are bad.
type Answer = Result<Arc<CompiledSchema>, String>;

pub(crate) struct RegistryDecoder {
    registry: Arc<Registry>,
    /// `key` or `value`.
    part: &'static str,
    language: SchemaLanguage,
    options: DecodeOptions,
    runtime: tokio::runtime::Handle,
    /// By topic and id, since two topics may have their schemas in different contexts.
    known: Mutex<HashMap<(String, SchemaId), (Instant, Answer)>>,
}

impl RegistryDecoder {
    pub fn new(
        registry: Arc<Registry>,
        part: &'static str,
        language: SchemaLanguage,
        options: DecodeOptions,
    ) -> Self {
        Self {
            registry,
            part,
            language,
            options,
            runtime: tokio::runtime::Handle::current(),
            known: Mutex::default(),
        }
    }

    fn frame<'a>(&self, bytes: &'a [u8], context: DecodeContext<'a>) -> Result<Frame<'a>, String> {
        match &self.registry.vendor {
            Vendor::Confluent(_) => confluent::frame(bytes, context, self.part, self.language),
            Vendor::Apicurio(apicurio) => apicurio.frame(bytes, context, self.part, self.language),
        }
    }

    fn look_up(&self, topic: &str, id: SchemaId) -> Result<Arc<CompiledSchema>, Undecoded> {
        let key = (topic.to_owned(), id);
        let known = self.known.lock().unwrap().get(&key).cloned();
        if let Some((_, answer)) =
            known.filter(|(asked, answer)| answer.is_ok() || asked.elapsed() < REFUSAL_LASTS)
        {
            return Ok(answer?);
        }
        let answer = self.ask(topic, id).map_err(Undecoded::Fault)?;
        let mut known = self.known.lock().unwrap();
        if known.len() >= MAX_KNOWN {
            let oldest = known
                .iter()
                .min_by_key(|(_, (asked, answer))| (answer.is_ok(), *asked));
            let oldest = oldest.map(|(key, _)| key.clone()).expect("it is full");
            known.remove(&oldest);
        }
        known.insert(key, (Instant::now(), answer.clone()));
        Ok(answer?)
    }

    fn ask(&self, topic: &str, id: SchemaId) -> Result<Answer, Fault> {
        let subject = format!("{topic}-{}", self.part);
        let found = self.runtime.block_on(self.registry.schema(id, &subject))?;
        let Some(FoundSchema {
            language,
            documents,
        }) = found
        else {
            return Ok(Err(format!(
                "has the schema {id}, which the registry does not know"
            )));
        };
        if let Some(other) = language.filter(|&language| language != self.language) {
            let (its, ours) = (other.format(), self.language.format());
            return Ok(Err(format!(
                "has the schema {id}, which is for the format {its} and not {ours}"
            )));
        }
        let compiled = match self.language {
            SchemaLanguage::Avro => {
                Avro::compile(&documents, self.options).map(CompiledSchema::Avro)
            }
            SchemaLanguage::Protobuf => {
                Protobuf::compile(documents, self.options).map(CompiledSchema::Protobuf)
            }
            SchemaLanguage::Json => {
                json_schema::compile(&documents, self.options).map(CompiledSchema::Json)
            }
        };
        let unreadable = |why| {
            Fault::setting(
                "format.registry",
                format!("cannot read the schema with {id}: {why}"),
            )
        };
        Ok(Ok(Arc::new(compiled.map_err(unreadable)?)))
    }
}

impl Decoder for RegistryDecoder {
    fn begin(&self) -> Decode<'_> {
        // The schemas of the last record's topic.
        let mut topic = String::new();
        let mut seen = HashMap::new();
        Box::new(move |datum, context, out| {
            if given_as_json(datum, out) {
                return Ok(None);
            }
            let Frame { id, message, body } = self.frame(datum.bytes, context)?;
            if topic != context.topic {
                context.topic.clone_into(&mut topic);
                seen.clear();
            }
            let compiled = seen.entry(id).or_insert_with(|| self.look_up(&topic, id));
            Ok(Some(match &**compiled.as_ref().map_err(Clone::clone)? {
                CompiledSchema::Avro(avro) => avro.decode(body, out)?,
                CompiledSchema::Protobuf(protobuf) => {
                    protobuf.decode(&message.expect("its frame names a message"), body, out)?
                }
                CompiledSchema::Json(schema) => {
                    let text = json::text(body)?;
                    json::validate(text)?;
                    convert(schema, text.trim_ascii(), self.options.nulls, out)?;
                    schema.clone()
                }
            }))
        })
    }
}
