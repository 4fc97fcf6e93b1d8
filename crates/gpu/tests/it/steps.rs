//! What a step costs: the numbers that come back, and the dispatches.

use std::sync::Arc;

use chaski_formats::{Tensor, WeightType};
use chaski_program::*;

use crate::ops::networks::{self, WIDTH, linear};
use crate::ops::support::*;

#[test]
fn the_best_logits_are_those_that_sorting_finds() {
    const VOCABULARY: usize = 9000;
    let Some(variant) = Variant::preferred() else { return };
    let mut builder = Builder::default();
    let table = builder.matrix(Tensor::from_f32("input", &[1, VOCABULARY], &[0.0; VOCABULARY]));
    let input = builder.push(Op::Embed { table, by: Lookup::Input });
    let hidden = builder.select(input, Rows::Outputs);
    let logits = builder.select(hidden, Rows::Logits);
    builder.end_pass(Role::Main, true, hidden, Some(logits));
    let mut backend = variant.start(&Arc::new(builder.finish().unwrap()));

    // The second row is all ties, and the third has none but zeros and what lies below them.
    let mut inputs = Random(1).numbers(3 * VOCABULARY, 20.0);
    inputs[VOCABULARY..].iter_mut().for_each(|x| *x = x.round());
    inputs[2 * VOCABULARY..].iter_mut().for_each(|x| *x = if *x > 0.0 { f32::NEG_INFINITY } else { *x });
    (inputs[4000], inputs[77], inputs[VOCABULARY - 1], inputs[2 * VOCABULARY]) =
        (-f32::NAN, f32::INFINITY, 99.0, 0.0);
    let runs = [Run {
        rows: 0..3,
        first_cell: 0,
        pages: &[],
        state: None,
        trail: &[],
        encoder_cells: 0,
        adapters: &[],
    }];
    for (count, among) in [(1, VOCABULARY), (40, VOCABULARY - 1), (Top::MAX, VOCABULARY), (5, 5)] {
        let step = Step {
            logits: 3,
            top: Some(Top { count, among }),
            ..embedded(&inputs, &[0, 1, 2], &runs, &[0, 1, 2])
        };
        let outputs = backend.run(&step, &mut NoHooks).unwrap();
        let best = |row: &[f32]| {
            let ranked = |(token, &logit): (u32, &f32)| Ranked {
                token,
                logit: if logit.is_nan() { f32::INFINITY } else { logit },
            };
            let mut all: Vec<_> = (0..).zip(&row[..among]).map(ranked).collect();
            all.sort_by(|a, b| b.logit.partial_cmp(&a.logit).unwrap());
            all.into_iter().take(count)
        };
        assert!(outputs.logits.is_empty());
        assert_eq!(
            outputs.top,
            inputs.chunks(VOCABULARY).flat_map(best).collect::<Vec<_>>(),
            "{count} of {among}"
        );
    }
}

#[test]
fn a_llama_layer_takes_ten_dispatches_for_a_token() {
    let Some(variant) = Variant::preferred() else { return };
    let dispatches = |layers: usize| {
        let random = &mut Random(1);
        let program = program(WIDTH, |builder, mut x| {
            for _ in 0..layers {
                let input = networks::norm(builder, x, WIDTH);
                let [query, key, value] =
                    [WIDTH, 64, 64].map(|rows| linear(builder, random, input, WeightType::Q4_K, rows));
                let layer = networks::rotating_layer(builder, 1, 64, 64);
                let [query, key] =
                    [query, key].map(|input| builder.push(Op::Rope { input, rope: layer.rope.unwrap() }));
                let slot = builder.kv_slot(Retention::All, layer);
                builder.push(Op::StoreKv { key, value, slot });
                let heads = builder.push(Op::Attention { query, slot, attention: Attention::default() });
                let mixed = linear(builder, random, heads, WeightType::Q4_K, WIDTH);
                x = builder.add(x, mixed);
                let input = networks::norm(builder, x, WIDTH);
                let [gate, up] = [(); 2].map(|()| linear(builder, random, input, WeightType::Q4_K, WIDTH));
                let inner = builder.gate(Activation::Silu, gate, up);
                let fed = linear(builder, random, inner, WeightType::Q4_K, WIDTH);
                x = builder.add(x, fed);
            }
            x
        });
        let (mut backend, inputs) = (variant.start(&program), random.numbers(WIDTH, 1.0));
        let mut sequence = Sequence::new(&mut backend, &program, 0, &inputs);
        feed(&mut backend, &mut sequence, 1);
        backend.dispatches()
    };
    assert_eq!(dispatches(2) - dispatches(1), 10);
}
