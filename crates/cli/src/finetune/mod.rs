//! `chaski finetune`: trains an adapter or a whole model, and can be stopped at any moment.

mod args;
mod progress;

use std::fs;
use std::io::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use chaski::ModelInfo;
use chaski::train::{Base, DataReader, Event, SaveOptions, Settings, Trainer};
use indicatif::HumanCount;
use tempfile::NamedTempFile;

pub use self::args::FinetuneArgs;
use self::progress::Progress;
use crate::terminal::note;

const DEFAULT_CONTEXT: usize = 1024;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
/// By default, training runs at least this many times as long as its checkpoints take.
const WORK_PER_CHECKPOINT: u32 = 20;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn run(args: FinetuneArgs) -> Result<()> {
    let curve = args.curve.clone().unwrap_or_else(|| args.output.with_extension("loss.svg"));
    let checkpoint = args.output.with_added_extension("checkpoint");
    let settings = args.settings()?;
    let info = args.load.open(args.model.get())?;
    ensure!(curve != args.output && curve != checkpoint, "the curve needs a file of its own");
    [&args.output, &curve].into_iter().try_for_each(|path| check_output(path, &args, &info))?;

    let base = Base::new(&info)?;
    let mut trainer = prepare(&args, &info, &base, settings, &checkpoint)?;
    learn(&mut trainer, &checkpoint, args.checkpoint_every.map(usize::from))?;

    let options =
        SaveOptions { mix: args.weights.mix.unwrap_or(SaveOptions::default().mix), replace: args.force };
    if let Err(error) = base.save(trainer.network(), &args.output, options) {
        trainer.save_checkpoint(&checkpoint).with_context(|| error.to_string())?;
        return Err(anyhow!("{error}; the finished run is kept in {}", checkpoint.display()));
    }
    // The result must be on the disk before the only other copy of the work goes.
    fs::OpenOptions::new().append(true).open(&args.output).and_then(|file| file.sync_all())?;
    draw(&trainer, &curve, args.force).with_context(|| format!("cannot write {}", curve.display()))?;
    Trainer::remove_checkpoint(&checkpoint)?;
    note(format_args!("wrote {} and {}", args.output.display(), curve.display()));
    Ok(())
}

/// Finds out now, and not after hours, whether a result can be written.
fn check_output(path: &Path, args: &FinetuneArgs, info: &ModelInfo) -> Result<()> {
    let name = path.display();
    ensure!(!path.is_dir(), "{name} is a folder; give the name of a file");
    if let Ok(real) = path.canonicalize() {
        let mut inputs = [info.files().path(), &args.data].into_iter().chain(args.eval_data.as_deref());
        let is_input = inputs.any(|input| input.canonicalize().is_ok_and(|input| input == real));
        ensure!(!is_input, "{name} is one of the inputs; give another name");
    }
    ensure!(args.force || path.symlink_metadata().is_err(), "{name} exists; --force replaces it");
    tempfile::tempfile_in(folder_of(path)).with_context(|| format!("cannot write {name}"))?;
    Ok(())
}

fn folder_of(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}

fn prepare(
    args: &FinetuneArgs,
    info: &ModelInfo,
    base: &Base,
    settings: Settings,
    checkpoint: &Path,
) -> Result<Trainer> {
    let context = args.load.context().unwrap_or(DEFAULT_CONTEXT.min(info.description().trained_context));
    let reader = DataReader { raw: args.raw, ..base.reader(context) };
    let data = reader.read(&args.data)?;
    let (training, held_out) = match &args.eval_data {
        Some(path) => (data, reader.read(path)?),
        None => data.split(args.eval_split, args.seed)?,
    };
    let network = base.network(&args.network_options())?;
    for part in &args.weights.tensors {
        let is_used = network.parameters().iter().any(|parameter| args::is_part_of(part, &parameter.name));
        ensure!(
            is_used,
            "no tensor that can be trained has {part:?} in its name; `chaski inspect --tensors` lists them"
        );
    }
    let numbers: usize = network.parameters().iter().map(|parameter| parameter.values.len()).sum();
    let summary = format!(
        "training {} numbers on {} examples of {} tokens, with {} more held out",
        HumanCount(numbers as u64),
        HumanCount(training.examples().len() as u64),
        HumanCount(training.tokens() as u64),
        HumanCount(held_out.examples().len() as u64),
    );
    let mut trainer = Trainer::new(network, training, held_out, settings)?;
    if checkpoint.exists() && !args.restart {
        trainer.resume(checkpoint).map_err(|error| anyhow!("{error}; --restart starts afresh"))?;
        note(format_args!("going on from step {} in {}", trainer.steps_done(), checkpoint.display()));
    }
    note(summary);
    Ok(trainer)
}

/// Runs to the end, with a checkpoint now and then and on Ctrl-C.
fn learn(trainer: &mut Trainer, checkpoint: &Path, every: Option<usize>) -> Result<()> {
    let mut progress = Progress::new(trainer);
    let bar = progress.bar();
    ctrlc::set_handler(move || match INTERRUPTED.swap(true, Ordering::Relaxed) {
        true => std::process::exit(130),
        false => bar.suspend(|| note("stopping after this step; Ctrl-C again stops at once")),
    })
    .context("cannot catch Ctrl-C")?;
    let mut due = Instant::now() + CHECKPOINT_INTERVAL;
    let flow = trainer.run(|trainer, event| {
        progress.show(trainer, event);
        let (began, step) = (Instant::now(), trainer.steps_done());
        let is_interrupted = INTERRUPTED.load(Ordering::Relaxed) && !trainer.is_finished();
        let is_due = matches!(event, Event::Step { .. })
            && every.map_or(began >= due, |every| step.is_multiple_of(every));
        if is_due || is_interrupted {
            if let Err(error) = trainer.save_checkpoint(checkpoint) {
                return ControlFlow::Break(error.into());
            }
            due = Instant::now() + CHECKPOINT_INTERVAL.max(began.elapsed() * WORK_PER_CHECKPOINT);
        }
        progress.start_next();
        match is_interrupted {
            true => {
                ControlFlow::Break(anyhow!("interrupted at step {step}; the same command goes on from there"))
            }
            false => ControlFlow::Continue(()),
        }
    })?;
    progress.finish();
    flow.break_value().map_or(Ok(()), Err)
}

fn draw(trainer: &Trainer, path: &Path, replace: bool) -> Result<()> {
    let mut draft: NamedTempFile =
        tempfile::Builder::new().make_in(folder_of(path), |path| fs::File::create_new(path))?;
    draft.write_all(trainer.history().to_svg().as_bytes())?;
    if replace { draft.persist(path) } else { draft.persist_noclobber(path) }?;
    Ok(())
}
