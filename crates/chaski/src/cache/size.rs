//! How many bytes of cache some work takes.

use chaski_program::{BlockKind, KvType, NO_BLOCK, PAGE_CELLS, Retention};

use super::sequence::WINDOW_SLACK;
use super::{Blocks, Sequence, Store};

/// The sizes that decide how much memory a model takes to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    /// Tokens in the cache, over all sequences.
    pub context: usize,
    /// Sequences that share them.
    pub sequences: usize,
    /// The most tokens in one pass over the weights.
    pub batch: usize,
    /// How keys and values are stored.
    pub kv: KvType,
}

impl Workload {
    /// Wider passes are no faster, and take more memory.
    pub const DEFAULT_BATCH: usize = 256;

    /// One sequence of `context` tokens.
    pub fn new(context: usize) -> Self {
        Self { context, sequences: 1, batch: Self::DEFAULT_BATCH, kv: KvType::default() }
    }

    /// The most that its blocks take, given each group's retention and the size of each kind of block.
    pub(crate) fn cache_bytes(
        &self,
        retentions: impl Iterator<Item = Retention>,
        block_bytes: impl Fn(BlockKind) -> usize,
    ) -> usize {
        // Each further sequence may end in a page that is almost empty.
        let all = self.context.div_ceil(PAGE_CELLS).saturating_add(self.sequences.saturating_sub(1));
        let pages = retentions.enumerate().map(|(group, retention)| {
            let pages = all.min(most_pages(retention, self.batch).saturating_mul(self.sequences));
            pages.saturating_mul(block_bytes(BlockKind::Page(group)))
        });
        pages.fold(self.sequences.saturating_mul(block_bytes(BlockKind::State)), usize::saturating_add)
    }
}

/// The most pages that one sequence holds in a group.
fn most_pages(retention: Retention, batch: usize) -> usize {
    match retention {
        Retention::Window(window) => {
            window.saturating_add(batch).saturating_add(WINDOW_SLACK).div_ceil(PAGE_CELLS) + 1
        }
        Retention::All | Retention::Encoder => usize::MAX,
    }
}

impl<S: Store> Blocks<S> {
    pub fn bytes_for(&self, workload: &Workload) -> usize {
        workload.cache_bytes(self.retentions.iter().copied(), |kind| self.block_bytes(kind))
    }

    /// About how many more bytes a sequence takes on its way to `len` tokens and `encoder_cells`.
    pub fn bytes_to_reach(
        &self,
        sequence: &Sequence,
        len: usize,
        encoder_cells: usize,
        batch: usize,
    ) -> usize {
        let pages =
            self.retentions.iter().zip(&sequence.pages).enumerate().map(|(group, (&retention, pages))| {
                let cells = if retention == Retention::Encoder { encoder_cells } else { len };
                let held = pages.iter().filter(|&&id| id != NO_BLOCK).count();
                let more = cells.div_ceil(PAGE_CELLS).saturating_sub(pages.len());
                more.min(most_pages(retention, batch).saturating_sub(held))
                    * self.block_bytes(BlockKind::Page(group))
            });
        let owns_state = sequence.state.is_some_and(|id| self.holders(BlockKind::State, id) == 1);
        pages.sum::<usize>() + if owns_state { 0 } else { self.block_bytes(BlockKind::State) }
    }
}
