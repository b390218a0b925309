//! A place in PostgreSQL's write-ahead log (WAL).

use std::fmt;
use std::str::FromStr;

use headrace_core::Fault;
use serde::Deserialize;

/// A log sequence number. It is written as in `0/16B3748`.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub struct Lsn(pub u64);

impl Lsn {
    /// It is before every place that a server has.
    pub const NONE: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    pub fn bytes_until(self, end: Self) -> u64 {
        end.0.saturating_sub(self.0)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let half = |hex| u32::from_str_radix(hex, 16).ok().map(u64::from);
        let halves = text
            .split_once('/')
            .and_then(|(high, low)| half(high).zip(half(low)));
        let (high, low) =
            halves.ok_or_else(|| Fault::operator(format!("`{text}` is not an LSN")))?;
        Ok(Self(high << 32 | low))
    }
}

impl TryFrom<String> for Lsn {
    type Error = Fault;

    fn try_from(text: String) -> Result<Self, Fault> {
        text.parse()
    }
}
