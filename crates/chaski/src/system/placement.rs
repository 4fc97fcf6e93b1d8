//! Which cores each of an engine's workers gets.

use std::{io, thread};

use super::{CpuSet, Topology, pin_thread};
use crate::error::require;
use crate::{Error, Result};

/// Where one worker runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The logical CPUs that its threads are kept on.
    pub cpus: CpuSet,
    /// One for each of its physical cores, within its share of the CPU quota.
    pub threads: usize,
    /// The NUMA nodes of those CPUs.
    pub nodes: Vec<usize>,
}

impl Topology {
    /// Places workers. With no list of `cores`, or one, they share out those cores; with several
    /// lists there is a worker for each.
    pub fn place(&self, workers: Option<usize>, cores: &[CpuSet]) -> Result<Vec<Placement>> {
        let allowed = self.cpus();
        for (index, list) in cores.iter().enumerate() {
            require!(!list.is_empty(), "a list of cores is empty");
            for cpu in list.iter() {
                require!(
                    allowed.contains(cpu),
                    "CPU {cpu} is not among those that this process may use, {allowed}"
                );
                require!(
                    !cores[..index].iter().any(|other| other.contains(cpu)),
                    "CPU {cpu} is given to two workers"
                );
            }
        }
        let count = workers.unwrap_or(cores.len().max(1));
        require!(count > 0, "there must be at least 1 worker");
        let parts = match cores {
            [] | [_] => {
                let all = cores.first().map_or_else(|| self.clone(), |list| self.within(list));
                let few = || format!("{count} workers need a core each, and there are {}", all.core_count());
                all.split(count).ok_or_else(|| Error::InvalidRequest(few()))?
            }
            _ => {
                require!(
                    count == cores.len(),
                    "there are {count} workers and {} lists of cores",
                    cores.len()
                );
                cores.iter().map(|list| self.within(list)).collect()
            }
        };
        let total: usize = parts.iter().map(Self::core_count).sum();
        let running = self.default_threads().min(total);
        let placement = |part: &Self| Placement {
            cpus: part.cpus(),
            threads: (part.core_count() * running / total).max(1),
            nodes: part.nodes(),
        };
        Ok(parts.iter().map(placement).collect())
    }

    /// Runs `work` for each NUMA node at once, on a thread that is kept there. So the memory that
    /// it fills is that node's.
    pub fn on_each_node<T: Send>(&self, work: impl Fn(&Placement) -> Result<T> + Sync) -> Result<Vec<T>> {
        let places = self.place(Some(self.nodes().len()), &[])?;
        let work = &work;
        thread::scope(|scope| {
            let start = |place| scope.spawn(move || Placement::enter(place).and_then(|()| work(place)));
            let threads: Vec<_> = places.iter().map(start).collect();
            let join = |thread: thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            threads.into_iter().map(join).collect()
        })
    }
}

impl Placement {
    /// Keeps the calling thread, and those that it starts, on these CPUs, where the system can.
    pub(crate) fn enter(&self) -> Result<()> {
        match pin_thread(&self.cpus) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                tracing::warn!("{error}");
                Ok(())
            }
            result => result.map_err(Error::io(format!("keep threads on CPUs {}", self.cpus))),
        }
    }
}
