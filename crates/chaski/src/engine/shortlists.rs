//! Turns the few logits that a GPU sends back into rows for the samplers.

use chaski_program::Outputs;

/// Whole rows in which every token but a device's best is ruled out.
#[derive(Default)]
pub(super) struct Shortlists {
    rows: Vec<f32>,
    /// The places in `rows` that the last step filled.
    listed: Vec<usize>,
}

impl Shortlists {
    /// A step's `count` rows of `width` logits, in whichever form the back end gave them.
    pub fn logits<'a>(&'a mut self, outputs: &Outputs<'a>, count: usize, width: usize) -> &'a [f32] {
        if outputs.top.is_empty() {
            return outputs.logits;
        }
        self.listed.drain(..).for_each(|place| self.rows[place] = f32::NEG_INFINITY);
        self.rows.resize(self.rows.len().max(count * width), f32::NEG_INFINITY);
        for (row, best) in outputs.top.chunks(outputs.top.len() / count).enumerate() {
            for ranked in best {
                let place = row * width + ranked.token as usize;
                self.rows[place] = ranked.logit;
                self.listed.push(place);
            }
        }
        &self.rows[..count * width]
    }
}
