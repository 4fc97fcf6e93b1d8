//! Times four workloads with and without speculation, interleaved in one engine, and checks that
//! each pair of replies is the same.
//!
//! `cargo run --release --example speculation_speed -- MODEL [--draft MODEL] [--rounds N] [--only NAME]`

use std::error::Error;
use std::time::Instant;

use chaski::{
    Chat, Constraint, Engine, EngineOptions, Grammar, Message, Model, Request, Sampling, Speculation,
};

const SUBJECTS: [&str; 7] = ["salt", "lighthouses", "wool", "canals", "glass", "orchards", "postal services"];
const CODE: [&str; 3] = [
    include_str!("../src/pooling.rs"),
    include_str!("../src/step_rows.rs"),
    include_str!("../src/system/cpu_set.rs"),
];
const PEOPLE: &str = r#"{"type": "array", "minItems": 4, "maxItems": 4, "items": {"type": "object",
    "properties": {"name": {"type": "string", "maxLength": 40}, "known_for": {"type": "string", "maxLength": 40}},
    "required": ["name", "known_for"], "additionalProperties": false}}"#;

fn ask(text: String, tokens: usize, sampling: Sampling) -> Request {
    let request = Request::new(Chat::new([Message::user(text)]));
    Request { max_tokens: Some(tokens), sampling: Some(sampling), ..request }
}

fn essay(number: usize, tokens: usize) -> Request {
    let sampling = Sampling { temperature: 0.7, seed: Some(number as u64), ..Sampling::default() };
    let text = format!("Write a long essay on the history of {}.", SUBJECTS[number % SUBJECTS.len()]);
    Request { ignore_eos: true, ..ask(text, tokens, sampling) }
}

/// The requests that a workload sends at once.
fn workload(name: &str, round: usize, model: &Model) -> Result<Vec<Request>, Box<dyn Error>> {
    Ok(match name {
        "prose" => vec![essay(round, 96)],
        "crowd" => (0..16).map(|client| essay(16 * round + client, 24)).collect(),
        "edit" => {
            let code: Vec<_> = CODE[round % CODE.len()].lines().skip(4).take(18).collect();
            let text = format!(
                "Rewrite this code with better names, and change nothing else.\n```rust\n{}\n```",
                code.join("\n")
            );
            vec![ask(text, 128, Sampling::greedy())]
        }
        "json" => {
            let grammar = Grammar::JsonSchema(serde_json::from_str(PEOPLE)?);
            let text =
                format!("List four people in the history of {}, as JSON.", SUBJECTS[round % SUBJECTS.len()]);
            vec![Request {
                constraint: Some(Constraint::new(model.tokenizer(), &grammar)?),
                ..ask(text, 400, Sampling::greedy())
            }]
        }
        _ => return Err("the workloads are prose, edit, json and crowd".into()),
    })
}

#[derive(Default)]
struct Tally {
    tokens: Vec<u32>,
    seconds: f64,
    drafted: usize,
    accepted: usize,
}

impl Tally {
    /// Times requests from when the first of them has its first token. No run sees another's reply.
    fn run(&mut self, engine: &Engine, requests: &[Request], speculate: bool) -> chaski::Result<()> {
        engine.clear_cache()?;
        let began = Instant::now();
        let streams = requests.iter().map(|request| engine.submit(Request { speculate, ..request.clone() }));
        let mut waited = f64::INFINITY;
        for stream in streams.collect::<Result<Vec<_>, _>>()? {
            let done = stream.completions()?.remove(0);
            waited = waited.min((done.finish.timings.queued + done.finish.timings.prompt).as_secs_f64());
            self.tokens.extend(done.tokens.iter().map(|token| token.id));
            self.drafted += done.finish.timings.drafted_tokens;
            self.accepted += done.finish.timings.accepted_tokens;
        }
        self.seconds += began.elapsed().as_secs_f64() - waited;
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let flag = |name: &str| std::env::args().skip_while(|word| word != name).nth(1);
    let model = Model::load(std::env::args().nth(1).ok_or("give MODEL")?)?;
    let speculation =
        Speculation { draft_model: flag("--draft").map(Model::load).transpose()?, ..Speculation::default() };
    let engine = Engine::with_options(&model, EngineOptions { speculation, ..EngineOptions::default() })?;
    let rounds = flag("--rounds").map_or(Ok(4), |rounds| rounds.parse())?;
    engine.generate(essay(0, 4))?;

    println!("workload  tok/s off   tok/s on  ratio  guesses right");
    for name in flag("--only").unwrap_or("prose,edit,json,crowd".into()).split(',') {
        let mut tallies = [Tally::default(), Tally::default()];
        for round in 0..rounds {
            let requests = workload(name, round, &model)?;
            for side in [round % 2, 1 - round % 2] {
                tallies[side].run(&engine, &requests, side == 1)?;
            }
        }
        assert_eq!(tallies[0].tokens, tallies[1].tokens, "speculation changed a reply");
        let [off, on] = tallies.each_ref().map(|tally| tally.tokens.len() as f64 / tally.seconds);
        println!(
            "{name:8} {off:10.1} {on:10.1} {:6.2}  {} of {}",
            on / off,
            tallies[1].accepted,
            tallies[1].drafted
        );
    }
    Ok(())
}
