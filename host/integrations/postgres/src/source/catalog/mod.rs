//! What the source's catalog says of its server, tables, columns and types.

mod columns;
mod server;
mod tables;
mod types;

pub(super) use self::columns::{Column, column_query, relation_columns, with_types};
pub(super) use self::server::{END_OF_WAL, Server};
pub(super) use self::tables::{Table, select_tables};
pub(crate) use self::types::{DataType, Kind};
