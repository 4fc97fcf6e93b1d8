//! Each stage as its definition reads, in f64, sorting everything.

use chaski::sampling::{Dry, Sampling, Vocabulary};

pub fn softmax(logits: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let max = logits.clone().fold(f64::MIN, f64::max);
    let sum: f64 = logits.clone().map(|logit| (logit - max).exp()).sum();
    logits.map(|logit| (logit - max).exp() / sum).collect()
}

/// The surviving tokens, best first, with the probabilities of drawing them.
pub fn distribution(logits: &[f32], settings: &Sampling) -> Vec<(u32, f64)> {
    let probabilities = |tokens: &[usize], temperature: f32| {
        softmax(tokens.iter().map(|&token| f64::from(logits[token]) / f64::from(temperature)))
    };
    let early = if settings.temperature_first { settings.temperature } else { 1.0 };
    let mut tokens: Vec<usize> = (0..logits.len()).filter(|&token| logits[token].is_finite()).collect();
    tokens.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    if settings.top_k > 0 {
        tokens.truncate(settings.top_k);
    }
    if settings.tail_free < 1.0 {
        let differences =
            |values: &[f64]| -> Vec<f64> { values.windows(2).map(|two| two[0] - two[1]).collect() };
        let bends: Vec<f64> =
            differences(&differences(&probabilities(&tokens, early))).iter().map(|d| d.abs()).collect();
        let share = |last: usize| bends[..=last].iter().sum::<f64>() / bends.iter().sum::<f64>();
        if let Some(cut) = (0..bends.len()).find(|&last| share(last) > settings.tail_free.into()) {
            tokens.truncate(cut.max(1));
        }
    }
    if settings.typical_p < 1.0 {
        let p = probabilities(&tokens, early);
        let entropy: f64 = p.iter().map(|p| -p * p.ln()).sum();
        let oddness = |index: usize| (-p[index].ln() - entropy).abs();
        let mut order: Vec<usize> = (0..p.len()).collect();
        order.sort_by(|&a, &b| oddness(a).total_cmp(&oddness(b)));
        let mass = |count: usize| order[..count].iter().map(|&index| p[index]).sum::<f64>();
        order.truncate(
            (1..p.len()).find(|&count| mass(count) >= settings.typical_p.into()).unwrap_or(p.len()),
        );
        order.sort_unstable();
        tokens = order.iter().map(|&index| tokens[index]).collect();
    }
    let p = probabilities(&tokens, early);
    let better = |index: usize| p.iter().filter(|&&other| other > p[index]).sum::<f64>();
    let in_nucleus =
        |index| settings.top_p == 1.0 || better(index) == 0.0 || better(index) < settings.top_p.into();
    let kept =
        (0..p.len()).filter(|&index| in_nucleus(index) && p[index] >= p[0] * f64::from(settings.min_p));
    tokens = kept.map(|index| tokens[index]).collect();
    tokens.iter().map(|&token| token as u32).zip(probabilities(&tokens, settings.temperature)).collect()
}

pub fn dry_penalty(dry: &Dry, history: &[u32], token: u32, vocabulary: &dyn Vocabulary) -> f32 {
    let recent = &history[history.len().saturating_sub(dry.last_n)..];
    let text = |tokens: &[u32]| {
        String::from_utf8(tokens.iter().flat_map(|&id| vocabulary.bytes(id).to_vec()).collect()).unwrap()
    };
    let breaks = |tokens: &[u32]| {
        dry.breakers.iter().map(|breaker| text(tokens).matches(breaker).count()).sum::<usize>()
    };
    let repeats = |run: usize| {
        let (before, tail) = recent.split_at(recent.len() - run);
        breaks(before) == breaks(recent)
            && recent.windows(run + 1).any(|seen| seen == [tail, &[token]].concat())
    };
    match (dry.allowed_length..recent.len()).rfind(|&run| repeats(run)) {
        Some(run) if breaks(&[token]) == 0 => {
            dry.multiplier * dry.base.powi((run - dry.allowed_length) as i32)
        }
        _ => 0.0,
    }
}
