//! Whatever a listing in the disk cache says, a request gives its cold result.
#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use chaski::{DiskCache, Engine, EngineOptions, Model, Request, Sampling};
use chaski_fuzz::{Frame, sealed};
use tempfile::TempDir;

struct Case {
    model: Model,
    cold: String,
    /// Paths within the cache, and their bytes.
    files: Vec<(PathBuf, Vec<u8>)>,
}

fn generate(model: &Model, folder: &Path) -> String {
    let disk_cache = Some(DiskCache { folder: folder.into(), ..DiskCache::default() });
    let engine =
        Engine::with_options(model, EngineOptions { disk_cache, ..EngineOptions::default() }).unwrap();
    let request = Request::new((0..130).map(|index| 8 + index % 90).collect::<Vec<u32>>());
    let completion =
        engine.generate(Request { sampling: Some(Sampling::greedy()), max_tokens: Some(2), ..request });
    completion.unwrap().text
}

static CASES: LazyLock<[Case; 3]> = LazyLock::new(|| {
    ["llama", "gemma4", "qwen35"].map(|name| {
        let (model, folder) = (chaski_fuzz::twin(name), TempDir::new().unwrap());
        let cold = generate(&model, folder.path());
        let list = |folder: &Path| fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
        let file = |path: PathBuf| (path.strip_prefix(&folder).unwrap().to_owned(), fs::read(&path).unwrap());
        Case { files: list(folder.path()).flat_map(|own| list(&own)).map(file).collect(), model, cold }
    })
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, edits)) = input.split_first() else { return };
    let (case, folder) = (&CASES[usize::from(choice) % 3], TempDir::new().unwrap());
    for (name, bytes) in &case.files {
        let (path, is_listing) = (folder.path().join(name), name.extension().unwrap() == "tokens");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, if is_listing { sealed(Frame::of(bytes).edited(edits)) } else { bytes.clone() })
            .unwrap();
    }
    assert_eq!(generate(&case.model, folder.path()), case.cold);
});
