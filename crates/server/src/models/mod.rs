//! The models that are served.

mod backend;
mod card;
mod catalog;
mod loras;

pub use self::backend::{Backend, Source};
pub use self::card::Card;
pub use self::catalog::{Catalog, Lease, Need};
pub use self::loras::{LoraCard, LoraScale, listed_scales};
