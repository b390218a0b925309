//! Checks each key and value against its format.

use crate::batch::{Entry, Part, Rejection};
use crate::settings::Formats;
use crate::{Batch, Cause, Datum, Format, Stage, json};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

impl Batch {
    pub(crate) fn decode(&mut self, formats: Formats) {
        self.results.reserve(self.sources.len());
        for (origin, source) in self.sources.iter().enumerate() {
            let key = self.read(source.key, formats.key).map_err(|why| (Stage::Key, format!("the key {why}")));
            let value =
                self.read(source.value, formats.value).map_err(|why| (Stage::Value, format!("the value {why}")));
            match (key, value) {
                (Ok(key), Ok(value)) => self.results.push(Entry { key, value, ..*source }),
                (Err((stage, why)), _) | (_, Err((stage, why))) => {
                    self.rejections.push(Rejection { origin, stage, cause: Cause::new(why) });
                }
            }
        }
    }

    fn read(&self, part: Option<Part>, format: Format) -> Result<Option<Part>, String> {
        let Some(Part { span, .. }) = part else { return Ok(None) };
        let bytes = self.slice(span);
        let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).filter(|_| format == Format::Json).unwrap_or(bytes);
        Datum { format, bytes }.validate()?;
        Ok(Some(Part { format, span: span.last(bytes.len()) }))
    }
}

impl Datum<'_> {
    /// An error completes the sentence "the value ...".
    pub(crate) fn validate(self) -> Result<(), String> {
        match self.format {
            Format::Bytes => Ok(()),
            Format::String => json::text(self.bytes).map(drop),
            Format::Json => json::validate(json::text(self.bytes)?),
        }
    }
}
