use std::sync::Arc;

use chaski::sampling::{Draw, Sampler, Sampling, Vocabulary};

const WORDS: [&str; 7] = ["</s>", "print", "pr", "if", "for", "x", "y"];

struct Code;

impl Vocabulary for Code {
    fn size(&self) -> usize {
        WORDS.len()
    }

    fn bytes(&self, token: u32) -> &[u8] {
        WORDS[token as usize].as_bytes()
    }

    fn ends(&self) -> &[u32] {
        &[0]
    }
}

#[test]
fn infill_keeps_likely_texts_and_otherwise_ends() {
    let cases: [([f32; 7], &[&str]); 5] = [
        // 3 * 0.05 * 7 tokens outweighs 0.95.
        ([0.05, 0.7, 0.05, 0.05, 0.05, 0.05, 0.05], &["</s>"]),
        ([0.01, 0.5, 0.01, 0.4, 0.04, 0.02, 0.02], &["print", "if", "</s>"]),
        // Of two texts that reach 0.2, the second has less than a third of their sum.
        ([0.0, 0.7, 0.0, 0.25, 0.05, 0.0, 0.0], &["print"]),
        // "print" reaches 0.2 only with "pr".
        ([0.0, 0.16, 0.12, 0.18, 0.18, 0.18, 0.18], &["print"]),
        // Nothing reaches it.
        ([0.03, 0.11, 0.08, 0.195, 0.195, 0.195, 0.195], &["</s>"]),
    ];
    for (shares, expected) in cases {
        let settings = Sampling { infill: true, candidates: 9, ..Sampling::neutral() };
        let sampler = Sampler::new(settings, Arc::new(Code)).unwrap();
        let sample = sampler.sample(&shares.map(f32::ln), &Draw::default()).unwrap();
        let kept: Vec<_> = sample.candidates.iter().map(|kept| WORDS[kept.token as usize]).collect();
        assert_eq!(kept, expected, "{shares:?}");
        assert!(kept.contains(&WORDS[sample.token as usize]));
    }
}
