//! Listing GPUs, and the flags that put layers on them.

use chaski::gpu::for_tests;
use serde_json::json;

use crate::support::{Run, chaski, twin};

#[test]
fn devices_lists_each_gpu_or_those_that_fit() {
    let Some(gpu) = for_tests() else { return };
    let (listed, model) = (chaski(&["devices", "--json"]).json(""), twin("llama"));
    assert_eq!((&listed[0]["index"], &listed[0]["name"]), (&json!(0), &json!(gpu.info().name)));
    assert!(chaski(&["devices", &model]).prints("").contains(&gpu.info().name));
    assert_eq!(chaski(&["devices", &model, "-c", "1000000000000", "--json"]).json(""), json!([]));
    chaski(&["run", &model, "Hi", "--device", "voodoo"]).refuses("", &["\"voodoo\"", &gpu.info().name]);
    chaski(&["run", &model, "Hi", "-dev", "0", "-ts", "1,1"]).refuses("", &["2 shares"]);
}

#[test]
#[cfg(target_os = "linux")]
fn without_a_driver_layers_stay_on_the_cpu_and_a_named_device_is_refused() {
    let (model, bare) = (twin("llama"), |words: &[&str]| {
        let mut command = chaski(words);
        // Vulkan's loader then finds no driver.
        command.env("VK_DRIVER_FILES", "/nonexistent.json").env_remove("CHASKI_DEVICE");
        command
    });
    assert_eq!(bare(&["devices", "--json"]).json(""), json!([]));
    let (_, log) = bare(&["run", &model, "Hi", "-n", "2", "-ngl", "99", "-sm", "none"]).streams("");
    assert!(log.contains("no GPU was found"), "{log}");
    bare(&["run", &model, "Hi", "--device", "0"]).refuses("", &["no GPU was found"]);
}

#[test]
fn inspect_estimates_each_device() {
    let Some(_) = for_tests() else { return };
    let model = twin("qwen3moe");
    let inspect = |flags: &[&str]| {
        chaski(&[&["inspect", &model, "--json", "-dev", "Vulkan0"], flags].concat()).json("")
    };
    for (flags, layers, gpus) in [
        (&["-ngl", "all"][..], 2, json!([0])),
        (&["-ngl", "1"], 1, json!([null, 0])),
        (&["-ngl", "0"], 0, json!([null])),
        (&["-cmoe"], 2, json!([null, 0])),
        (&["--gpu-memory", "0"], 0, json!([null])),
    ] {
        let report = inspect(flags);
        let devices = report["memory"]["devices"].as_array().unwrap();
        assert_eq!(report["gpu_layers"], layers, "{flags:?}");
        assert_eq!(serde_json::Value::from_iter(devices.iter().map(|device| device["gpu"].clone())), gpus);
        let weights: u64 = devices.iter().map(|device| device["model"].as_u64().unwrap()).sum();
        assert_eq!(report["memory"]["model"], weights);
    }
}
