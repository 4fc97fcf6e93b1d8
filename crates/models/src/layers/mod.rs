//! The layers that architectures share.

mod attention;
mod experts;
mod feed_forward;
mod latent;
mod linear;
mod net;
mod recurrent;
pub(crate) mod rope;
mod stack;

pub(crate) use self::attention::SelfAttention;
pub(crate) use self::experts::{DenseOrMixture, Mixture};
pub(crate) use self::feed_forward::FeedForward;
pub(crate) use self::latent::LatentAttention;
pub(crate) use self::linear::Linear;
pub(crate) use self::net::{Net, expect_shape};
pub(crate) use self::recurrent::{GatedDelta, ShortConvolution, delayed};
pub(crate) use self::stack::{Both, Normed, Sublayer};
