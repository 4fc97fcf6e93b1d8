//! How far to believe a drafter, and what it costs to ask.

/// Confidences are told apart in this many bands of log-odds.
const BANDS: usize = 8;
/// The log-odds of the surest guess.
const SUREST: f32 = 5.0;
/// The share of a band's evidence that is left after each guess, and the least that it has.
const EVIDENCE: (f32, f32) = (0.99, 3.0);
/// How fast one text's correction follows its errors.
const LEARNING: f32 = 0.2;
/// The share of one text's correction that is left after each guess.
const MEMORY: f32 = 0.95;

/// A guess that was made, whether or not it ran.
#[derive(Clone, Copy)]
pub(super) struct Bet {
    /// How many guesses came before it.
    pub depth: usize,
    pub drafter: usize,
    pub token: u32,
    pub confidence: f32,
}

pub(super) struct Trust {
    /// What to add to the log-odds that it gives, in each band.
    corrections: [f32; BANDS],
    /// How much each rests on. Dividing an error by it is a Newton step, quick while little is known.
    evidence: [f32; BANDS],
    /// The share of its recent guesses that were right.
    pub hit_rate: f32,
    /// The seconds that its last guesses took.
    times: [f32; 8],
}

impl Default for Trust {
    fn default() -> Self {
        Self { corrections: [0.0; BANDS], evidence: [0.0; BANDS], hit_rate: 0.7, times: [0.0; 8] }
    }
}

/// The log-odds of a confidence, and their band.
fn odds(confidence: f32) -> (f32, usize) {
    let odds = (confidence / (1.0 - confidence)).ln().clamp(-SUREST, SUREST);
    (odds, ((odds + BANDS as f32 / 2.0) as usize).min(BANDS - 1))
}

impl Trust {
    /// The chance that a guess is right, in a text where the drafter has this form.
    pub fn chance(&self, confidence: f32, form: f32) -> f32 {
        let (odds, band) = odds(confidence);
        (1.0 + (-(odds + self.corrections[band] + form)).exp()).recip().min(0.999)
    }

    pub fn learn(&mut self, confidence: f32, form: &mut f32, right: bool) {
        let (chance, band) = (self.chance(confidence, *form), odds(confidence).1);
        let error = f32::from(right) - chance;
        self.evidence[band] = EVIDENCE.0 * self.evidence[band] + chance * (1.0 - chance);
        self.corrections[band] += error / (EVIDENCE.1 + self.evidence[band]);
        *form = MEMORY * *form + LEARNING * error;
        self.hit_rate += 0.02 * (f32::from(right) - self.hit_rate);
    }

    /// The seconds that a guess takes: the least of late, as the others held catching up or noise.
    pub fn cost(&self) -> f32 {
        self.times.into_iter().fold(f32::INFINITY, f32::min)
    }

    pub fn note_time(&mut self, seconds: f32) {
        self.times.rotate_right(1);
        self.times[0] = seconds;
    }
}
