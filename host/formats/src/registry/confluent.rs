//! Confluent's wire format and the API of its Schema Registry.

use headrace_core::{DecodeContext, Fault, to_json};
use serde::Deserialize;

use super::client::Client;
use super::references::{Fetched, gone, with_references};
use super::{FoundSchema, Frame, SchemaId};
use crate::document::SchemaLanguage;
use crate::protobuf::MessageChoice;

pub(super) struct Confluent {
    /// As it stands in front of a subject, such as `:.orders:`.
    context: Option<String>,
    keep_encrypted: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaReply {
    schema: String,
    subject: Option<String>,
    schema_type: Option<SchemaLanguage>,
    references: Option<Vec<Reference>>,
    rule_set: Option<RuleSet>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RuleSet {
    domain_rules: Option<Vec<Rule>>,
    encoding_rules: Option<Vec<Rule>>,
}

#[derive(Deserialize)]
struct Rule {
    r#type: Option<String>,
    disabled: Option<bool>,
}

/// The id is in the header `__key_schema_id` or `__value_schema_id`, or else in front of the body.
/// Protobuf's indexes follow it in either place.
pub(super) fn frame<'a>(
    bytes: &'a [u8],
    context: DecodeContext<'a>,
    part: &str,
    language: SchemaLanguage,
) -> Result<Frame<'a>, String> {
    let name = if part == "key" {
        "__key_schema_id"
    } else {
        "__value_schema_id"
    };
    let header = context.headers.last(name).and_then(|header| header.value);
    let mut prefix = header.unwrap_or(bytes);
    let id = take_id(&mut prefix).ok_or_else(|| match header {
        Some(_) => format!("has a header {name} that holds no schema id"),
        None => format!(
            "does not begin with a zero byte and a schema id, as the format {} does",
            language.format()
        ),
    })?;
    let message = match language {
        SchemaLanguage::Protobuf => Some(MessageChoice::read_place(&mut prefix)?),
        _ => None,
    };
    let body = if header.is_some() { bytes } else { prefix };
    Ok(Frame { id, message, body })
}

fn take_id(input: &mut &[u8]) -> Option<SchemaId> {
    match input.split_off_first()? {
        0 => Some(SchemaId::Number(u32::from_be_bytes(
            input.split_off(..4)?.try_into().ok()?,
        ))),
        1 => Some(SchemaId::Guid(input.split_off(..16)?.try_into().ok()?)),
        _ => None,
    }
}

/// The `:.context:` in front of a subject.
fn context_of(subject: &str) -> Option<&str> {
    let length = subject.strip_prefix(":.")?.find(':')?;
    Some(&subject[..length + ":.:".len()])
}

impl Confluent {
    pub fn new(context: Option<&str>, keep_encrypted: bool) -> Self {
        let context =
            context.map(|name| format!(":.{}:", name.trim_matches(':').trim_start_matches('.')));
        Self {
            context,
            keep_encrypted,
        }
    }

    /// Any answer about a schema id shows that it is a registry and accepts our login.
    pub async fn check(client: &Client) -> Result<(), Fault> {
        client
            .get::<SchemaReply>(&["schemas", "ids", "0"], &[])
            .await
            .map(drop)
    }

    /// `None` if the registry has no such id. Each context has its own numbers, and `subject` tells
    /// the registry which is meant.
    pub async fn schema(
        &self,
        client: &Client,
        id: SchemaId,
        subject: &str,
    ) -> Result<Option<FoundSchema>, Fault> {
        let Some(root) = self.by_id(client, id, subject).await? else {
            return Ok(None);
        };
        self.refuse_encryption(id, &root)?;
        let language = root.schema_type.unwrap_or_default();
        let context = root
            .subject
            .as_deref()
            .and_then(context_of)
            .or(self.context.as_deref());
        let context = context.unwrap_or_default().to_owned();
        let fetch = |(subject, version)| by_version(client, subject, version);
        let documents = with_references(fetched(root, &context), fetch).await?;
        Ok(Some(FoundSchema {
            language: Some(language),
            documents,
        }))
    }

    /// A schema that is there already needs no right to write.
    pub async fn register(
        &self,
        client: &Client,
        subject: &str,
        schema: &str,
        may_add: bool,
    ) -> Result<u32, Fault> {
        #[derive(Deserialize)]
        struct Registered {
            id: u32,
        }
        let subject = format!("{}{subject}", self.context.as_deref().unwrap_or_default());
        let body = serde_json::json!({"schema": schema});
        let mut found = client.post(&["subjects", &subject], &body).await?;
        if found.is_none() && may_add {
            found = client
                .post(&["subjects", &subject, "versions"], &body)
                .await?;
        }
        let why = || {
            format!("the Schema Registry lacks this schema under the subject {subject}: {schema}")
        };
        let Registered { id } = found.ok_or_else(|| Fault::setting("format.registry", why()))?;
        Ok(id)
    }

    async fn by_id(
        &self,
        client: &Client,
        id: SchemaId,
        subject: &str,
    ) -> Result<Option<SchemaReply>, Fault> {
        let number = match id {
            SchemaId::Guid(guid) => {
                return client
                    .get(&["schemas", "guids", &to_json::uuid_text(&guid)], &[])
                    .await;
            }
            // The registry's ids are signed, and it answers larger ones as it would a wrong
            // address.
            SchemaId::Number(number) if i32::try_from(number).is_ok() => number.to_string(),
            _ => return Ok(None),
        };
        let path = ["schemas", "ids", &number];
        let subject = format!("{}{subject}", self.context.as_deref().unwrap_or_default());
        match client.get(&path, &[("subject", &subject)]).await? {
            // Some registries demand that the schema is under that very subject, which it need not
            // be.
            None if self.context.is_none() => client.get(&path, &[]).await,
            found => Ok(found),
        }
    }

    fn refuse_encryption(&self, id: SchemaId, reply: &SchemaReply) -> Result<(), Fault> {
        let rules = reply
            .rule_set
            .iter()
            .flat_map(|set| [&set.domain_rules, &set.encoding_rules]);
        for rule in rules
            .flatten()
            .flatten()
            .filter(|rule| rule.disabled != Some(true))
        {
            let why = match rule.r#type.as_deref() {
                Some("ENCRYPT") if !self.keep_encrypted => {
                    "an ENCRYPT rule, and Headrace cannot decrypt its fields; read a topic that is decrypted, \
                     or set `keep_encrypted: true` to store the ciphertext"
                }
                Some("ENCRYPT_PAYLOAD") => {
                    "an ENCRYPT_PAYLOAD rule, and Headrace cannot decrypt its records; read a topic that is decrypted"
                }
                _ => continue,
            };
            return Err(Fault::setting(
                "format.registry",
                format!("the schema with {id} has {why}"),
            ));
        }
        Ok(())
    }
}

/// A reference that names no context is in that of the schema which has it.
fn fetched(reply: SchemaReply, context: &str) -> Fetched<(String, i64)> {
    let references = reply.references.into_iter().flatten().map(|reference| {
        let subject = match context_of(&reference.subject) {
            Some(_) => reference.subject,
            None => format!("{context}{}", reference.subject),
        };
        (reference.name, (subject, reference.version))
    });
    Fetched {
        text: reply.schema,
        references: references.collect(),
    }
}

async fn by_version(
    client: &Client,
    subject: String,
    version: i64,
) -> Result<Fetched<(String, i64)>, Fault> {
    let path = ["subjects", &subject, "versions", &version.to_string()];
    for query in [&[][..], &[("deleted", "true")]] {
        if let Some(reply) = client.get(&path, query).await? {
            return Ok(fetched(reply, context_of(&subject).unwrap_or_default()));
        }
    }
    Err(gone(&subject, version))
}
