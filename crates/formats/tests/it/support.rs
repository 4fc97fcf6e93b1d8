use std::fmt::Debug;
use std::path::{Path, PathBuf};

use chaski_formats::{ModelFiles, Result};
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

/// A file that scripts/make_file_fixtures.py wrote.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/files").join(name)
}

pub fn fixture_bytes(name: &str) -> Vec<u8> {
    std::fs::read(fixture(name)).unwrap()
}

/// The weights of every fixture tensor.
pub fn ramp(len: usize) -> Vec<f32> {
    (0..len).map(|i| (i as f32 - 20.0) / 4.0).collect()
}

/// Checks the three tensors that the fixtures share.
#[track_caller]
pub fn assert_fixture_tensors(files: &ModelFiles) {
    for (name, shape) in [("vector", &[5][..]), ("matrix", &[3, 7]), ("cube", &[2, 3, 4])] {
        let tensor = files.tensor(name).unwrap().unwrap();
        assert_eq!(tensor.shape(), shape);
        assert_eq!(tensor.to_f32(), ramp(shape.iter().product()), "{name}");
    }
    assert!(files.tensor("absent").unwrap().is_none());
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, phrases: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(!message.contains('\n'), "{message}");
    for phrase in phrases {
        assert!(message.contains(phrase), "{message:?} lacks {phrase:?}");
    }
}

pub fn write(folder: impl AsRef<Path>, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.as_ref().join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, bytes).unwrap();
    path
}

pub fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// A safetensors file of one F32 vector.
pub fn safetensors_vector(name: &str, values: &[f32]) -> Vec<u8> {
    let header =
        json!({name: {"dtype": "F32", "shape": [values.len()], "data_offsets": [0, values.len() * 4]}});
    safetensors(&header.to_string(), bytemuck::cast_slice(values))
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
