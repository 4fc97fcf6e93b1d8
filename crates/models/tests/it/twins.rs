//! Every architecture against its oracle.

use std::collections::BTreeSet;

use chaski_formats::ModelFiles;

use crate::oracle::{CPU_TOLERANCE, Expected, Start, TOLERANCE, cpu, reference};
use crate::sequence::{Piece, Rows, Sequence};
use crate::support::{build, forms, twin_names};

fn assert_all_within(tolerance: f32, start: &Start) {
    let mut far = Vec::new();
    for name in twin_names() {
        let expected = Expected::of_twin(&name);
        for form in forms(&name) {
            let (distance, form) = (expected.distance(&form, start), form.file_name().unwrap());
            println!("{distance:.6} {name} {}", form.display());
            if distance > tolerance + expected.oracle_error {
                far.push(format!("{name} {}: {distance}", form.display()));
            }
        }
    }
    assert!(far.is_empty(), "{far:#?}");
}

#[test]
fn both_forms_match_the_oracle_on_the_reference() {
    assert_all_within(TOLERANCE, &reference);
}

#[test]
fn both_forms_match_the_oracle_on_the_cpu() {
    assert_all_within(CPU_TOLERANCE, &cpu);
}

#[test]
fn chunks_and_fewer_outputs_change_no_row() {
    // This leaves some chunks no outputs, and others some in a row and some apart.
    let wanted = |row: usize| [0, 1, 3].contains(&(row % 15));
    for name in twin_names() {
        let (expected, program) = (Expected::of_twin(&name), build(&forms(&name)[0]).unwrap());
        let whole = expected.tokens.len();
        let chunk = if program.main().causal { 7 } else { whole };
        let all = expected.run(program.clone(), &cpu, whole, &|_| true);
        let some = expected.run(program, &cpu, chunk, &wanted);
        let kept = |rows: Vec<Vec<f32>>| -> Vec<_> {
            rows.into_iter().enumerate().filter_map(|(row, numbers)| wanted(row).then_some(numbers)).collect()
        };
        assert_eq!(Rows { hidden: kept(all.hidden), logits: kept(all.logits) }, some, "{name}");
    }
}

#[test]
fn outputs_come_in_the_order_asked_for() {
    let (tokens, program) = (Expected::of_twin("gemma4").tokens, build(&forms("gemma4")[0]).unwrap());
    let logits = |outputs: &[usize]| {
        let mut rows = Rows::default();
        Sequence::new(program.clone(), &cpu).run(Piece::at(0, &tokens, outputs), &mut rows);
        rows.logits
    };
    let (all, shuffled) = (logits(&(0..tokens.len()).collect::<Vec<_>>()), [40, 41, 3, 3, 4, 39, 0]);
    assert_eq!(logits(&shuffled), shuffled.map(|row| all[row].clone()));
}

#[test]
fn every_architecture_has_a_twin() {
    let architecture = |name: &String| {
        chaski_models::describe(&ModelFiles::open(&forms(name)[0]).unwrap()).unwrap().architecture
    };
    let covered: BTreeSet<_> = twin_names().iter().map(architecture).collect();
    assert_eq!(covered, chaski_models::architectures().collect());
}
