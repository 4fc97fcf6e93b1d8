//! The layers that architectures share.

mod attention;
mod experts;
mod feed_forward;
mod linear;
mod net;
pub(crate) mod rope;
mod stack;

pub(crate) use self::attention::SelfAttention;
pub(crate) use self::experts::{DenseOrMixture, Mixture};
pub(crate) use self::feed_forward::FeedForward;
pub(crate) use self::linear::Linear;
pub(crate) use self::net::Net;
pub(crate) use self::stack::Sublayer;
