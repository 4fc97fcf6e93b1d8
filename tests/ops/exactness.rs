//! A row's bits depend on nothing but its own sequence.

use chaski_program::*;

use super::networks::{WIDTH, everything};
use super::support::*;

#[test]
fn chunks_threads_and_batch_mates_change_no_bit() {
    let (program, mut random) = (everything(), Random(1));
    let (inputs, other_inputs) = (random.numbers(330 * WIDTH, 1.0), random.numbers(200 * WIDTH, 1.0));
    for (variant, kv) in
        Variant::all().into_iter().flat_map(|variant| [(variant, KvType::F16), (variant, KvType::Q8_0)])
    {
        let whole = results(variant.start_with(&program, kv, 1, false), &program, &inputs, true);
        assert!(whole.iter().all(|x| x.is_finite()));

        let mut backend = variant.start_with(&program, kv, 1, false);
        let mut ours = Sequence::new(&mut backend, &program, 1, &inputs);
        let mut other = Sequence::new(&mut backend, &program, 0, &other_inputs);
        let mut found = Vec::new();
        while ours.remaining() > 0 {
            Variant::set_threads(&mut backend, [1, 2, 3, 7][random.below(4)]);
            let count = [1, 1, 1, 2, 3, 5, 17, 40][random.below(8)].min(ours.remaining());
            let mates = random.below(9).min(other.remaining());
            let mut feeds = [(&mut other, mates), (&mut ours, count)];
            let results = step(&mut backend, &mut feeds[usize::from(mates == 0)..], true, &mut NoHooks);
            found.extend(results.unwrap().pop().unwrap());
        }
        assert!(bits(&found) == bits(&whole), "{variant:?} with {kv:?}");
    }
}

#[derive(Default)]
struct Watcher {
    seen: Vec<(String, Vec<f32>)>,
    abort_after: Option<usize>,
}

impl Hooks for Watcher {
    fn abort(&mut self) -> bool {
        self.abort_after.is_some_and(|count| self.seen.len() >= count)
    }

    fn observes(&self) -> bool {
        true
    }

    fn observe(&mut self, node: &Node, rows: &[f32]) {
        self.seen.push((node.name.clone(), rows.to_vec()));
    }
}

#[test]
fn watching_or_aborting_a_step_changes_no_bit() {
    let Some(&variant) = Variant::all().first() else { return };
    let (program, inputs) = (everything(), Random(2).numbers(9 * WIDTH, 1.0));
    let (mut backend, mut watcher) =
        (variant.start(&program), Watcher { abort_after: Some(30), ..Default::default() });
    let mut sequence = Sequence::new(&mut backend, &program, 0, &inputs);
    let aborted = step(&mut backend, &mut [(&mut sequence, 9)], true, &mut watcher);
    assert!(matches!(aborted, Err(RunError::Aborted)));

    let mut watcher = Watcher::default();
    let found = step(&mut backend, &mut [(&mut sequence, 9)], true, &mut watcher).unwrap().remove(0);
    assert_eq!(bits(&found), bits(&results(variant.start(&program), &program, &inputs, true)));

    let (mut reference, mut expected) = (Reference::new(program.clone()), Watcher::default());
    let mut sequence = Sequence::new(&mut reference, &program, 0, &inputs);
    step(&mut reference, &mut [(&mut sequence, 9)], true, &mut expected).unwrap();
    assert_eq!(watcher.seen.len(), program.main().nodes.len());
    for ((name, found), (expected_name, expected)) in watcher.seen.iter().zip(&expected.seen).take(30) {
        assert_eq!(name, expected_name);
        assert_near(found, expected, 0.15, name);
    }
}
