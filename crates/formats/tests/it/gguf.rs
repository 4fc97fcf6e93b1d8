use std::path::Path;

use chaski_formats::{
    Array, Format, GgufWriter, Metadata, ModelFiles, OpenOptions, Strings, Tensor, WeightType,
};
use tempfile::{TempDir, tempdir};

use crate::support::{assert_fails, assert_fixture_tensors, fixture, fixture_bytes, ramp, write};

const SHARDS: [&str; 3] =
    ["split-00001-of-00003.gguf", "split-00002-of-00003.gguf", "split-00003-of-00003.gguf"];

/// What scripts/make_file_fixtures.py has the `gguf` package write.
fn fixture_metadata(alignment: u32) -> Metadata {
    Metadata::new()
        .with("general.architecture", "test")
        .with("general.alignment", alignment)
        .with("u8", 200u8)
        .with("i8", -100i8)
        .with("u16", 60_000u16)
        .with("i16", -30_000i16)
        .with("u32", 4_000_000_000u32)
        .with("i32", -2_000_000_000i32)
        .with("u64", 1u64 << 63)
        .with("i64", -(1i64 << 62))
        .with("f32", 0.25f32)
        .with("f64", 1e-300f64)
        .with("bool", true)
        .with("string", "chaski ñawi")
        .with("strings", vec!["a", "", "日本"])
        .with("integers", vec![1i32, -2, 3])
        .with("floats", vec![0.5f32, -1.5])
        .with("nested", Array::Array(vec![Array::I32(vec![1, 2]), Array::I32(vec![3])]))
}

#[test]
fn reads_the_gguf_packages_files_mapped_or_not() {
    for (alignment, mmap) in [(16, true), (16, false), (64, true), (64, false)] {
        let path = fixture(&format!("aligned-{alignment}.gguf"));
        let files = ModelFiles::open_with(&path, OpenOptions { mmap }).unwrap();
        assert_eq!(files.format(), Format::Gguf { version: 3 });
        assert_eq!(files.metadata(), &fixture_metadata(alignment));
        assert_eq!(files.byte_len(), path.metadata().unwrap().len());
        assert_eq!(files.json_file("config.json").unwrap(), None);
        assert_fixture_tensors(&files);
        files.check_reads().unwrap();
    }
}

#[test]
fn writes_the_same_bytes_as_the_gguf_package() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("ours.gguf");
    let tensors = [
        Tensor::from_f32("vector", &[5], &ramp(5)),
        Tensor::from_f32("matrix", &[3, 7], &ramp(21)).converted(WeightType::F16).unwrap(),
        Tensor::from_f32("cube", &[2, 3, 4], &ramp(24)),
    ];
    for alignment in [16, 64] {
        GgufWriter::new(fixture_metadata(alignment)).with_tensors(tensors.clone()).write(&path).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), fixture_bytes(&format!("aligned-{alignment}.gguf")));
    }
    // The specification allows this, though ggml does not.
    GgufWriter::new(fixture_metadata(24)).with_tensors(tensors).write(&path).unwrap();
    assert_fixture_tensors(&ModelFiles::open(path).unwrap());
}

#[test]
fn reads_version_2() {
    let (folder, mut bytes) = (tempdir().unwrap(), fixture_bytes("aligned-16.gguf"));
    bytes[4] = 2;
    let files = ModelFiles::open(write(&folder, "old.gguf", bytes)).unwrap();
    assert_eq!(files.format(), Format::Gguf { version: 2 });
    assert_fixture_tensors(&files);
}

#[test]
fn lists_an_unsupported_type_and_refuses_it_by_name() {
    let files = ModelFiles::open(fixture("unsupported.gguf")).unwrap();
    let listed: Vec<_> =
        files.tensors().iter().map(|t| (&*t.name, &*t.shape, &*t.type_name, t.bytes)).collect();
    assert_eq!(listed, [("counts", &[2, 8][..], "I32", 64), ("vector", &[5], "F32", 20)]);
    assert_fails(files.tensor("counts"), &["unsupported.gguf", "counts", "I32", "not supported"]);
    assert_eq!(files.tensor("vector").unwrap().unwrap().to_f32(), ramp(5));
}

#[test]
fn reads_public_vocabulary_files() {
    let Some(cases) = std::env::var_os("CHASKI_CASES") else {
        return eprintln!("skipped: CHASKI_CASES is not set");
    };
    for (name, tokens, index, token) in
        [("gpt-2", 50257, 50256, "<|endoftext|>"), ("llama-spm", 32000, 1, "<s>")]
    {
        let files =
            ModelFiles::open(Path::new(&cases).join(format!("vocab/ggml-vocab-{name}.gguf"))).unwrap();
        let vocabulary: &Strings = files.metadata().require("tokenizer.ggml.tokens").unwrap();
        assert_eq!((vocabulary.len(), &vocabulary[index]), (tokens, token));
        assert!(files.tensors().is_empty());
    }
}

#[test]
fn any_shard_opens_the_whole_model() {
    for shard in SHARDS {
        let files = ModelFiles::open(fixture(shard)).unwrap();
        assert_eq!(files.metadata().require::<&str>("general.architecture").unwrap(), "test");
        assert_eq!(
            files.byte_len(),
            SHARDS.map(|shard| fixture_bytes(shard).len() as u64).iter().sum::<u64>()
        );
        assert_fixture_tensors(&files);
    }
}

fn copy_of_shards() -> TempDir {
    let folder = tempdir().unwrap();
    for shard in SHARDS {
        write(&folder, shard, fixture_bytes(shard));
    }
    folder
}

#[test]
fn a_missing_shard_is_named() {
    for (missing, opened) in [(0, 2), (1, 0), (2, 0)] {
        let folder = copy_of_shards();
        std::fs::remove_file(folder.path().join(SHARDS[missing])).unwrap();
        assert_fails(ModelFiles::open(folder.path().join(SHARDS[opened])), &[SHARDS[missing], "is missing"]);
    }
}

#[test]
fn a_wrong_cut_or_renamed_shard_is_named() {
    let folder = copy_of_shards();
    let open = || ModelFiles::open(folder.path().join(SHARDS[0]));
    write(&folder, SHARDS[1], fixture_bytes(SHARDS[2]));
    assert_fails(open(), &[SHARDS[1], "is not shard 2 of 3"]);
    write(&folder, SHARDS[1], &fixture_bytes(SHARDS[1])[..170]);
    assert_fails(open(), &[SHARDS[1], "cut short"]);
    let renamed = write(&folder, "model.gguf", fixture_bytes(SHARDS[0]));
    assert_fails(ModelFiles::open(renamed), &["model.gguf is one of 3 shards"]);
}

#[test]
fn a_file_cut_while_it_is_read_unmapped_gives_nan_and_an_error() {
    let folder = tempdir().unwrap();
    let path = write(&folder, "model.gguf", fixture_bytes("aligned-16.gguf"));
    let files = ModelFiles::open_with(&path, OpenOptions { mmap: false }).unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_len(100).unwrap();
    assert!(files.tensor("matrix").unwrap().unwrap().to_f32().iter().all(|weight| weight.is_nan()));
    assert_fails(files.check_reads(), &["model.gguf", "cut short while"]);
}

#[test]
fn threads_write_every_piece_in_its_place_and_spare_a_file_that_appears() {
    let folder = tempfile::tempdir().unwrap();
    let (path, weights) = (folder.path().join("out.gguf"), ramp(2100 * 1001));
    let tensors =
        [Tensor::from_f32("large", &[2100, 1001], &weights), Tensor::from_f32("small", &[5], &ramp(5))];
    let writer = GgufWriter::new(Metadata::new()).with_tensors(tensors);
    let options = chaski_formats::WriteOptions { threads: 3, replace: false };
    let rival = |_: &Tensor, _: &[u8]| {
        std::fs::write(&path, "rival").unwrap();
        Ok(())
    };
    assert_fails(writer.write_with(&path, options, rival), &["out.gguf exists already"]);
    assert_eq!(std::fs::read(&path).unwrap(), b"rival");
    std::fs::remove_file(&path).unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    writer.write_with(&path, options, |_, _| Ok::<_, chaski_formats::Error>(())).unwrap();
    let read = |name| ModelFiles::open(&path).unwrap().tensor(name).unwrap().unwrap().to_f32();
    assert!(read("large") == weights && read("small") == ramp(5));
}
