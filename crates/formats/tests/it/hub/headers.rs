use std::path::Path;

use chaski_formats::{GgufWriter, Located, Metadata, ModelFiles, Result, Tensor, locate_headers};

use super::mock::{Answer, Hub};
use crate::support::{assert_fails, ramp, safetensors_vector};

const WEIGHTS: usize = 500_000;

fn headers(hub: &Hub, scratch: &Path) -> Result<Located> {
    locate_headers("owner/model", &hub.options, scratch, &mut ())
}

/// A file whose header takes several reads.
fn gguf() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let metadata = Metadata::new().with("words", vec!["word"; 15_000]).with("last", 7u32);
    let writer = GgufWriter::new(metadata).with_tensors([Tensor::from_f32("w", &[WEIGHTS], &ramp(WEIGHTS))]);
    writer.write(folder.path().join("file")).unwrap();
    std::fs::read(folder.path().join("file")).unwrap()
}

#[test]
fn a_model_is_described_from_the_start_of_its_file() {
    let folder =
        [("config.json", b"{}".to_vec()), ("model.safetensors", safetensors_vector("w", &ramp(WEIGHTS)))];
    for (hub, side_files) in [(Hub::new([("Q8_0/m.gguf", gguf())]), 0), (Hub::new(folder), 1)] {
        hub.state()
            .file_answers
            .extend(vec![Answer::Normal; side_files].into_iter().chain([Answer::Drop(300_000)]));
        let scratch = tempfile::tempdir().unwrap();
        let described = ModelFiles::open(headers(&hub, scratch.path()).unwrap()).unwrap();

        let whole = hub.locate("").unwrap();
        let real = ModelFiles::open(&whole).unwrap();
        assert_eq!((described.tensors(), described.metadata()), (real.tensors(), real.metadata()));
        assert_eq!(real.tensor("w").unwrap().unwrap().to_f32(), ramp(WEIGHTS));
        assert_eq!(headers(&hub, scratch.path()).unwrap(), whole);
    }
}

#[test]
fn a_header_that_is_cut_off_is_an_error() {
    let hub = Hub::new([("m.gguf", gguf())]);
    hub.state().file_answers.push_back(Answer::Drop(100_000));
    assert_fails(
        headers(&hub, tempfile::tempdir().unwrap().path()),
        &["cannot get owner/model", "connection"],
    );
}
