//! The PostgreSQL sink.

mod connections;
mod model;
mod parser;
mod schemas;
mod tables;
mod values;
