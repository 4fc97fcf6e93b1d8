//! The prediction head that comes in a file of its own, named after its model.

use std::path::{Path, PathBuf};

/// Of some files, the head of a model's: `mtp-NAME-Q8_0.gguf` beside `NAME-Q4_K_M.gguf`. Of several,
/// the one whose name is most like the model's.
pub(crate) fn head_among<P: AsRef<Path> + Ord>(model: &Path, files: impl Iterator<Item = P>) -> Option<P> {
    let name = |path: &Path| Some(path.file_name()?.to_str()?.to_lowercase());
    let ours = name(model)?;
    let likeness = |file: &Path| {
        let theirs = name(file).filter(|_| file.parent() == model.parent())?;
        let named = theirs.strip_prefix("mtp-")?.strip_suffix(".gguf")?;
        let without_type = named.rsplit_once(['-', '.']).map_or(named, |(name, _)| name);
        ours.starts_with(without_type)
            .then(|| ours.bytes().zip(named.bytes()).take_while(|(a, b)| a == b).count())
    };
    files.filter_map(|file| Some((likeness(file.as_ref())?, file))).max().map(|(_, file)| file)
}

/// The file beside a model's that is named as its prediction head, if there is one.
pub fn head_beside(model: &Path) -> Option<PathBuf> {
    let siblings = model.with_file_name(".").read_dir().ok()?.flatten();
    head_among(model, siblings.map(|entry| model.with_file_name(entry.file_name())))
}
