//! A key or a value.

use std::ops::{Deref, Range};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::Result;

/// How the bytes of a key or value are to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Bytes = 1,
    Text = 2,
    Json = 3,
}

/// Bytes that stay in the host's batch until they are replaced.
#[derive(Clone, Debug)]
pub(crate) enum Bytes {
    InBatch(Rc<Vec<u8>>, Range<usize>),
    Own(Vec<u8>),
}

impl Default for Bytes {
    fn default() -> Self {
        Self::Own(Vec::new())
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::InBatch(batch, range) => &batch[range.clone()],
            Self::Own(bytes) => bytes,
        }
    }
}

/// A key or a value. The default is null, which is not the same as empty.
#[derive(Clone, Debug, Default)]
pub struct Data {
    pub(crate) format: Option<Format>,
    pub(crate) bytes: Bytes,
}

impl Data {
    pub fn is_null(&self) -> bool {
        self.format.is_none()
    }

    /// `None`, here and below, stands for null.
    pub fn format(&self) -> Option<Format> {
        self.format
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        self.format.map(|_| &*self.bytes)
    }

    #[inline]
    pub fn text(&self) -> Result<Option<&str>> {
        if let (Some(Format::Text | Format::Json), Bytes::InBatch(..)) = (self.format, &self.bytes)
        {
            // SAFETY: the host checks text and JSON before a plugin gets them, and neither the format
            // nor the bytes can change without leaving the batch.
            return Ok(Some(unsafe { str::from_utf8_unchecked(&self.bytes) }));
        }
        Ok(self.bytes().map(str::from_utf8).transpose()?)
    }

    /// Parses the bytes, whatever their format. A `serde_json::Value` keeps every digit of every
    /// number.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<Option<T>> {
        Ok(self.bytes().map(serde_json::from_slice).transpose()?)
    }

    /// Replaces the bytes and keeps the format; null becomes bytes.
    pub fn replace(&mut self, bytes: impl Into<Vec<u8>>) {
        self.set(self.format.unwrap_or(Format::Bytes), bytes.into());
    }

    pub fn set_bytes(&mut self, bytes: impl Into<Vec<u8>>) {
        self.set(Format::Bytes, bytes.into());
    }

    pub fn set_text(&mut self, text: impl Into<String>) {
        self.set(Format::Text, text.into().into());
    }

    pub fn set_json(&mut self, value: &impl Serialize) -> Result<()> {
        self.set(Format::Json, serde_json::to_vec(value)?);
        Ok(())
    }

    pub fn set_null(&mut self) {
        *self = Self::default();
    }

    fn set(&mut self, format: Format, bytes: Vec<u8>) {
        *self = Self {
            format: Some(format),
            bytes: Bytes::Own(bytes),
        };
    }
}
