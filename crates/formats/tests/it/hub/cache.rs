use std::fs::{self, read_to_string};
use std::sync::mpsc::{Receiver, Sender, channel};

use chaski_formats::Progress;
use serde_json::{Value, json};

use super::mock::{Answer, Hub, sha256};
use crate::support::{assert_fails, write};

const OUT_OF_ORDER: Answer = Answer::Status("503 Service Unavailable");

#[test]
fn the_layout_is_pythons() {
    let hub = Hub::new([("config.json", "hello\n"), ("model.safetensors", "abc")]);
    // From `git hash-object` and `sha256sum`.
    let sha1 = "ce013625030ba8dba906f756967f9e9ca394464a";
    let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let (snapshot, commit) = (hub.locate("").unwrap().path, "1".repeat(40));
    assert_eq!(snapshot, hub.cached("snapshots").join(&commit));
    assert_eq!(read_to_string(hub.cached("refs/main")).unwrap(), commit);
    assert_eq!(read_to_string(hub.cached("blobs").join(sha1)).unwrap(), "hello\n");
    assert!(hub.cache.path().join(format!(".locks/models--owner--model/{sha256}.lock")).exists());
    #[cfg(unix)]
    assert_eq!(
        snapshot.join("model.safetensors").read_link().unwrap().to_str(),
        Some(&*format!("../../blobs/{sha256}"))
    );
    let tree: Value =
        serde_json::from_slice(&fs::read(hub.cached(&format!("trees/{commit}.json"))).unwrap()).unwrap();
    assert_eq!(tree["format_version"], 1);
    assert_eq!(tree["files"]["config.json"], json!({"size": 6, "blob_id": sha1}));
    assert_eq!(tree["files"]["model.safetensors"]["lfs_sha256"], sha256);
}

#[test]
fn a_cached_model_needs_no_request_until_it_is_refreshed() {
    let mut hub = Hub::named(&["config.json", "model.safetensors"]);
    let first = hub.locate("").unwrap();
    hub.downloads();
    hub.state().commit = "2".repeat(40);
    hub.state().files.insert("config.json".into(), "new".into());
    assert_eq!(hub.locate("").unwrap(), first);
    assert!(hub.state().requests.is_empty());

    hub.options.refresh = true;
    let second = hub.locate("").unwrap();
    assert_eq!(read_to_string(second.path.join("config.json")).unwrap(), "new");
    assert_eq!(hub.downloaded_names(), ["config.json"]);
    hub.options.refresh = false;
    assert_eq!(hub.locate("").unwrap(), second);
}

#[test]
fn a_failed_refresh_is_an_error_and_keeps_the_old_version() {
    let mut hub = Hub::named(&["m.gguf"]);
    let first = hub.locate("").unwrap();
    hub.state().commit = "2".repeat(40);
    hub.state().files.insert("m.gguf".into(), "new".into());
    hub.state().file_answers.push_back(Answer::Corrupt);
    hub.options.refresh = true;
    assert_fails(hub.locate(""), &["checksum"]);
    hub.state().api_answer = OUT_OF_ORDER;
    assert_fails(hub.locate(""), &["503"]);
    hub.options.refresh = false;
    assert_eq!(hub.locate("").unwrap(), first);
}

#[test]
fn one_quant_stays_cached_when_another_moves_to_a_new_commit() {
    let hub = Hub::named(&["m-Q4_0.gguf", "m-Q8_0.gguf"]);
    hub.locate(":Q4_0").unwrap();
    hub.state().commit = "2".repeat(40);
    hub.locate(":Q8_0").unwrap();
    hub.downloads();
    assert_eq!(read_to_string(hub.locate(":Q4_0").unwrap()).unwrap(), "m-Q4_0.gguf");
    assert!(hub.state().requests.is_empty());
}

#[test]
fn offline_uses_whatever_is_cached_and_asks_nothing() {
    let mut hub = Hub::named(&["m-Q4_K_M.gguf", "m-Q8_0.gguf"]);
    let cached = hub.locate(":Q8_0").unwrap();
    hub.downloads();
    hub.options.hub.offline = true;
    assert_eq!(hub.locate("").unwrap(), cached);
    assert_fails(hub.locate(":Q4_K_M"), &["owner/model:Q4_K_M", "HF_HUB_OFFLINE"]);
    assert!(hub.state().requests.is_empty());
}

#[test]
fn a_snapshot_without_a_listing_is_completed_or_else_used_as_it_is() {
    let hub = Hub::named(&["config.json", "model.safetensors", "chat_template.jinja"]);
    let snapshot = hub.cached("snapshots").join("1".repeat(40));
    write(hub.cached("refs"), "main", "1".repeat(40));
    for name in ["config.json", "model.safetensors"] {
        write(&snapshot, name, name);
    }
    hub.state().api_answer = OUT_OF_ORDER;
    assert_eq!(hub.locate("").unwrap().path, snapshot);
    hub.state().api_answer = Answer::Normal;
    assert_eq!(hub.locate("").unwrap().path, snapshot);
    assert_eq!(hub.downloaded_names(), ["chat_template.jinja"]);
}

#[test]
fn a_damaged_cache_is_mended() {
    let hub = Hub::named(&["m.gguf"]);
    let (path, blob) = (hub.locate("").unwrap().path, hub.cached("blobs").join(sha256(b"m.gguf")));
    let tree = hub.cached(&format!("trees/{}.json", "1".repeat(40)));
    let damages: [&dyn Fn() -> std::io::Result<()>; 5] = [
        &|| fs::write(&blob, "cut"),
        &|| fs::remove_file(&blob),
        &|| fs::remove_file(&path),
        &|| fs::write(&tree, "{"),
        &|| fs::write(hub.cached("refs/main"), ".."),
    ];
    for damage in damages {
        damage().unwrap();
        assert_eq!(read_to_string(hub.locate("").unwrap()).unwrap(), "m.gguf");
    }
}

/// The lock belongs to an open file, so two threads contend for it as two processes do.
#[test]
fn a_second_downloader_waits_for_the_first() {
    struct First(Sender<()>, Receiver<()>);
    impl Progress for First {
        fn start(&mut self, _: &str, _: u64) {
            self.0.send(()).unwrap();
            self.1.recv().expect("the second downloader did not wait");
        }
    }
    struct Second(Sender<()>);
    impl Progress for Second {
        fn note(&mut self, message: &str) {
            assert_eq!(message, "waiting for another process that is downloading m.gguf");
            self.0.send(()).unwrap();
        }
    }
    let hub = &Hub::named(&["m.gguf"]);
    let ((started, has_started), (waiting, is_waiting)) = (channel(), channel());
    std::thread::scope(|scope| {
        let first = scope.spawn(move || hub.locate_with("", &mut First(started, is_waiting)).unwrap());
        has_started.recv().unwrap();
        let second = hub.locate_with("", &mut Second(waiting)).unwrap();
        assert_eq!(second, first.join().unwrap());
    });
    assert_eq!(hub.downloaded_names(), ["m.gguf"]);
}
