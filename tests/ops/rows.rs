//! The ops that treat each row apart, the mixtures and the recurrent ops.

use chaski_formats::WeightType;
use chaski_program::*;
use proptest::prelude::*;

use super::networks;
use super::support::*;

const ACTIVATIONS: [Activation; 12] = [
    Activation::Identity,
    Activation::Silu,
    Activation::Gelu,
    Activation::GeluTanh,
    Activation::Relu,
    Activation::ReluSquared,
    Activation::Sigmoid,
    Activation::Softplus,
    Activation::SoftCap(1.0),
    Activation::SoftCap(5.0),
    Activation::Clamp(2.0),
    Activation::ClampedSwish { sharpness: 1.702, limit: 3.0 },
];

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn activations(seed: u64, width in 1..70usize, gate_width in 0..3usize) {
        for function in ACTIVATIONS {
            let program = program(2 * width, |builder, input| {
                let gate = builder.columns(input, 0..if gate_width == 1 { 1 } else { width });
                let gated = (gate_width > 0).then(|| builder.columns(input, width..2 * width));
                builder.push(Op::Activate { input: gate, function, gated })
            });
            assert_matches_reference(&program, &Random(seed).numbers(40 * width, 8.0), 5e-6);
        }
    }

    #[test]
    fn norms(seed: u64, group in 2..150usize, groups in 1..4usize, layer: bool, whole_row: bool) {
        let (mut random, width) = (Random(seed), group * groups);
        let mut vector = || (random.below(4) > 0).then(|| random.vector(if whole_row { width } else { group }, 2.0));
        let kind = if layer { NormKind::Layer } else { NormKind::Rms };
        let norm = Norm { kind, group, epsilon: 1e-2, weight: vector(), bias: vector() };
        let program = program(width, |builder, input| builder.push(Op::Norm { input, norm }));
        let mut inputs: Vec<f32> = random.numbers(5 * width, 1.0).iter().map(|x| x + 0.5).collect();
        inputs[1] = 100_000.0;
        assert_matches_reference(&program, &inputs, 1e-5);
    }

    #[test]
    fn rotations_sums_scales_and_joins(seed: u64, pairs in 1..40usize, first_column in 0..5usize, halves: bool) {
        let (mut random, head_width) = (Random(seed), first_column + 2 * pairs + 3);
        let program = program(3 * head_width, |builder, input| {
            let pairing = if halves { Pairing::Halves } else { Pairing::Adjacent };
            let frequencies = random.numbers(pairs, 1.0);
            let rope = builder.rope(Rope { head_width, first_column, pairing, frequencies, magnitude: 1.2 });
            let turned = builder.push(Op::Rope { input, rope });
            let scaled = builder.push(Op::Scale { input, factors: random.vector(head_width, 2.0) });
            let halved = builder.scale(turned, 0.5);
            let sum = builder.add(halved, scaled);
            let parts = vec![Part { value: sum, columns: 1..head_width }, Part { value: turned, columns: 0..2 }];
            builder.push(Op::Join { parts, groups: 3 })
        });
        assert_matches_reference(&program, &random.numbers(70 * 3 * head_width, 1.0), 1e-6);
    }

    #[test]
    fn mixtures(seed: u64, width in 3..50usize, inner in 1..70usize, tokens in 1..150usize) {
        let mut random = Random(seed);
        let kinds = [WeightType::F32, WeightType::BF16, WeightType::F16];
        let program = program(width, |builder, input| networks::mixture(builder, &mut random, input, inner, kinds));
        // Some variants round what they multiply by BF16, which leaves these as they are.
        let inputs: Vec<f32> = random.numbers(tokens * width, 1.0).iter().map(|&x| half::bf16::from_f32(x).to_f32()).collect();
        assert_matches_reference(&program, &inputs, 2e-5);
    }

    #[test]
    fn routings(seed: u64, groups in 1..5usize, size in 2..80usize, sigmoid: bool, tokens in prop_oneof![1..4usize, 30..50usize]) {
        let (mut random, count) = (Random(seed), groups * size);
        let kept = 1 + random.below(groups);
        let routing = Routing {
            chosen: 1 + random.below(8.min(kept * size)),
            scoring: if sigmoid { Scoring::Sigmoid } else { Scoring::Softmax },
            choice_bias: (random.below(2) == 0).then(|| random.vector(count, 0.1)),
            groups: (groups > 1).then(|| ExpertGroups { count: groups, kept, summed: 1 + random.below(2) }),
            normalise: random.below(2) == 0,
            factors: random.vector(count, 2.0),
        };
        let program = program(count + 5, |builder, input| {
            let (scores, input) = (builder.columns(input, 0..count), builder.columns(input, count..count + 5));
            let expert = |_| {
                let [gate, up, down] = [(); 3].map(|()| random.projection(builder, WeightType::F32, 5, 5));
                Expert { gate, up, down }
            };
            let experts = Experts { experts: (0..count).map(expert).collect(), activation: Activation::Silu, routing };
            builder.push(Op::Experts { input, scores, experts })
        });
        let mut inputs = random.numbers(tokens * (count + 5), 2.0);
        // Equal scores go to the lower experts.
        inputs[..count].fill(0.5);
        assert_matches_reference(&program, &inputs, 2e-5);
    }

    #[test]
    fn convolutions(seed: u64, width in 1..700usize, taps in 2..5usize, tokens in 1..9usize) {
        let mut random = Random(seed);
        let program = program(width, |builder, input| networks::convolution(builder, &mut random, input, taps));
        assert_matches_reference(&program, &random.numbers(tokens * width, 1.0), 1e-6);
    }

    #[test]
    fn delta_rules(seed: u64, key_width in 1..20usize, value_width in 1..70usize, tokens in 1..30usize) {
        let mut random = Random(seed);
        let program = program(16, |builder, input| networks::delta_rule(builder, &mut random, input, key_width, value_width));
        assert_matches_reference(&program, &random.numbers(tokens * 16, 1.0), 3e-5);
    }
}

#[test]
fn activations_of_huge_numbers_are_finite_and_right() {
    for function in ACTIVATIONS {
        let program = program(1, |builder, input| builder.activate(function, input));
        for x in [-100_000.0, -200.0, -88.5, 0.0, 88.5, 200.0, 100_000.0] {
            assert_matches_reference(&program, &[x, 1.0], 2e-6);
        }
    }
}
