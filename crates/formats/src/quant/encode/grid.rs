//! The sets of levels that weights are rounded to.

use super::super::nonlinear::IQ4_LEVELS;
use super::{ROUNDER, greater, lesser};

#[derive(Clone, Copy)]
pub(super) enum Grid {
    /// From 0 to this, above a minimum.
    FromMinimum(f32),
    /// From -32 to 31.
    SixBits,
    /// The levels of the IQ4 types.
    Uneven,
}

impl Grid {
    /// The level that is nearest to a number of steps, and its code.
    #[inline(always)]
    pub fn nearest(self, steps: f32) -> (f32, f32) {
        let (low, high) = match self {
            Self::FromMinimum(top) => (0.0, top),
            Self::SixBits => (-32.0, 31.0),
            Self::Uneven => return nearest_uneven(steps),
        };
        let level = lesser(greater(steps, low), high) + ROUNDER - ROUNDER;
        (level, level - low)
    }

    /// Where among the levels a search puts a group's extreme weight: around either end, or for
    /// a grid above a minimum, this far past each end.
    #[inline(always)]
    pub fn trials(self) -> &'static [f32] {
        match self {
            Self::FromMinimum(_) => &[-0.6, -0.3, 0.0, 0.3],
            Self::SixBits => &[
                -32.3, -31.9, -31.5, -31.1, -30.7, -30.3, -29.9, -29.5, -29.1, -28.7, -28.3, -27.9, -27.1,
                -26.0,
            ],
            Self::Uneven => &[-139.0, -133.0, -127.0, -121.0, -115.0, -107.0, 104.0, 110.0, 116.0, 122.0],
        }
    }
}

#[inline(always)]
fn nearest_uneven(steps: f32) -> (f32, f32) {
    let (mut level, mut code) = (f32::from(IQ4_LEVELS[0]), 0.0);
    for index in 1..IQ4_LEVELS.len() {
        let (below, above) = (f32::from(IQ4_LEVELS[index - 1]), f32::from(IQ4_LEVELS[index]));
        if steps > (below + above) / 2.0 {
            (level, code) = (above, index as f32);
        }
    }
    (level, code)
}
