//! One folder for each version of the contract in `wit/`.

pub(crate) mod v1;
