//! A program that is cut among several back ends gives the bits of the whole.

use std::sync::Arc;

use chaski_program::{Backend, Composite, Cut, Op, Pass, Program, Value};

use crate::adapters::{cases, read, scaled};
use crate::heads::{guesses, headed, with_head};
use crate::oracle::{Expected, Start, cpu};
use crate::support::{build, forms, twin_names};

type Place = fn(&Pass, Value) -> usize;

const DEVICES: usize = 3;
const PLACES: [Place; 3] = [
    |pass, node| node.0 * DEVICES / pass.nodes.len(),
    // A break after every node, so that each value travels.
    |_, node| node.0 % DEVICES,
    |pass, node| usize::from(matches!(pass.nodes[node.0].op, Op::Experts { .. })),
];

fn on_cpus(place: Place) -> Box<Start> {
    Box::new(move |program| {
        let cut = Arc::new(Cut::new(program, DEVICES, place));
        let backends = cut.programs().iter().cloned().map(cpu).collect();
        Box::new(Composite::<dyn Backend>::new(cut, backends))
    })
}

fn assert_same_when_cut(expected: &Expected, program: &Program, name: &str) {
    let chunk = if program.main().causal { 7 } else { expected.tokens.len() };
    let rows = |start: &Start| expected.run(program.clone(), start, chunk, &|row| row % 15 < 3);
    let whole = rows(&cpu);
    for (index, place) in PLACES.into_iter().enumerate() {
        assert!(rows(&on_cpus(place)) == whole, "{name}, cut {index}");
    }
}

#[test]
fn every_twin_keeps_its_bits() {
    for name in twin_names() {
        assert_same_when_cut(&Expected::of_twin(&name), &build(&forms(&name)[0]).unwrap(), &name);
    }
}

#[test]
fn adapters_keep_their_bits() {
    for (case, expected) in cases() {
        let model = &forms(&expected.twin)[0];
        let program = build(model).unwrap();
        let adapter = read(case.join("peft"), model).unwrap().attach(&program).unwrap();
        assert_same_when_cut(&expected.under(vec![scaled(adapter, 0.5)]), &program, &expected.twin);
    }
}

#[test]
fn prediction_heads_keep_their_bits() {
    for (name, model, head) in headed() {
        let (program, tokens) = (with_head(&model, &head).unwrap(), &Expected::of_twin(name).tokens[..12]);
        let whole = guesses(program.clone(), tokens, &cpu);
        assert!(
            PLACES.iter().all(|&place| guesses(program.clone(), tokens, &on_cpus(place)) == whole),
            "{name}"
        );
    }
}

#[test]
fn a_device_holds_only_its_own_weights_and_cache() {
    let sizes = |program: &Program| {
        let layers: usize = program.cache.groups.iter().map(|group| group.layers.len()).sum();
        [program.matrices.len(), layers, program.cache.state_len]
    };
    let whole = Arc::new(build(&forms("qwen35moe")[0]).unwrap());
    let second_layer = |pass: &Pass, node: Value| usize::from(pass.nodes[node.0].name.starts_with("blk.1."));
    let cut = Cut::new(whole.clone(), 2, second_layer);
    let [rest, layer] = [0, 1].map(|device| sizes(&cut.programs()[device]));
    assert_eq!([0, 1, 2].map(|part| rest[part] + layer[part]), sizes(&whole));
    assert!(cut.programs()[1].matrices.iter().all(|matrix| matrix.name().starts_with("blk.1.")));
    assert!(layer[0] > 0 && layer[1] + layer[2] > 0);
}
