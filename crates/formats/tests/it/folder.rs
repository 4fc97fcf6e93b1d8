use chaski_formats::{Format, ModelFiles, OpenOptions, WeightType};
use serde_json::json;
use tempfile::{TempDir, tempdir};

use crate::support::{
    assert_fails, assert_fixture_tensors, fixture, ramp, safetensors, safetensors_vector, write,
};

#[test]
fn reads_the_safetensors_packages_file_mapped_or_not() {
    for mmap in [true, false] {
        let files = ModelFiles::open_with(fixture("folder"), OpenOptions { mmap }).unwrap();
        assert_eq!(files.format(), Format::HuggingFace);
        assert!(files.metadata().is_empty());
        assert_fixture_tensors(&files);
        assert!(files.tensor("position_ids").unwrap().is_none());
        assert_eq!(files.tensor("tiny_floats").unwrap().unwrap().weight_type(), WeightType::F8_E4M3);
    }
}

#[test]
fn a_header_of_any_length_gives_the_exact_bytes() {
    for padding in 0..4 {
        let header =
            format!(r#"{{"w":{{"dtype":"F32","shape":[9],"data_offsets":[0,36]}}}}{}"#, " ".repeat(padding));
        let folder = tempdir().unwrap();
        write(&folder, "weights.safetensors", safetensors(&header, bytemuck::cast_slice(&ramp(9))));
        write(&folder, "._weights.safetensors", "left by macOS");
        assert_eq!(ModelFiles::open(&folder).unwrap().tensor("w").unwrap().unwrap().to_f32(), ramp(9));
    }
}

#[test]
fn the_halves_of_mxfp4_are_one_tensor_and_other_types_are_refused() {
    let open = |scales: serde_json::Value| {
        let header = json!({
            "w_blocks": {"dtype": "U8", "shape": [1, 1, 16], "data_offsets": [0, 16]},
            "w_scales": {"dtype": "U8", "shape": scales, "data_offsets": [16, 17]},
            "other": {"dtype": "F8_E5M2", "shape": [1], "data_offsets": [17, 18]},
        });
        // The codes of 0.5 and -6 come first, that of 3 last, and the scale is 2.
        let (folder, mut data) = (tempdir().unwrap(), [0; 18]);
        (data[0], data[15], data[16]) = (0xf1, 0x50, 128);
        write(&folder, "model.safetensors", safetensors(&header.to_string(), &data));
        (ModelFiles::open(&folder), folder)
    };
    let (files, _folder) = open(json!([1, 1]));
    let (files, mut expected) = (files.unwrap(), [0.0; 32]);
    (expected[0], expected[1], expected[31]) = (1.0, -12.0, 6.0);
    assert_eq!(files.tensor("w").unwrap().unwrap().to_f32(), expected);
    assert_eq!(
        (&files.tensors()[0].shape[..], files.tensors()[0].bytes, files.tensors().len()),
        (&[1, 32][..], 17, 2)
    );
    assert_fails(files.tensor("other"), &["model.safetensors", "F8_E5M2", "not supported"]);
    assert_fails(open(json!([1])).0, &["\"w_blocks\" has no scales"]);
}

fn sharded(second_file: &str) -> TempDir {
    let folder = tempdir().unwrap();
    let index = json!({"weight_map": {"a": "model-1-of-2.safetensors", "b": second_file}});
    write(&folder, "model.safetensors.index.json", index.to_string());
    write(&folder, "model-1-of-2.safetensors", safetensors_vector("a", &[1.0]));
    write(&folder, "model-2-of-2.safetensors", safetensors_vector("b", &[2.0, 3.0]));
    write(&folder, "consolidated.safetensors", safetensors_vector("a", &[9.0]));
    folder
}

#[test]
fn shards_are_found_through_the_index() {
    let folder = sharded("model-2-of-2.safetensors");
    let files = ModelFiles::open(&folder).unwrap();
    let weights = |name| files.tensor(name).unwrap().unwrap().to_f32();
    assert_eq!((weights("a"), weights("b")), (vec![1.0], vec![2.0, 3.0]));
}

#[test]
fn faults_in_shards_are_named() {
    assert_fails(ModelFiles::open(sharded("model-gone.safetensors")), &["model-gone.safetensors is missing"]);
    assert_fails(ModelFiles::open(sharded("consolidated.safetensors")), &["repeats the tensor \"a\""]);
    for outside in ["../other.safetensors", "/other.safetensors", "..\\other.safetensors", "C:other"] {
        assert_fails(ModelFiles::open(sharded(outside)), &["index.json", "outside its folder"]);
    }
}

#[test]
fn a_folder_without_usable_weights_says_what_it_has() {
    let cases = [
        (&["config.json"][..], "holds no model"),
        (&["tokenizer.json", "pytorch_model.bin"], "only PyTorch weights (pytorch_model.bin)"),
        (&["tiny-Q4_0.gguf"], "such as tiny-Q4_0.gguf"),
        (&["model-00001-of-00002.safetensors"], "no model.safetensors.index.json"),
    ];
    for (names, cause) in cases {
        let folder = tempdir().unwrap();
        names.iter().for_each(|name| drop(write(&folder, name, "{}")));
        assert_fails(ModelFiles::open(&folder), &[folder.path().to_str().unwrap(), cause]);
    }
}

#[test]
fn side_files_are_read_from_a_folder_with_only_a_tokenizer() {
    let folder = tempdir().unwrap();
    write(&folder, "tokenizer.json", "\u{feff}{\"a\": 1}\r\n");
    write(&folder, "training_args.bin", "not weights");
    write(&folder, "1_Pooling/config.json", "{\"mean\": tru");
    let files = ModelFiles::open(&folder).unwrap();
    assert!(files.tensors().is_empty());
    assert_eq!(files.json_file("tokenizer.json").unwrap(), Some(json!({"a": 1})));
    assert_eq!(files.text_file("1_Pooling/config.json").unwrap().unwrap(), "{\"mean\": tru");
    assert_eq!(files.text_file("chat_template.jinja").unwrap(), None);
    assert_fails(files.json_file("1_Pooling/config.json"), &["config.json is damaged", "line 1"]);
    assert_fails(files.text_file("1_Pooling/../tokenizer.json"), &["outside"]);
}
