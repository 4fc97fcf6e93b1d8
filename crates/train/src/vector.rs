//! Loops over one row, in a form that the compiler vectorises.

use chaski_cpu::toolkit::Toolkit;

/// Partial results that run side by side. Fixing their number fixes the order of every sum.
const LANES: usize = 16;

#[inline(always)]
fn fold(left: &[f32], right: &[f32], start: f32, step: impl Fn(f32, f32, f32) -> f32) -> [f32; LANES] {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut lanes = [start; LANES];
    for (left, right) in left.iter().zip(right) {
        lanes = std::array::from_fn(|lane| step(lanes[lane], left[lane], right[lane]));
    }
    for (lane, (&left, &right)) in left_rest.iter().zip(right_rest).enumerate() {
        lanes[lane] = step(lanes[lane], left, right);
    }
    lanes
}

#[inline(always)]
pub(crate) fn dot(left: &[f32], right: &[f32]) -> f32 {
    fold(left, right, 0.0, |sum, left, right| sum + left * right).iter().sum()
}

#[inline(always)]
pub(crate) fn sum(numbers: &[f32]) -> f32 {
    fold(numbers, numbers, 0.0, |sum, x, _| sum + x).iter().sum()
}

#[inline(always)]
pub(crate) fn peak(numbers: &[f32]) -> f32 {
    let larger = |peak: f32, x: f32| if x > peak { x } else { peak };
    fold(numbers, numbers, f32::MIN, |peak, x, _| larger(peak, x)).into_iter().fold(f32::MIN, larger)
}

/// `sums += factor * terms`.
#[inline(always)]
pub(crate) fn add_scaled(sums: &mut [f32], factor: f32, terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

/// `sums += left * right`, number by number.
#[inline(always)]
pub(crate) fn add_products(sums: &mut [f32], left: &[f32], right: &[f32]) {
    sums.iter_mut().zip(left.iter().zip(right)).for_each(|(sum, (left, right))| *sum += left * right);
}

/// What [`softmax`] found.
pub(crate) struct Scores {
    pub peak: f32,
    /// A score less this is its log-probability.
    pub log_total: f32,
}

/// Turns scores into probabilities times `factor`. A `sink` takes its share and gets no place.
pub(crate) fn softmax(kit: &Toolkit, scores: &mut [f32], sink: Option<f32>, factor: f32) -> Scores {
    let peak = peak(scores).max(sink.unwrap_or(f32::MIN));
    kit.exponentiate(scores, peak);
    let total = sum(scores) + sink.map_or(0.0, |sink| (sink - peak).exp());
    kit.scale(&[factor / total], scores);
    Scores { peak, log_total: peak + total.ln() }
}
