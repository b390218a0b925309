//! The formats that are not plain JSON or text: variants of JSON, Kafka Connect's envelope, binary
//! numbers, and Avro, Protobuf and JSON Schema with a Schema Registry. Each becomes plain JSON,
//! most with a schema beside it. `encode` goes the other way, for the Kafka sink.
//!
//! An error completes the sentence "the value ...", and never quotes the record.
//!
//! Internal to Headrace: this crate has no stable API.

mod avro;
mod connect_json;
mod convert;
mod document;
mod encode;
pub mod extended_json;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod json_schema;
mod json_variants;
mod logical;
mod number;
mod options;
mod protobuf;
mod registry;
mod settings;

pub use encode::OutputFormat;
pub use settings::FormatSettings;
