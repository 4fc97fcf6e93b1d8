//! Every kernel against the f32 reference, on every instruction set that the machine has.

mod adapters;
mod attention;
mod blocks;
mod exactness;
mod networks;
mod products;
mod rows;
mod support;
