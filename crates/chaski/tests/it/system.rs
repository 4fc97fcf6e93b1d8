//! Cores, nodes and limits on made-up `proc` and `sys` trees, and pinning on this machine.

use std::fs;

use chaski::system::{self, CpuSet, Topology};
use tempfile::TempDir;

pub fn tree<P: AsRef<str>, T: AsRef<str>>(files: impl IntoIterator<Item = (P, T)>) -> TempDir {
    let root = TempDir::new().unwrap();
    for (path, text) in files {
        let path = root.path().join(path.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{}\n", text.as_ref())).unwrap();
    }
    root
}

pub fn cpus(list: &str) -> CpuSet {
    list.parse().unwrap()
}

/// Two sockets of four cores, whose second threads are CPUs 8 to 15, and a node of memory alone.
pub fn two_sockets(allowed: &str) -> Topology {
    let nodes = [
        ("online", "0-2"),
        ("node0/cpulist", "0-3,8-11"),
        ("node1/cpulist", "4-7,12-15"),
        ("node2/cpulist", ""),
    ];
    let nodes = nodes.map(|(file, text)| (format!("node/{file}"), text.to_owned()));
    let siblings = (0..16).map(|cpu| {
        (format!("cpu/cpu{cpu}/topology/thread_siblings_list"), format!("{},{}", cpu % 8, cpu % 8 + 8))
    });
    let root = tree(siblings.chain(nodes).map(|(file, text)| (format!("sys/devices/system/{file}"), text)));
    Topology::read(root.path(), &cpus(allowed))
}

#[test]
fn cpu_lists_are_read_and_written() {
    assert_eq!(cpus(" 8, 0 - 3,2,10-11\r\n").to_string(), "0-3,8,10-11");
    for bad in ["", "a", "3-1", "1,,2", "-1", "0-99999999999", "1-2-3"] {
        assert!(bad.parse::<CpuSet>().unwrap_err().to_string().contains("as in 0-3,8"), "{bad}");
    }
}

#[test]
fn threads_are_the_allowed_physical_cores() {
    for (allowed, threads, nodes) in [("0-15", 8, vec![0, 1]), ("0,8", 1, vec![0]), ("4-5,13-14", 3, vec![1])]
    {
        let topology = two_sockets(allowed);
        assert_eq!((topology.default_threads(), topology.nodes()), (threads, nodes));
        assert_eq!(topology, two_sockets("0-15").within(&cpus(allowed)));
    }
}

#[test]
fn parts_keep_to_nodes_and_whole_cores() {
    let split = |allowed, count| -> Option<Vec<String>> {
        Some(two_sockets(allowed).split(count)?.iter().map(|part| part.cpus().to_string()).collect())
    };
    assert_eq!(split("0-15", 1).unwrap(), ["0-15"]);
    assert_eq!(split("0-15", 2).unwrap(), ["0-3,8-11", "4-7,12-15"]);
    assert_eq!(split("0-15", 3).unwrap(), ["0-1,8-9", "2-3,10-11", "4-7,12-15"]);
    assert_eq!(split("3-7", 3).unwrap(), ["3", "4-5", "6-7"]);
    assert_eq!(split("3-7", 5).unwrap(), ["3", "4", "5", "6", "7"]);
    assert_eq!((split("0-15", 9), split("0-15", 0)), (None, None));
}

#[test]
fn threads_fit_the_quota() {
    let threads =
        |files: &[(&str, &str)]| Topology::read(tree(files.to_vec()).path(), &cpus("0-7")).default_threads();
    for (v2, v1, expected) in
        [("50000", "50000", 1), ("250000", "250000", 2), ("max", "-1", 8), ("6400000", "6400000", 8)]
    {
        let on_parent = format!("{v2} 100000");
        let v2 = [
            ("proc/self/cgroup", "0::/pod/app"),
            ("sys/fs/cgroup/pod/cpu.max", &on_parent),
            ("sys/fs/cgroup/pod/app/cpu.max", "max 100000"),
        ];
        // Docker mounts a version 1 container's own group at the top.
        let v1 = [
            ("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/"),
            ("sys/fs/cgroup/cpu/cpu.cfs_quota_us", v1),
            ("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"),
        ];
        assert_eq!((threads(&v2), threads(&v1)), (expected, expected));
    }
    assert_eq!(threads(&[]), 8);
}

#[test]
fn cached_files_do_not_count_against_a_memory_limit() {
    let headroom = |files: &[(&str, &str)]| system::memory_headroom(tree(files.to_vec()).path());
    let v2 = [
        ("proc/self/cgroup", "0::/app"),
        ("sys/fs/cgroup/app/memory.max", "1000"),
        ("sys/fs/cgroup/app/memory.high", "max"),
        ("sys/fs/cgroup/app/memory.current", "900"),
        ("sys/fs/cgroup/app/memory.stat", "anon 200\nfile 700\nactive_file 100\ninactive_file 500"),
    ];
    let v1 = [
        ("proc/self/cgroup", "3:memory:/"),
        ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000"),
        ("sys/fs/cgroup/memory/memory.usage_in_bytes", "900"),
        ("sys/fs/cgroup/memory/memory.stat", "inactive_file 7\ntotal_inactive_file 300"),
    ];
    assert_eq!((headroom(&v2), headroom(&v1), headroom(&v2[..1])), (Some(700), Some(400), None));
    assert!((1 << 20..1 << 50).contains(&system::available_memory()));
}

#[cfg(target_os = "linux")]
#[test]
fn a_pinned_thread_and_its_children_stay_on_their_cpu() {
    use std::thread;

    let last = Topology::detect().cpus().iter().last().unwrap();
    let child = || (fs::read_to_string("/proc/thread-self/status").unwrap(), system::default_threads());
    let pinned = thread::spawn(move || {
        assert!(system::pin_thread(&CpuSet::default()).is_err());
        system::pin_thread(&CpuSet::from_iter([last])).unwrap();
        thread::spawn(child).join().unwrap()
    });
    let (status, threads) = pinned.join().unwrap();
    assert!(status.contains(&format!("Cpus_allowed_list:\t{last}\n")), "{status}");
    assert_eq!(threads, 1);
}
