//! Adapters on every kind of product: near the reference, and the same bits in any step.

use std::sync::Arc;

use chaski_formats::WeightType::F32;
use chaski_program::*;

use super::networks::{linear, mixture};
use super::support::*;

/// Two tiles and part of a third.
const WIDTH: usize = 150;

fn network() -> Arc<Program> {
    let random = &mut Random(3);
    program(WIDTH, |builder, input| {
        let mixed = mixture(builder, random, input, 40, [F32; 3]);
        let [left, right] = [(); 2].map(|()| linear(builder, random, mixed, F32, 192));
        let input = builder.add(left, right);
        let heads = (0..3).map(|_| random.projection(builder, F32, 7, 64)).collect();
        builder.push(Op::HeadLinear { input, heads })
    })
}

/// It leaves some matrices out, and has ranks that fill no whole band.
fn adapter(program: &Program, seed: u64, scale: f32) -> Scaled {
    let (mut adapter, mut random) = (Adapter::default(), Random(seed));
    for (index, node) in program.main().nodes.iter().enumerate() {
        let change = adapter.change_mut(Role::Main, Value(index));
        for projection in node.op.projections() {
            let (matrix, rank) = (&program.matrices[projection.matrix.0], [0, 1, 6, 16, 21][random.below(5)]);
            let [down, up] = [matrix.columns(), matrix.rows()].map(|width| {
                let numbers = random.numbers(rank * width, 0.2);
                Factor::new(rank, width, |row, column| numbers[row * width + column])
            });
            change.low_ranks.push((rank > 0).then(|| LowRank::new(down, up, 1.5)));
        }
        change.offset = matches!(node.op, Op::Add { .. }).then(|| random.vector(node.shape.width, 1.0));
    }
    Scaled { adapter: Arc::new(adapter), scale }
}

fn alone(mut backend: impl Backend, program: &Program, inputs: &[f32], adapters: &[Scaled]) -> Vec<f32> {
    let mut sequence = Sequence { adapters, ..Sequence::new(&mut backend, program, 0, inputs) };
    feed(&mut backend, &mut sequence, inputs.len() / WIDTH)
}

#[test]
fn adapters_match_the_reference_and_no_batch_changes_a_bit() {
    let (program, mut random) = (network(), Random(4));
    let inputs = random.numbers(150 * WIDTH, 1.0);
    let all = [adapter(&program, 1, 1.0), adapter(&program, 2, -0.5)];
    let choices = [&all[..1], &all[..1], &[], &all[..], &all[1..]];
    let expected = choices.map(|chosen| alone(Reference::new(program.clone()), &program, &inputs, chosen));
    assert!(root_mean_square(expected[0].iter().zip(&expected[2]).map(|(a, b)| a - b)) > 0.3);

    for variant in Variant::all() {
        let whole = choices.map(|chosen| alone(variant.start(&program), &program, &inputs, chosen));
        whole.iter().zip(&expected).for_each(|(found, expected)| assert_near(found, expected, 1e-4, variant));

        let (mut backend, mut found) = (variant.start(&program), choices.map(|_| Vec::new()));
        let start =
            |(id, adapters)| Sequence { adapters, ..Sequence::new(&mut backend, &program, id, &inputs) };
        let mut sequences: Vec<_> = (0..).zip(choices).map(start).collect();
        while sequences.iter().any(|sequence| sequence.remaining() > 0) {
            Variant::set_threads(&mut backend, [1, 2, 3, 7][random.below(4)]);
            let mut feeds: Vec<_> = (sequences.iter_mut().filter(|sequence| sequence.remaining() > 0))
                .map(|sequence| ([1, 1, 1, 2, 3, 7, 40][random.below(7)].min(sequence.remaining()), sequence))
                .map(|(count, sequence)| (sequence, count))
                .collect();
            let results = step(&mut backend, &mut feeds, true, &mut NoHooks).unwrap();
            feeds
                .iter()
                .zip(results)
                .for_each(|((sequence, _), rows)| found[sequence.id as usize].extend(rows));
        }
        assert!(found.iter().zip(&whole).all(|(found, whole)| bits(found) == bits(whole)), "{variant:?}");
    }
}

#[test]
fn a_factor_keeps_numbers_far_below_a_half_floats_range() {
    let number = |_, column| 3e-9 * (1.0 + column as f32);
    let term = LowRank::new(Factor::new(1, 70, number), Factor::new(1, 1, |_, _| 1e6), 1.0);
    for column in 0..70 {
        let found = term.multiplier * term.down.at(0, column) * term.up.at(0, 0);
        assert!((found / (1e6 * number(0, column)) - 1.0).abs() < 1e-3);
    }
}
