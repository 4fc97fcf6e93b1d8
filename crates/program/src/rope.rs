//! Rotary position embeddings.

/// Which two columns turn together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// `2i` and `2i + 1`.
    Adjacent,
    /// `i` and `i + pairs`.
    Halves,
}

/// A rotary embedding. Every kind of context scaling is folded into its numbers at load time.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Columns in a head.
    pub head_width: usize,
    /// The first column of a head that turns. Those outside the pairs pass unchanged.
    pub first_column: usize,
    /// Which columns are pairs.
    pub pairing: Pairing,
    /// Each pair's radians a position.
    pub frequencies: Vec<f32>,
    /// Multiplies the columns that turn.
    pub magnitude: f32,
}

impl Rope {
    /// Writes each pair's cosine and then each pair's sine at `position`, times `magnitude`.
    pub fn angles(&self, position: f32, magnitude: f32, angles: &mut [f32]) {
        let (cosines, sines) = angles.split_at_mut(self.frequencies.len());
        for ((cosine, sine), frequency) in cosines.iter_mut().zip(sines).zip(&self.frequencies) {
            // Models were trained with the angle rounded to f32.
            let (sin, cos) = (position * frequency).sin_cos();
            (*cosine, *sine) = (cos * magnitude, sin * magnitude);
        }
    }

    /// Turns each head of `row` by what [`Self::angles`] wrote.
    #[inline(always)]
    pub fn rotate(&self, angles: &[f32], row: &mut [f32]) {
        let pairs = self.frequencies.len();
        let (cosines, sines) = angles.split_at(pairs);
        let turn = |x: f32, y: f32, cos: f32, sin: f32| (x * cos - y * sin, y * cos + x * sin);
        for head in row.chunks_exact_mut(self.head_width) {
            let turning = &mut head[self.first_column..][..2 * pairs];
            let angles = cosines.iter().zip(sines);
            match self.pairing {
                Pairing::Adjacent => {
                    for ([x, y], (&cos, &sin)) in turning.as_chunks_mut().0.iter_mut().zip(angles) {
                        (*x, *y) = turn(*x, *y, cos, sin);
                    }
                }
                Pairing::Halves => {
                    let (xs, ys) = turning.split_at_mut(pairs);
                    for ((x, y), (&cos, &sin)) in xs.iter_mut().zip(ys).zip(angles) {
                        (*x, *y) = turn(*x, *y, cos, sin);
                    }
                }
            }
        }
    }
}
