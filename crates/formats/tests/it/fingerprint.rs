use std::fs::File;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use chaski_formats::{ModelFiles, OpenOptions};
use tempfile::tempdir;

use crate::support::{safetensors_vector, write};

/// Enough weights that the file is sampled.
const LARGE: usize = 5 << 20;

fn fingerprint(weights: &[f32], changed_at: u64, config: &str) -> [u8; 32] {
    let folder = tempdir().unwrap();
    write(&folder, "config.json", config);
    date(&write(&folder, "model.safetensors", safetensors_vector("w", weights)), changed_at);
    let [mapped, read] =
        [true, false].map(|mmap| ModelFiles::open_with(&folder, OpenOptions { mmap }).unwrap().fingerprint());
    assert_eq!(mapped, read);
    mapped
}

fn date(path: &Path, seconds: u64) {
    File::options()
        .write(true)
        .open(path)
        .unwrap()
        .set_modified(UNIX_EPOCH + Duration::from_secs(seconds))
        .unwrap();
}

#[test]
fn a_small_model_is_known_by_all_its_bytes_and_its_config() {
    let mut weights = vec![0.0; 100_000];
    let original = fingerprint(&weights, 1, "{}");
    assert_eq!(fingerprint(&weights, 2, "{}"), original);
    assert_ne!(fingerprint(&weights, 1, r#"{"rope_theta": 5}"#), original);
    weights[54_321] = 1.0;
    assert_ne!(fingerprint(&weights, 1, "{}"), original);
}

#[test]
fn large_models_with_equal_headers_differ() {
    let mut weights = vec![0.0; LARGE];
    let original = fingerprint(&weights, 1, "{}");
    assert_eq!(fingerprint(&weights, 1, "{}"), original, "a copy that keeps its date");
    weights[2000] = 1.0;
    assert_ne!(fingerprint(&weights, 2, "{}"), original, "one weight edited");
    weights[LARGE / 2..][..LARGE / 100].fill(1.0);
    assert_ne!(fingerprint(&weights, 1, "{}"), original, "a fine-tune with the same date");
}

#[cfg(unix)]
#[test]
fn a_large_model_in_the_hubs_cache_is_known_by_its_checksum_not_its_date() {
    let bytes = safetensors_vector("w", &vec![0.0; LARGE]);
    let cached = |checksum: &str, changed_at| {
        let folder = tempdir().unwrap();
        let blob = write(&folder, &format!("blobs/{}", checksum.repeat(64)), &bytes);
        date(&blob, changed_at);
        std::os::unix::fs::symlink(blob, folder.path().join("model.safetensors")).unwrap();
        ModelFiles::open(&folder).unwrap().fingerprint()
    };
    assert_eq!(cached("a", 1), cached("a", 2));
    assert_ne!(cached("a", 1), cached("b", 1));
}
