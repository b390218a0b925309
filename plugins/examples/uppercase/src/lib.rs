//! Upper-cases a text value. A tombstone passes as it is.

use headrace_sdk::{Record, Result};

fn uppercase(mut record: Record) -> Result<Record> {
    if let Some(text) = record.value.text()? {
        record.value.replace(text.to_uppercase());
    }
    Ok(record)
}

headrace_sdk::transform!(uppercase);
