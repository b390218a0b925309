//! From a URL to a connection on loan.

mod address;
mod pool;
mod pooler;
mod session;
mod tls;

pub(crate) use address::Address;
pub(crate) use pool::Pool;
pub(crate) use session::{Parameter, Plan, Session};
