//! Shares a step's spare rows among the streams' guesses.

/// How many of each chain's guesses give the most tokens a second.
///
/// A chain holds the tokens that each of its guesses is expected to add. The step gives `certain`
/// tokens without any, has room for `room`, and takes `seconds` with so many.
pub(super) fn allot(
    chains: &[&[f32]],
    certain: usize,
    room: usize,
    seconds: impl Fn(usize) -> f32,
) -> Vec<usize> {
    let (mut lengths, mut tokens, mut rows) = (vec![0; chains.len()], certain as f32, 0);
    let mut best = (tokens / seconds(0), lengths.clone());
    // A guess that adds nothing may lead to one that does, so stretches are taken, the richest first.
    loop {
        let stretches = chains.iter().zip(&lengths).enumerate().flat_map(|(index, (chain, &taken))| {
            let gains = chain[taken..].iter().take(room - rows).scan(0.0, |sum, gain| {
                *sum += gain;
                Some(*sum)
            });
            gains.zip(1..).map(move |(gain, count): (f32, usize)| (index, count, gain))
        });
        let richest = stretches.min_by(|a, b| (b.2 / b.1 as f32).total_cmp(&(a.2 / a.1 as f32)));
        let Some((index, count, gain)) = richest else { return best.1 };
        lengths[index] += count;
        (tokens, rows) = (tokens + gain, rows + count);
        if tokens / seconds(rows) > best.0 {
            best = (tokens / seconds(rows), lengths.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::allot;

    /// Four rows cost little more than one, and then each costs a sixth of a step.
    fn seconds(streams: usize) -> impl Fn(usize) -> f32 {
        move |guesses| {
            let rows = (streams + guesses) as f32;
            1.0 + 0.05 * (rows.min(4.0) - 1.0) + (rows - 4.0).max(0.0) / 6.0
        }
    }

    fn chain(chance: f32) -> Vec<f32> {
        (1..=20).map(|depth| chance.powi(depth)).collect()
    }

    #[test]
    fn surer_guesses_get_more_rows() {
        let lengths = [0.04, 0.2, 0.7, 0.999].map(|chance| allot(&[&chain(chance)], 1, 64, seconds(1))[0]);
        assert_eq!(lengths, [0, 1, 3, 20]);
        assert_eq!(allot(&[&chain(0.999)], 1, 5, seconds(1)), [5]);
        assert_eq!(allot(&[&chain(0.2), &chain(0.9)], 2, 64, seconds(2)), [0, 5]);
    }

    #[test]
    fn under_load_no_row_is_spare() {
        let chain = chain(0.8);
        assert_eq!(allot(&[&chain[..]; 16], 16, 64, seconds(16)), [0; 16]);
    }

    #[test]
    fn forced_tokens_run_only_for_what_follows_them() {
        assert_eq!(allot(&[&[0.0, 0.0, 0.8]], 1, 64, seconds(1)), [3]);
        assert_eq!(allot(&[&[0.5, 0.0, 0.0]], 1, 64, seconds(1)), [1]);
    }
}
