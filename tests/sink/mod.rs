//! The PostgreSQL sink.

mod appends;
mod blame;
mod computed;
mod connections;
mod keys;
mod model;
mod new_keys;
mod parser;
mod preview;
mod schemas;
mod table_settings;
mod tables;
mod values;
mod views;
