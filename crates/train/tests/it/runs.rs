//! Whole runs: their curves, their callbacks and their settings.

use std::ops::ControlFlow;

use chaski_formats::ModelFiles;
use chaski_train::{Dataset, Decay, Event, Example, History, Optimizer, Point, Settings, Trainer};

use crate::support::{
    assert_refused, counting, examples_in, finish, fixture, full, lora, open, trainer, twin, twin_path,
};

#[test]
fn curves_match_pefts_and_pytorchs_from_the_same_start() {
    for case in fixture("curves.json").as_array().unwrap() {
        let (name, is_lora) = (case["twin"].as_str().unwrap(), case["is_lora"] == true);
        let files = ModelFiles::open(twin_path(name).join("hf")).unwrap();
        let mut network = open(&files, &if is_lora { lora() } else { full() }).unwrap();
        network.edit_parameters(|name, values| {
            for (index, value) in values.iter_mut().enumerate().filter(|_| name.ends_with("lora_a")) {
                *value = ((index * 37 % 101) as f32 - 50.0) / 300.0;
            }
        });
        let shared = Settings {
            epochs: 5,
            batch_size: 2,
            accumulation: 2,
            warmup: Some(3),
            clip: 2.0,
            seed: None,
            ..Settings::default()
        };
        let settings = match is_lora {
            true => Settings { learning_rate: 0.01, weight_decay: 0.5, ..shared },
            false => Settings {
                learning_rate: 0.1,
                optimizer: Optimizer::Sgd { momentum: 0.9 },
                decay: Decay::Linear,
                ..shared
            },
        };
        let examples = examples_in(case).into_iter().collect();
        let events = finish(&mut Trainer::new(network, examples, Dataset::default(), settings).unwrap());
        assert_eq!(events.len(), 15);
        for (step, event) in events.into_iter().enumerate() {
            let Event::Step { point, gradient_norm, .. } = event else { panic!("nothing is held out") };
            let [loss, norm] = ["losses", "norms"].map(|key| case[key][step].as_f64().unwrap() as f32);
            println!("{name} {step}: {} {loss}, {gradient_norm} {norm}", point.loss);
            assert!((point.loss - loss).abs() < 2e-4 && (gradient_norm / norm - 1.0).abs() < 1e-3);
        }
    }
}

#[test]
fn held_out_accuracy_rises() {
    let settings = Settings { epochs: 15, learning_rate: 0.02, ..Settings::default() };
    let mut trainer = trainer(open(&twin("llama"), &lora()).unwrap(), settings);
    finish(&mut trainer);
    let [first, .., last] = trainer.history().evaluation[..] else { panic!("too few evaluations") };
    assert!(
        first.accuracy < 0.1 && last.accuracy > 0.6 && last.loss < first.loss / 2.0,
        "{first:?} {last:?}"
    );
}

#[test]
fn an_epoch_reports_its_steps_and_evaluations_and_can_be_broken_off() {
    let settings = Settings { steps: Some(7), batch_size: 5, evaluate_every: Some(3), ..Settings::default() };
    let mut trainer = trainer(open(&twin("llama"), &lora()).unwrap(), settings);
    let mut epoch = |last: &str| {
        let mut heard = Vec::new();
        let flow = trainer.epoch(|_, event| {
            heard.push(match event {
                Event::Step { point, .. } => format!("s{}", point.step),
                Event::Evaluation(point) => format!("e{}", point.step),
            });
            if heard[heard.len() - 1] == last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        (heard.join(" "), flow.unwrap().is_break())
    };
    assert_eq!(epoch("s3"), ("e0 s1 s2 s3".into(), true));
    assert_eq!(epoch(""), ("e3 s4 e4".into(), false));
    assert_eq!(epoch(""), ("s5 s6 e6 s7 e7".into(), false));
    assert_eq!(epoch(""), (String::new(), false));
}

#[test]
fn an_epoch_meets_each_example_once_in_an_order_of_its_own() {
    // Each example is known by its length.
    let examples = (2..10).map(|len| Example::new(vec![7; len], Some(1..len)).unwrap()).collect();
    let settings = Settings {
        epochs: 2,
        batch_size: 1,
        optimizer: Optimizer::Sgd { momentum: 0.0 },
        ..Settings::default()
    };
    let network = open(&twin("llama"), &lora()).unwrap();
    let events = finish(&mut Trainer::new(network, examples, Dataset::default(), settings).unwrap());
    let length = |event: &Event| if let Event::Step { tokens, .. } = event { *tokens } else { 0 };
    let mut lengths: Vec<_> = events.iter().map(length).collect();
    assert_ne!(lengths[..8], lengths[8..]);
    lengths.chunks_mut(8).for_each(<[_]>::sort_unstable);
    assert_eq!(lengths, [1, 2, 3, 4, 5, 6, 7, 8].repeat(2));
}

#[test]
fn bad_settings_and_examples_are_refused() {
    let start =
        |data, settings| Trainer::new(open(&twin("gpt2"), &lora())?, data, Dataset::default(), settings);
    let usual = Settings::default();
    for (settings, cause) in [
        (Settings { batch_size: 0, ..usual }, "batch size"),
        (Settings { steps: Some(0), ..usual }, "steps"),
        (Settings { learning_rate: f32::NAN, ..usual }, "learning rate"),
        (Settings { clip: -1.0, ..usual }, "clipping"),
        (Settings { optimizer: Optimizer::Sgd { momentum: 1.0 }, ..usual }, "momentum"),
    ] {
        assert_refused(start(counting(2), settings), &[cause]);
    }
    let one = |tokens| Example::new(tokens, Some(0..2)).into_iter().collect();
    assert_refused(start(Dataset::default(), usual), &["no examples"]);
    assert_refused(start(one(vec![1, 320]), usual), &["token 320"]);
    let long = Example::new(vec![1; 5000], Some(1..5000)).into_iter().collect();
    assert_refused(start(long, usual), &["4999 tokens", "positions"]);
    assert_refused(Example::new(vec![1, 2], Some(0..1)), &["no token to predict"]);
}

#[test]
fn a_run_that_diverges_stops_with_an_error() {
    let settings = Settings {
        learning_rate: 1e30,
        clip: 0.0,
        optimizer: Optimizer::Sgd { momentum: 0.0 },
        ..Settings::default()
    };
    let mut trainer = trainer(open(&twin("llama"), &lora()).unwrap(), settings);
    assert_refused(trainer.run(|_, _| ControlFlow::<()>::Continue(())), &["not finite", "learning rate"]);
}

#[test]
fn the_curve_puts_each_point_on_its_axes() {
    let points = |losses: &[(usize, f32)]| {
        losses.iter().map(|&(step, loss)| Point { step, loss, accuracy: 0.0 }).collect()
    };
    let svg = History { training: points(&[(1, 3.0), (2, 1.5)]), evaluation: points(&[(0, 3.0), (2, 0.0)]) }
        .to_svg();
    for part in
        [r#"points="378.0,40.0 696.0,196.0""#, r#"points="60.0,40.0 696.0,352.0""#, ">3.0<", ">held out<"]
    {
        assert!(svg.contains(part), "{part} is not in {svg}");
    }
    let long = History {
        training: points(&(1..100_000).map(|step| (step, 0.0)).collect::<Vec<_>>()),
        evaluation: vec![],
    };
    for svg in [long.to_svg(), History::default().to_svg()] {
        assert!(svg.len() < 20_000 && !svg.contains("NaN") && svg.ends_with("</svg>\n"));
    }
}
