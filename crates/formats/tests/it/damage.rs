//! Files that are missing, foreign, cut or corrupted.

use chaski_formats::{Array, GgufWriter, Metadata, ModelFiles, Result, Tensor};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tempfile::tempdir;

use crate::support::{assert_fails, assert_fixture_tensors, fixture_bytes, safetensors, seeded, write};

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 12345\n";

/// Opens these bytes as `model.gguf`, or as the `model.safetensors` of a folder, and reads every tensor.
fn read_all(name: &str, bytes: &[u8]) -> Result<usize> {
    let folder = tempdir().unwrap();
    let path = write(&folder, name, bytes);
    let files = ModelFiles::open(if name.ends_with(".gguf") { &path } else { folder.path() })?;
    let supported = files.tensors().iter().filter(|info| info.weight_type.is_some());
    supported.map(|info| Ok(files.tensor(&info.name)?.unwrap().to_f32().len())).sum()
}

#[track_caller]
fn assert_refused(name: &str, bytes: impl AsRef<[u8]>, cause: &str) {
    assert_fails(read_all(name, bytes.as_ref()), &[name, cause]);
}

fn gguf_bytes(metadata: Metadata, tensor_names: &[&str]) -> Vec<u8> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("made.gguf");
    let tensors = tensor_names.iter().map(|name| Tensor::from_f32(name, &[2, 8], &[1.0; 16]));
    GgufWriter::new(metadata).with_tensors(tensors).write(&path).unwrap();
    std::fs::read(path).unwrap()
}

/// Overwrites the bytes that lie `skip` past the end of `marker`.
fn patched(bytes: &[u8], marker: &str, skip: usize, patch: &[u8]) -> Vec<u8> {
    let start = bytes.windows(marker.len()).position(|window| window == marker.as_bytes()).unwrap();
    let mut bytes = bytes.to_vec();
    bytes[start + marker.len() + skip..][..patch.len()].copy_from_slice(patch);
    bytes
}

#[test]
fn foreign_files_are_called_what_they_are() {
    assert_fails(ModelFiles::open("no/such.gguf"), &["no/such.gguf does not exist"]);
    for name in ["model.gguf", "model.safetensors"] {
        assert_refused(name, "", "is empty");
        assert_refused(name, LFS_POINTER, "Git LFS pointer");
        assert_refused(name, "\n<!DOCTYPE html><html>", "web page");
        assert_refused(name, b"tjgg\x03\0\0\0", "old GGML format");
        assert_refused(name, b"PK\x03\x04\0\0\x08\x08", "PyTorch");
        assert_refused(name, [0; 4096], "never finished");
    }
    assert_refused("model.gguf", "just some words", "is not a GGUF file");
    assert_refused("model.gguf", fixture_bytes("folder/model.safetensors"), "give the folder");
    assert_refused("model.gguf", fixture_bytes("big-endian.gguf"), "big-endian");
    assert_refused("model.safetensors", "just some words", "is not a safetensors file");
    for version in [1, 4] {
        let bytes = patched(&fixture_bytes("aligned-16.gguf"), "GGUF", 0, &[version]);
        assert_refused("model.gguf", bytes, &format!("version {version}, and only versions 2 and 3"));
    }
}

#[test]
fn a_side_file_that_is_an_lfs_pointer_says_so() {
    let folder = tempdir().unwrap();
    write(&folder, "tokenizer.json", LFS_POINTER);
    assert_fails(
        ModelFiles::open(&folder).unwrap().json_file("tokenizer.json"),
        &["tokenizer.json is a Git LFS"],
    );
}

#[test]
fn a_file_cut_at_any_length_is_refused() {
    for (name, fixture) in
        [("model.gguf", "aligned-16.gguf"), ("model.safetensors", "folder/model.safetensors")]
    {
        let bytes = fixture_bytes(fixture);
        for len in 1..bytes.len() {
            assert_refused(name, &bytes[..len], "is cut short");
        }
    }
}

#[test]
fn the_padding_after_the_last_tensor_is_optional() {
    let (folder, bytes) = (tempdir().unwrap(), fixture_bytes("aligned-64.gguf"));
    assert_fixture_tensors(
        &ModelFiles::open(write(&folder, "model.gguf", &bytes[..bytes.len() - 32])).unwrap(),
    );
}

#[test]
fn gguf_counts_shapes_and_offsets_are_checked() {
    let metadata =
        Metadata::new().with("general.alignment", 32u32).with("text", "x").with("list", vec![1u32]);
    let good =
        gguf_bytes(metadata.with("names", vec!["a"]).with("key1", 1).with("key2", 2), &["first", "other"]);
    assert_eq!(read_all("model.gguf", &good).unwrap(), 32);
    let refuse = |marker, skip, patch: &[u8], cause| {
        assert_refused("model.gguf", patched(&good, marker, skip, patch), cause)
    };
    for huge in [1 << 40, u64::MAX / 4 + 1, u64::MAX].map(u64::to_le_bytes) {
        // The counts of tensors and of keys, then the lengths of a key, a string and two arrays.
        for (marker, skip) in
            [("GGUF", 4), ("GGUF", 12), ("GGUF", 20), ("text", 4), ("list", 8), ("names", 8)]
        {
            refuse(marker, skip, &huge, "end before its header does");
        }
    }
    refuse("text", 0, &[13], "unknown value type 13");
    refuse("general.alignment", 4, &[0], "not a positive multiple of 8");
    refuse("general.alignment", 4, &[20], "not a positive multiple of 8");
    refuse("key", 0, b"2", "\"key2\" appears twice");
    refuse("other", 0, &[5], "5 dimensions");
    refuse("other", 4, &(1u64 << 40).to_le_bytes(), "end before the tensor \"other\" does");
    refuse("other", 4, &u64::MAX.to_le_bytes(), "impossible shape");
    refuse("other", 20, &[8], "Q8_0 needs a multiple of 32");
    refuse("other", 24, &[65], "not aligned");
    refuse("other", 24, &[32], "overlap");
    refuse("other", 24, &(u64::MAX - 31).to_le_bytes(), "end before the tensor \"other\" does");
}

#[test]
fn repeated_tensors_long_names_and_deep_arrays_are_refused() {
    assert_refused("model.gguf", gguf_bytes(Metadata::new(), &["w", "w"]), "\"w\" appears twice");
    assert_refused("model.gguf", gguf_bytes(Metadata::new(), &[&"w".repeat(1025)]), "longer than 1024");
    let nested = |depth| (1..depth).fold(Array::U8(vec![1]), |inner, _| Array::Array(vec![inner]));
    read_all("model.gguf", &gguf_bytes(Metadata::new().with("deep", nested(8)), &[])).unwrap();
    assert_refused(
        "model.gguf",
        gguf_bytes(Metadata::new().with("deep", nested(9)), &[]),
        "more than 8 deep",
    );
}

#[test]
fn a_wrong_count_in_a_huge_file_is_refused_without_reading_it() {
    let folder = tempdir().unwrap();
    let bytes = gguf_bytes(Metadata::new().with("text", "x"), &[]);
    let path = write(&folder, "model.gguf", patched(&bytes, "text", 4, &(270u64 << 20).to_le_bytes()));
    std::fs::File::options().write(true).open(&path).unwrap().set_len(280 << 20).unwrap();
    assert_fails(ModelFiles::open(path), &["limit of 256 MiB"]);
}

#[test]
fn safetensors_shapes_and_offsets_are_checked() {
    let entry = |name, shape, offsets| {
        format!(r#""{name}":{{"dtype":"F32","shape":{shape},"data_offsets":{offsets}}}"#)
    };
    let refuse = |entries: &[String], cause| {
        assert_refused(
            "model.safetensors",
            safetensors(&format!("{{{}}}", entries.join(",")), &[0; 16]),
            cause,
        );
    };
    refuse(&[entry("w", "[3]", "[0,16]")], "wrong for [3] in F32");
    refuse(&[entry("w", "[5]", "[0,20]")], "cut short");
    refuse(&[entry("w", "[4]", "[0,18446744073709551615]")], "cut short");
    refuse(&[entry("w", "[4]", "[16,0]")], "ends before it starts");
    refuse(&[entry("w", "[4294967296,4294967296,0]", "[0,0]")], "impossible shape");
    refuse(&[entry("w", "[1099511627776,0]", "[0,0]")], "impossible shape");
    refuse(&[entry("w", "[-4]", "[0,16]")], "header is not valid");
    refuse(&[entry("w", "[2]", "[0,8]"), entry("w", "[2]", "[8,16]")], "appears twice");
    refuse(&[entry("v", "[2]", "[0,8]"), entry("w", "[2]", "[4,12]")], "overlap");
    refuse(&[format!(r#""__metadata__":{}"#, "[".repeat(100_000))], "header is not valid");
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn corruption_gives_one_line_that_names_the_file_or_no_more_weights_than_it_can_hold(
        (name, fixture) in select(&[("model.gguf", "aligned-16.gguf"), ("model.safetensors", "folder/model.safetensors")][..]),
        edits in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), 0..14u8, b'0'..=b'9', Just(255)]), 1..4),
    ) {
        let mut bytes = fixture_bytes(fixture);
        for (place, byte) in edits {
            *place.get_mut(&mut bytes) = byte;
        }
        match read_all(name, &bytes) {
            Ok(weights) => prop_assert!(weights <= bytes.len() * 2),
            failure => assert_fails(failure, &[name]),
        }
    }
}
