//! What is known of a JSON key or value beyond its text.
//!
//! The JSON holds each value in a text form that loses nothing: a decimal or a time as a string,
//! and bytes in base64. So a schema is never needed to store a value exactly. It chooses the types
//! of new columns, and guides transforms.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Dead letters store it as JSON, so the names in it are a stored format.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct Schema {
    pub kind: Type,
    pub is_optional: bool,
    /// As JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Arc<SourceColumn>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Arc<TypeName>>,
}

/// What a format with schemas calls a type when it writes it. Nothing else interprets it.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
pub struct TypeName {
    pub name: String,
    pub version: Option<u32>,
    pub doc: Option<String>,
    pub parameters: Vec<(String, String)>,
}

impl TypeName {
    /// The first version of the type with this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            version: Some(1),
            ..Self::default()
        }
    }

    pub fn with(mut self, parameter: &str, value: impl ToString) -> Self {
        self.parameters.push((parameter.into(), value.to_string()));
        self
    }
}

/// The column that a value was captured from.
#[derive(Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
pub struct SourceColumn {
    /// In lower case.
    pub type_name: String,
    pub length: Option<u32>,
    pub scale: Option<u32>,
    /// The whole type, as the source would declare it. Only our own sources know it.
    pub declaration: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub enum Type {
    Any,
    Boolean,
    Int {
        bits: u8,
    },
    Float {
        bits: u8,
    },
    String,
    Bytes,
    Decimal {
        precision: Option<u32>,
        scale: Option<i32>,
    },
    /// A decimal whose scale comes with each value.
    VariableDecimal,
    Date,
    Time(Unit),
    /// An instant, in UTC.
    Timestamp(Unit),
    /// A reading of a clock in no particular zone.
    LocalTimestamp(Unit),
    ZonedTimestamp,
    ZonedTime,
    /// Where it is sent as a number, that counts this unit.
    Interval(Unit),
    Uuid,
    /// A string that holds a JSON document.
    Json,
    Xml,
    Ltree,
    /// Without a length it varies.
    Bits(Option<u32>),
    Point,
    Geometry,
    Array(Arc<Schema>),
    Map(Arc<Schema>),
    Struct(Arc<Vec<Field>>),
    /// An object of which only these fields are described.
    Partial(Arc<Vec<Field>>),
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub enum Unit {
    Milli,
    Micro,
    Nano,
}

impl Unit {
    pub fn in_a_second(self) -> i64 {
        1000_i64.pow(self as u32 + 1)
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub schema: Arc<Schema>,
}

impl Schema {
    pub const fn optional(kind: Type) -> Self {
        Self {
            kind,
            is_optional: true,
            default: None,
            source: None,
            name: None,
        }
    }

    pub fn required(kind: Type) -> Self {
        Self {
            is_optional: false,
            ..Self::optional(kind)
        }
    }

    pub fn named(self, name: TypeName) -> Self {
        Self {
            name: Some(Arc::new(name)),
            ..self
        }
    }

    pub fn fields(&self) -> &[Field] {
        if let Type::Struct(fields) | Type::Partial(fields) = &self.kind {
            fields
        } else {
            &[]
        }
    }

    pub fn field(&self, name: &str) -> Option<&Arc<Self>> {
        self.field_near(name, 0)
    }

    /// Looks at the place `likely` first.
    pub fn field_near(&self, name: &str, likely: usize) -> Option<&Arc<Self>> {
        if let Type::Map(values) = &self.kind {
            return Some(values);
        }
        let fields = self.fields();
        fields
            .get(likely)
            .into_iter()
            .chain(fields)
            .find(|field| field.name == name)
            .map(|field| &field.schema)
    }
}

/// Appends `text` as a JSON string.
#[inline]
pub fn quote(text: &str, out: &mut String) {
    // With no early exit the compiler checks many bytes at a time.
    if text.bytes().fold(true, |is_plain, byte| {
        is_plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\')
    }) {
        out.push('"');
        out.push_str(text);
        out.push('"');
    } else {
        out.push_str(&serde_json::Value::from(text).to_string());
    }
}

pub fn quoted(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    quote(text, &mut out);
    out
}
