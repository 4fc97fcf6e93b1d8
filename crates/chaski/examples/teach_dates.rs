//! Teaches SmolLM2-135M-Instruct Q8_0 to rewrite dates, and tries it on some that it never saw.
//!
//! `cargo run --release --example teach_dates [MODEL [ADAPTER.gguf]]`

use std::ops::ControlFlow;
use std::time::Instant;

use chaski::train::{Base, Dataset, Event, NetworkOptions, SaveOptions, Settings, Trainer};
use chaski::{Adapter, Adapters, Chat, Engine, Message, ModelInfo, Request, Sampling};

const MONTHS: &str = "January February March April May June July August September October November December";
const TAUGHT: usize = 160;
const HELD_OUT: usize = 40;

/// A question and its answer. No two indexes give the same date.
fn date(index: usize) -> (Message, String) {
    let mixed = (index + 1) * 7919 % (28 * 12 * 130);
    let (day, month, year) = (mixed % 28 + 1, mixed / 28 % 12, 1900 + mixed / 28 / 12);
    let name = MONTHS.split(' ').nth(month).unwrap_or_default();
    let written = match index % 3 {
        0 => format!("{name} {day}, {year}"),
        1 => format!("{day} {name} {year}"),
        _ => format!("{} {day} {year}", &name[..3]),
    };
    (Message::user(format!("Write as YYYY-MM-DD: {written}")), format!("{year}-{:02}-{day:02}", month + 1))
}

/// Says how many held-out replies hold the right date.
fn examine(engine: &Engine, adapters: Option<Adapters>, when: &str) -> chaski::Result<()> {
    let ask = |(question, answer)| {
        let (sampling, adapters) = (Some(Sampling::greedy()), adapters.clone());
        let request =
            Request { sampling, adapters, max_tokens: Some(32), ..Request::new(Chat::new([question])) };
        Ok((engine.submit(request)?, answer))
    };
    let asked: chaski::Result<Vec<_>> = (TAUGHT..TAUGHT + HELD_OUT).map(date).map(ask).collect();
    let (mut right, mut reply) = (0, String::new());
    for (stream, answer) in asked? {
        reply = stream.completions()?.remove(0).text;
        right += usize::from(reply.contains(&answer));
    }
    println!(
        "{when}: {right} of {HELD_OUT} right; {:?} gets {reply:?}",
        date(TAUGHT + HELD_OUT - 1).0.content
    );
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut words = std::env::args().skip(1);
    let info =
        ModelInfo::open(words.next().as_deref().unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"))?;
    let (base, engine) = (Base::new(&info)?, Engine::new(&info.load()?)?);
    examine(&engine, None, "before")?;

    let examples = |dates: std::ops::Range<usize>| {
        let chats =
            dates.map(date).map(|(question, answer)| Chat::new([question, Message::assistant(answer)]));
        let examples: Result<Vec<_>, _> = chats.map(|chat| base.reader(128).chat(&chat)).collect();
        examples.map(|examples| examples.into_iter().flatten().collect::<Dataset>())
    };
    let (began, settings) =
        (Instant::now(), Settings { epochs: 2, learning_rate: 1e-3, ..Settings::default() });
    let network = base.network(&NetworkOptions::default())?;
    let mut trainer =
        Trainer::new(network, examples(0..TAUGHT)?, examples(TAUGHT..TAUGHT + HELD_OUT)?, settings)?;
    let _ = trainer.run(|_, event| {
        if let Event::Evaluation(point) = event {
            println!(
                "step {}: held-out loss {:.3}, {:.1}% of tokens right",
                point.step,
                point.loss,
                100.0 * point.accuracy
            );
        }
        ControlFlow::<()>::Continue(())
    })?;
    println!("trained in {:.0?}", began.elapsed());

    let lora = trainer.network().lora().ok_or("the default method is LoRA")?;
    examine(&engine, Some(Adapter::from_lora(&info, &lora)?.into()), "after")?;
    if let Some(path) = words.next() {
        base.save(trainer.network(), path, SaveOptions::default())?;
    }
    Ok(())
}
