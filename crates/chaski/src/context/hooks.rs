//! The caller's hooks into a step.

use chaski_program::{Hooks, Node};

/// One op's result in one pass.
#[derive(Clone, Copy, Debug)]
pub struct OpOutput<'a> {
    /// Its place in the model, such as `blk.3.attn_q`.
    pub name: &'a str,
    /// Its kind, such as `linear`.
    pub kind: &'static str,
    /// The numbers in a row.
    pub width: usize,
    /// Its rows, sequence by sequence.
    pub values: &'a [f32],
}

type Observer = Box<dyn FnMut(&OpOutput<'_>) + Send>;

#[derive(Default)]
pub(super) struct CallerHooks {
    pub abort: Option<Box<dyn FnMut() -> bool + Send>>,
    pub observe: Option<Observer>,
}

impl Hooks for CallerHooks {
    fn abort(&mut self) -> bool {
        self.abort.as_mut().is_some_and(|hook| hook())
    }

    fn observes(&self) -> bool {
        self.observe.is_some()
    }

    fn observe(&mut self, node: &Node, values: &[f32]) {
        if let Some(hook) = &mut self.observe {
            hook(&OpOutput { name: &node.name, kind: node.op.kind(), width: node.shape.width, values });
        }
    }
}
