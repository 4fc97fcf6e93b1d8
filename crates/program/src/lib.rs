//! A model as a program: a static list of coarse ops that every back end reads.
//!
//! An architecture writes a [`Program`] through a [`Builder`] at load time. Only the counts of
//! [`Rows`] are free, and a [`Step`] supplies them. A [`Backend`] runs the program and owns the
//! memory of the paged cache; the [`Reference`] back end does so in plain f32, for tests.
//! A [`Cut`] shares a program out among devices, and a [`Composite`] runs their back ends as one.

mod adapter;
mod backend;
mod builder;
mod cache;
mod check;
mod composite;
mod cut;
mod op;
mod origin;
mod plan;
mod program;
mod reference;
mod rope;
mod routing;
mod step;

pub use adapter::{Adapter, Change, Factor, FactorBlock, LowRank, Scaled};
pub use backend::{Backend, Hooks, MemoryUse, NoHooks, Outputs, Ranked, RunError};
pub use builder::{BuildError, Builder};
pub use cache::{
    BlockId, BlockKind, CacheLayout, KvGroup, KvLayer, KvSlot, KvType, NO_BLOCK, PAGE_CELLS, Retention,
};
pub use composite::Composite;
pub use cut::Cut;
pub use op::{
    Activation, Attention, Convolution, DeltaRule, Expert, Experts, Lookup, Norm, NormKind, Op, Part,
    Projection, ScaleGrowth, ScoreBias,
};
pub use origin::Origin;
pub use plan::Plan;
pub use program::{MatrixId, Node, Pass, Program, Role, RopeId, Rows, Shape, Value, Vector};
pub use reference::Reference;
pub use rope::{Pairing, Rope};
pub use routing::{ExpertGroups, Routing, Scoring};
pub use step::{Input, Run, StateMove, Step, Top};
