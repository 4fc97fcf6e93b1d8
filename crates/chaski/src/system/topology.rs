//! Which logical CPUs share a core and a NUMA node.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::affinity::allowed_cpus;
use super::{Cgroups, CpuSet, logical_cpus};

/// The physical cores that a process may use.
#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    /// By node, then by first CPU.
    cores: Vec<Core>,
    /// The container's share of CPU time, in cores.
    quota: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
struct Core {
    node: usize,
    cpus: CpuSet,
}

impl Topology {
    /// This machine's, within the calling thread's affinity (which `taskset` and `numactl` set).
    pub fn detect() -> Self {
        match allowed_cpus() {
            Some(allowed) => Self::read(Path::new("/"), &allowed),
            None => {
                let count = sysinfo::System::physical_core_count().unwrap_or(usize::MAX);
                let core = |cpu| Core { node: 0, cpus: CpuSet::from_iter([cpu]) };
                Self { cores: (0..count.clamp(1, logical_cpus())).map(core).collect(), quota: None }
            }
        }
    }

    /// The `allowed` CPUs, as the Linux `proc` and `sys` folders in `root` describe them. A CPU that
    /// they leave out is a core of its own on node 0.
    pub fn read(root: &Path, allowed: &CpuSet) -> Self {
        let system = root.join("sys/devices/system");
        let list = |file: String| fs::read_to_string(system.join(file)).ok()?.parse::<CpuSet>().ok();
        let online = list("node/online".into()).unwrap_or_default();
        let nodes: Vec<_> = online
            .iter()
            .filter_map(|node| Some((node, list(format!("node/node{node}/cpulist"))?)))
            .collect();
        let mut cores = BTreeMap::<_, Vec<usize>>::new();
        for cpu in allowed.iter() {
            let node = nodes.iter().find(|(_, cpus)| cpus.contains(cpu)).map_or(0, |&(node, _)| node);
            let siblings = list(format!("cpu/cpu{cpu}/topology/thread_siblings_list"));
            let first = siblings.and_then(|siblings| siblings.iter().next()).unwrap_or(cpu);
            cores.entry((node, first)).or_default().push(cpu);
        }
        let cores = cores.into_iter().map(|((node, _), cpus)| Core { node, cpus: CpuSet::from_iter(cpus) });
        Self { cores: cores.collect(), quota: Cgroups::read(root).cpu_quota() }
    }

    /// Its logical CPUs.
    pub fn cpus(&self) -> CpuSet {
        self.cores.iter().flat_map(|core| core.cpus.iter()).collect()
    }

    /// How many physical cores it has.
    pub fn core_count(&self) -> usize {
        self.cores.len()
    }

    /// The NUMA nodes that its cores are on, ascending.
    pub fn nodes(&self) -> Vec<usize> {
        self.by_node().map(|cores| cores[0].node).collect()
    }

    /// A thread for each core, but no more than the quota keeps running: a throttled thread stalls
    /// all the others at the next barrier.
    pub fn default_threads(&self) -> usize {
        self.core_count().min(self.quota.map_or(usize::MAX, |quota| quota as usize)).max(1)
    }

    /// The part that has only these CPUs.
    #[must_use]
    pub fn within(&self, cpus: &CpuSet) -> Self {
        let cores = self.cores.iter().filter_map(|core| {
            let cpus: CpuSet = core.cpus.iter().filter(|&cpu| cpus.contains(cpu)).collect();
            (!cpus.is_empty()).then_some(Core { node: core.node, cpus })
        });
        Self { cores: cores.collect(), quota: self.quota }
    }

    /// Deals the cores into `count` parts, or gives `None` if there are fewer cores than that. A part
    /// spans nodes only if there are fewer parts than nodes.
    pub fn split(&self, count: usize) -> Option<Vec<Self>> {
        if !(1..=self.core_count()).contains(&count) {
            return None;
        }
        let nodes: Vec<&[Core]> = self.by_node().collect();
        let parts: Vec<Vec<Core>> = if count < nodes.len() {
            deal(&nodes, count).map(<[_]>::concat).collect()
        } else {
            // Each further part goes to the node whose parts then stay the largest.
            let mut shares = vec![1; nodes.len()];
            for _ in nodes.len()..count {
                let size = |node: usize| nodes[node].len() as f64 / (shares[node] + 1) as f64;
                let roomiest = (0..nodes.len()).min_by(|&a, &b| size(b).total_cmp(&size(a)))?;
                shares[roomiest] += 1;
            }
            nodes
                .iter()
                .zip(shares)
                .flat_map(|(cores, share)| deal(cores, share))
                .map(<[_]>::to_vec)
                .collect()
        };
        Some(parts.into_iter().map(|cores| Self { cores, quota: self.quota }).collect())
    }

    fn by_node(&self) -> impl Iterator<Item = &[Core]> {
        self.cores.chunk_by(|a, b| a.node == b.node)
    }
}

/// `count` runs of `items` whose lengths differ by at most one.
fn deal<T>(items: &[T], count: usize) -> impl Iterator<Item = &[T]> {
    (0..count).map(move |part| &items[part * items.len() / count..(part + 1) * items.len() / count])
}
