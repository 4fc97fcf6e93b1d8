//! Several workers: their places on made-up machines, and their pinning and routing on this one.

use chaski::system::{CpuSet, Topology};
use chaski::{Engine, EngineOptions, Model, ModelOptions};

use crate::support::{alone, engine, only, request, tokens, twin, twin_path};
use crate::system::{cpus, tree, two_sockets};

fn places(topology: &Topology, workers: Option<usize>, lists: &[&str]) -> Result<Vec<String>, String> {
    let lists: Vec<_> = lists.iter().map(|list| cpus(list)).collect();
    let places = topology.place(workers, &lists).map_err(|error| error.to_string())?;
    Ok(places.iter().map(|place| format!("{} x{} {:?}", place.cpus, place.threads, place.nodes)).collect())
}

#[test]
fn workers_share_out_the_cores_or_take_a_list_each() {
    let place = |workers, lists: &[&str]| places(&two_sockets("0-15"), workers, lists).unwrap();
    assert_eq!(place(Some(2), &[]), ["0-3,8-11 x4 [0]", "4-7,12-15 x4 [1]"]);
    assert_eq!(place(None, &["2-5,10"]), ["2-5,10 x4 [0, 1]"]);
    assert_eq!(place(Some(2), &["3-6"]), ["3 x1 [0]", "4-6 x3 [1]"]);
    assert_eq!(place(None, &["6-7", "0,8"]), ["6-7 x2 [1]", "0,8 x1 [0]"]);

    let quota = tree([("proc/self/cgroup", "0::/"), ("sys/fs/cgroup/cpu.max", "450000 100000")]);
    let limited = Topology::read(quota.path(), &cpus("0-7"));
    assert_eq!(places(&limited, Some(2), &[]).unwrap(), ["0-3 x2 [0]", "4-7 x2 [0]"]);
}

#[test]
fn places_that_cannot_be_had_are_refused() {
    let refusal = |workers, lists: &[&str]| places(&two_sockets("0-5"), workers, lists).unwrap_err();
    assert_eq!(refusal(None, &["4-6"]), "CPU 6 is not among those that this process may use, 0-5");
    assert_eq!(refusal(None, &["0-2", "2-4"]), "CPU 2 is given to two workers");
    assert_eq!(refusal(Some(3), &["0", "1"]), "there are 3 workers and 2 lists of cores");
    assert_eq!(refusal(Some(7), &[]), "7 workers need a core each, and there are 6");
    let none = EngineOptions { workers: Some(0), ..EngineOptions::default() };
    assert!(Engine::with_options(&twin("llama"), none).unwrap_err().is_callers_fault());
}

/// Two of this machine's CPUs.
fn two_cpus() -> Option<Vec<CpuSet>> {
    let lists: Vec<_> =
        Topology::detect().cpus().iter().take(2).map(|cpu| CpuSet::from_iter([cpu])).collect();
    if lists.len() < 2 {
        eprintln!("skipped: there is only one CPU");
        return None;
    }
    Some(lists)
}

#[test]
fn a_request_goes_to_the_worker_that_has_its_prefix() {
    let Some(cores) = two_cpus() else { return };
    let options = ModelOptions { copy_per_node: true, ..crate::support::on_cpu() };
    let model = Model::load_with(twin_path("llama"), &options).unwrap();
    let engine = engine(&model, |options| (options.cores, options.parallel) = (cores, Some(3)));
    assert_eq!(engine.parallel(), 6);
    let cached = |seed| engine.generate(request(&tokens(seed, 100), 2)).unwrap().finish.usage.cached_tokens;
    assert_eq!([1, 2, 2, 2, 1, 2].map(|seed| cached(seed) > 90), [false, false, true, true, true, true]);
    assert_eq!(engine.worker_stats().iter().map(|stats| stats.requests).collect::<Vec<_>>(), [2, 4]);

    let requests = || (0..12).map(|seed| request(&tokens(seed, 40), 6));
    let streams: Vec<_> = requests().map(|request| engine.submit(request).unwrap()).collect();
    for (stream, request) in streams.into_iter().zip(requests()) {
        assert_eq!(only(stream).tokens, alone(&twin("llama"), request).tokens);
    }
    assert_eq!(engine.stats().requests, 18);
}

#[cfg(target_os = "linux")]
#[test]
fn each_worker_runs_on_its_own_cpus() {
    let Some(cores) = two_cpus() else { return };
    let engine = engine(&twin("llama"), |options| options.cores.clone_from(&cores));
    let (report, reports) = std::sync::mpsc::channel();
    for (seed, own) in (0..).zip(&cores) {
        let report = report.clone();
        let stage = move |_: &mut [f32], _: &chaski::sampling::Draw<'_>| {
            report.send(Topology::detect().cpus()).unwrap()
        };
        engine.generate(crate::support::with_stage(request(&tokens(seed, 20), 1), stage)).unwrap();
        assert_eq!(reports.recv().unwrap(), *own);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn each_nodes_copy_is_made_on_that_node() {
    let Some(cores) = two_cpus() else { return };
    let node = |file| format!("sys/devices/system/node/{file}");
    let files = [
        ("online", "0-1".into()),
        ("node0/cpulist", cores[0].to_string()),
        ("node1/cpulist", cores[1].to_string()),
    ];
    let root = tree(files.map(|(file, text)| (node(file), text)));
    let machine = Topology::read(root.path(), &cores.iter().flat_map(CpuSet::iter).collect());
    let seen = machine.on_each_node(|place| Ok((place.nodes.clone(), Topology::detect().cpus()))).unwrap();
    assert_eq!(seen, [(vec![0], cores[0].clone()), (vec![1], cores[1].clone())]);
}
