//! Every architecture against its oracle.

use std::collections::BTreeSet;

use chaski_formats::ModelFiles;

use crate::oracle::{CPU_TOLERANCE, Expected, Start, TOLERANCE, cpu, reference};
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
    for name in twin_names() {
        let (expected, program) = (Expected::of_twin(&name), build(&forms(&name)[0]).unwrap());
        let whole = expected.tokens.len();
        let chunk = if program.main().causal { 7 } else { whole };
        let all = expected.run(program.clone(), &cpu, whole, &|_| true);
        let some = expected.run(program, &cpu, chunk, &|row| row % 9 == 0);
        assert!(all.hidden.iter().step_by(9).eq(&some.hidden), "{name}");
        assert!(all.logits.iter().step_by(9).eq(&some.logits), "{name}");
    }
}

#[test]
fn every_architecture_has_a_twin() {
    let architecture = |name: &String| {
        chaski_models::describe(&ModelFiles::open(&forms(name)[0]).unwrap()).unwrap().architecture
    };
    let covered: BTreeSet<_> = twin_names().iter().map(architecture).collect();
    assert_eq!(covered, chaski_models::architectures().collect());
}
