use std::path::PathBuf;

use chaski_formats::ModelFiles;
use chaski_text::Tokenizer;

/// A folder of public test files, which are not in the repository.
pub fn cases(folder: &str) -> Option<PathBuf> {
    let root = std::env::var_os("CHASKI_CASES");
    if root.is_none() {
        eprintln!("skipped: CHASKI_CASES is not set");
    }
    Some(PathBuf::from(root?).join(folder))
}

pub fn public_vocabulary(name: &str) -> Option<Tokenizer> {
    let files = ModelFiles::open(cases("vocab")?.join(format!("ggml-vocab-{name}.gguf"))).unwrap();
    Some(Tokenizer::load(&files).unwrap())
}
