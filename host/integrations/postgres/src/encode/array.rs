//! A column of cells as one parameter, in the binary form of an array.

use std::error::Error;
use std::fmt::Debug;

use bytes::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::binary::{NULL_LENGTH, field};
use crate::catalog::Binary;
use crate::connect::Parameter;

/// A parameter that is already in its binary form.
#[derive(Debug)]
pub(crate) struct BinaryParameter<Bytes>(pub Bytes);

impl<Bytes: AsRef<[u8]> + Debug> ToSql for BinaryParameter<Bytes> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(self.0.as_ref());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl Binary {
    /// The built-in type that has this binary form, and that of its arrays.
    pub fn types(self) -> (Type, Type) {
        match self {
            Self::Boolean => (Type::BOOL, Type::BOOL_ARRAY),
            Self::Int2 => (Type::INT2, Type::INT2_ARRAY),
            Self::Int4 => (Type::INT4, Type::INT4_ARRAY),
            Self::Int8 => (Type::INT8, Type::INT8_ARRAY),
            Self::Float4 => (Type::FLOAT4, Type::FLOAT4_ARRAY),
            Self::Float8 => (Type::FLOAT8, Type::FLOAT8_ARRAY),
            Self::Numeric => (Type::NUMERIC, Type::NUMERIC_ARRAY),
            Self::Text => (Type::TEXT, Type::TEXT_ARRAY),
            Self::Jsonb => (Type::JSONB, Type::JSONB_ARRAY),
            Self::Bytea => (Type::BYTEA, Type::BYTEA_ARRAY),
            Self::Uuid => (Type::UUID, Type::UUID_ARRAY),
            Self::Date => (Type::DATE, Type::DATE_ARRAY),
            Self::Timestamp => (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
            Self::TimestampTz => (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
        }
    }

    /// An array of this type, so that the server need not parse text. `None` unless every text is
    /// plain.
    pub fn array<'a>(
        self,
        texts: impl ExactSizeIterator<Item = Option<&'a str>>,
    ) -> Option<Parameter<'a>> {
        if matches!(self, Self::Text | Self::Jsonb) {
            return None;
        }
        let (element, array) = self.types();
        // One dimension, perhaps with nulls; then its length, and its lowest index.
        let mut bytes = [1, 1, element.oid(), texts.len() as u32, 1]
            .map(u32::to_be_bytes)
            .concat();
        for text in texts {
            match text {
                Some(text) => field(&mut bytes, |out| self.write(text, out))?,
                None => bytes.extend_from_slice(&NULL_LENGTH),
            }
        }
        Some((Box::new(BinaryParameter(bytes)), array))
    }
}
