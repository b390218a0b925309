//! The connector classes that can be translated.

use crate::Dialect;
use crate::reader::ConfigReader;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    JdbcSink(Dialect),
    DebeziumSource,
    JdbcSource,
}

impl Class {
    pub const ALL: [Self; 5] = [
        Self::JdbcSink(Dialect::Confluent),
        Self::JdbcSink(Dialect::Aiven),
        Self::JdbcSink(Dialect::Debezium),
        Self::DebeziumSource,
        Self::JdbcSource,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::JdbcSink(dialect) => dialect.class(),
            Self::DebeziumSource => "io.debezium.connector.postgresql.PostgresConnector",
            Self::JdbcSource => "io.confluent.connect.jdbc.JdbcSourceConnector",
        }
    }

    pub fn is_source(self) -> bool {
        !matches!(self, Self::JdbcSink(_))
    }

    /// Connect also takes a class's name without its package.
    pub fn named(name: &str) -> Option<Self> {
        match name.trim() {
            "PostgresConnector" | "Postgres" => Some(Self::DebeziumSource),
            "JdbcSourceConnector" | "JdbcSource" => Some(Self::JdbcSource),
            name => {
                let whole = Self::ALL.into_iter().find(|class| class.name() == name);
                whole.or(Dialect::named(name).map(Self::JdbcSink))
            }
        }
    }

    pub(crate) fn of(reader: &ConfigReader) -> Option<Self> {
        const CLASS: &str = "connector.class";
        let top = reader.connector();
        let name = Some(top.needed(CLASS)).filter(|name| !name.is_empty())?;
        let Some(class) = Self::named(&name) else {
            let why = format!(
                "{name} is not the JDBC sink of Confluent, Aiven or Debezium, nor Debezium's PostgreSQL source or Confluent's JDBC source"
            );
            return top.refuse(CLASS, why);
        };
        if name != class.name() && !class.is_source() {
            top.warn(
                CLASS,
                "is taken for Confluent's sink; for another, give the class's whole name",
            );
        }
        Some(class)
    }
}
