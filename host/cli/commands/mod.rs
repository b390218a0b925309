//! One module for each command.

pub mod check;
pub mod offsets;
pub mod plugin;
pub mod run;
