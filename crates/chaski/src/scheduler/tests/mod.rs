//! The scheduler and the block manager, against a model of the cache.

mod rig;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::rig::{BLOCK_BYTES, Rig, Script, Shape, hash};
use super::{Ending, Limits};

const LIMITS: Limits = Limits { parallel: 8, batch: 256, shared_batch: 64, causal: true };
const SHAPES: [Shape; 4] = [Shape::Dense, Shape::Windowed(8), Shape::Recurrent, Shape::EncoderDecoder];

/// The first `shared` tokens of one text, then `own` more that depend on `seed`.
fn prompt(shared: usize, own: usize, seed: usize) -> Vec<u32> {
    let token = |index: usize| if index < shared { hash(index) % 3 } else { 3 + seed as u64 };
    (0..shared + own).map(|index| token(index) as u32).collect()
}

#[derive(Clone, Debug)]
enum Action {
    Submit {
        prompt: Vec<u32>,
        caller: bool,
        point: usize,
        writes: usize,
        guesses: (usize, usize),
        shifts: bool,
    },
    Turns(usize),
    FailedTurn,
    Cancel(usize),
}

fn action() -> impl Strategy<Value = Action> {
    let prompt =
        (0..200usize, 1..70usize, 0..3usize).prop_map(|(shared, own, seed)| prompt(shared, own, seed));
    let submit = (
        prompt,
        prop::bool::weighted(0.2),
        0..200usize,
        1..90usize,
        (0..5usize, 0..5usize),
        prop::bool::weighted(0.2),
    );
    prop_oneof![
        6 => submit.prop_map(|(prompt, caller, point, writes, guesses, shifts)| {
            Action::Submit { prompt, caller, point, writes, guesses, shifts }
        }),
        4 => (1..30usize).prop_map(Action::Turns),
        1 => Just(Action::FailedTurn),
        1 => any::<usize>().prop_map(Action::Cancel),
    ]
}

fn shape() -> impl Strategy<Value = Shape> {
    prop_oneof![prop::sample::select(&SHAPES[..]), (1..150usize).prop_map(Shape::Windowed)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_job_reads_its_own_cells_and_ends(
        shape in shape(),
        spare in 0..12usize,
        cap in prop::option::of(0..8usize),
        (parallel, batch, shared_batch) in (1..6usize, 5..130usize, 5..130usize),
        actions in prop::collection::vec(action(), 1..24),
    ) {
        // Just enough for the longest job alone.
        let least = match shape {
            Shape::Dense => 6,
            Shape::Windowed(_) => 12,
            Shape::Recurrent | Shape::EncoderDecoder => 8,
        };
        let limits = Limits { parallel, batch, shared_batch: shared_batch.min(batch), causal: true };
        let mut rig = Rig::new(shape, least + spare, cap, limits);
        let mut submitted = 0;
        for action in actions {
            match action {
                Action::Submit { prompt, caller, point, writes, guesses, shifts } => {
                    let script = Script { to_write: writes, guesses, shift_at: shifts.then_some(prompt.len() + 20) };
                    rig.submit(&prompt, if caller { "other" } else { "" }, script).branch_points.push(point);
                    submitted += 1;
                }
                Action::Turns(count) => (0..count).for_each(|_| rig.turn(false)),
                Action::FailedTurn => rig.turn(true),
                Action::Cancel(index) => {
                    let count = rig.scheduler.jobs.len().max(1);
                    rig.scheduler.jobs.iter_mut().skip(index % count).take(1).for_each(|job| job.text.ending = Some(Ending::Done));
                }
            }
        }
        rig.finish();

        prop_assert_eq!(rig.ended.len(), submitted);
        prop_assert!(rig.ended.iter().all(|job| job.text.ending != Some(Ending::OutOfMemory)));
        let scheduler = &mut rig.scheduler;
        prop_assert_eq!(scheduler.blocks.live_bytes(), 0);
        prop_assert!(cap.is_none_or(|cap| scheduler.blocks.kept_bytes() <= cap * BLOCK_BYTES));
        scheduler.prefixes.clear(&mut scheduler.blocks);
        scheduler.blocks.free_spares();
        prop_assert!(scheduler.blocks.store.0.is_empty(), "blocks leaked");
    }
}

#[test]
fn prompts_that_arrive_together_compute_what_they_share_once() {
    for shape in [Shape::Dense, Shape::Windowed(8), Shape::Recurrent] {
        let mut rig = Rig::new(shape, 100, None, LIMITS);
        for seed in 0..5 {
            rig.submit(&prompt(301, 20, seed), "", Script::writing(1));
        }
        assert_eq!(rig.finish(), 301 + 5 * 20, "{shape:?}");
    }
}

#[test]
fn samples_of_an_encoder_decoder_share_its_encoder_pass() {
    let mut rig = Rig::new(Shape::EncoderDecoder, 100, None, LIMITS);
    for _ in 0..3 {
        rig.submit(&prompt(90, 0, 0), "", Script::writing(1));
    }
    assert_eq!(rig.finish(), 90 + 3);
}

#[test]
fn callers_share_nothing() {
    for shape in SHAPES {
        let mut rig = Rig::new(shape, 100, None, LIMITS);
        for caller in ["a", "b", "c"] {
            rig.submit(&prompt(100, 0, 0), caller, Script::writing(1));
            if caller != "a" {
                rig.finish();
            }
        }
        assert!(rig.ended.iter().all(|job| job.reused == Some(0)), "{shape:?}");
    }
}

#[test]
fn a_long_prompt_takes_small_steps_only_while_a_stream_waits() {
    let mut rig = Rig::new(Shape::Dense, 100, None, LIMITS);
    rig.submit(&prompt(0, 5, 0), "", Script::writing(4));
    rig.turn(false);
    rig.submit(&prompt(0, 3 * 63 + 300, 1), "", Script::writing(1));
    rig.finish();
    assert_eq!(rig.steps, [5, 64, 64, 64, 256, 44]);
}

#[test]
fn a_question_does_not_wait_for_a_book() {
    let mut rig = Rig::new(Shape::Dense, 100, None, LIMITS);
    rig.submit(&prompt(0, 3000, 0), "", Script::writing(1));
    rig.submit(&prompt(0, 30, 1), "", Script::writing(1));
    rig.turn(false);
    assert_eq!((rig.steps[0], rig.ended[0].text.tokens.len()), (256, 31));
}

#[test]
fn a_window_holds_only_its_pages() {
    let mut rig = Rig::new(Shape::Windowed(8), 100, None, Limits { batch: 32, ..LIMITS });
    rig.submit(&prompt(640, 0, 0), "", Script::writing(641));
    while !rig.scheduler.jobs.is_empty() {
        rig.turn(false);
        let full_pages = rig.scheduler.jobs.first().map_or(20, |job| job.fed().len().div_ceil(64));
        assert!(rig.scheduler.blocks.store.0.len() <= full_pages + 2);
    }
}

#[test]
fn a_fork_in_the_road_that_had_no_snapshot_gets_one() {
    for shape in [Shape::Windowed(8), Shape::Recurrent] {
        let mut rig = Rig::new(shape, 100, None, LIMITS);
        let rows = [0, 1, 2].map(|seed| {
            rig.submit(&prompt(100, 200, seed), "", Script::writing(1));
            rig.finish()
        });
        assert_eq!(rows, [300, 300, 200], "{shape:?}");
    }
}

#[test]
fn eviction_takes_the_tail_of_what_was_used_least_recently() {
    let mut rig = Rig::new(Shape::Dense, 100, Some(7), LIMITS);
    let rows = [0, 1, 0, 2, 0, 1].map(|seed| {
        rig.submit(&prompt(0, 192, seed), "", Script::writing(1));
        rig.finish()
    });
    assert_eq!(rows, [192, 192, 1, 192, 1, 128]);
}

#[test]
fn right_guesses_save_steps_and_wrong_ones_cost_none() {
    for shape in [Shape::Dense, Shape::Windowed(8), Shape::Recurrent] {
        let runs = [(0, 0), (3, 3), (3, 0)].map(|guesses| {
            let mut rig = Rig::new(shape, 100, None, LIMITS);
            rig.submit(&prompt(60, 0, 0), "", Script { guesses, ..Script::writing(9) });
            rig.finish();
            (rig.steps.len(), rig.ended.remove(0).text.tokens)
        });
        assert_eq!([runs[0].0, runs[1].0, runs[2].0], [9, 3, 9], "{shape:?}");
        assert!(runs.iter().all(|run| run.1 == runs[0].1));
    }
}

#[test]
fn after_a_failed_step_each_job_runs_alone_until_the_culprit_shows() {
    let mut rig = Rig::new(Shape::Recurrent, 100, None, LIMITS);
    for seed in 0..3 {
        rig.submit(&prompt(0, 10, seed), "", Script::writing(2));
    }
    [true, false, true].into_iter().for_each(|fails| rig.turn(fails));
    rig.finish();
    assert_eq!(rig.steps, [30, 10, 10, 10, 2]);
    let endings: Vec<_> =
        rig.ended.iter().map(|job| (job.text.tokens[0], job.text.ending.unwrap())).collect();
    assert_eq!(endings, [(4, Ending::Spoiled), (3, Ending::Done), (5, Ending::Done)]);
}

#[test]
fn a_job_that_cannot_fit_alone_fails_and_the_next_runs() {
    let mut rig = Rig::new(Shape::Dense, 2, None, LIMITS);
    rig.submit(&prompt(0, 129, 0), "", Script::writing(1));
    rig.submit(&prompt(0, 128, 1), "", Script::writing(1));
    rig.finish();
    let endings: Vec<_> = rig.ended.iter().map(|job| job.text.ending.unwrap()).collect();
    assert_eq!(endings, [Ending::OutOfMemory, Ending::Done]);
}
