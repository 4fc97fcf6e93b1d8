//! The models that are served.

mod backend;
mod card;
mod catalog;

pub use self::backend::{Backend, Source};
pub use self::card::Card;
pub use self::catalog::{Catalog, Lease, Need};
