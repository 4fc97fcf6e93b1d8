//! Which CPUs a thread runs on: the one part of this module that differs between systems.

use std::io;

use super::CpuSet;

/// Keeps the calling thread, and the threads that it starts from now on, on `cpus`.
///
/// Linux then takes the pages that those threads touch first from their own NUMA node while it has
/// room, unless `numactl` has set another policy. Other systems give [`io::ErrorKind::Unsupported`].
pub fn pin_thread(cpus: &CpuSet) -> io::Result<()> {
    imp::pin(cpus)
}

pub(super) use imp::allowed_cpus;

#[cfg(any(target_os = "linux", target_os = "android"))]
mod imp {
    use rustix::thread::{CpuSet as Mask, sched_getaffinity, sched_setaffinity};

    use super::{CpuSet, io};

    pub fn pin(cpus: &CpuSet) -> io::Result<()> {
        let mut mask = Mask::new();
        cpus.iter().filter(|&cpu| cpu < Mask::MAX_CPU).for_each(|cpu| mask.set(cpu));
        Ok(sched_setaffinity(None, &mask)?)
    }

    pub fn allowed_cpus() -> Option<CpuSet> {
        let mask = sched_getaffinity(None).ok()?;
        Some((0..Mask::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect())
    }
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
mod imp {
    use super::{CpuSet, io};

    pub fn pin(_cpus: &CpuSet) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "threads are pinned only on Linux"))
    }

    pub fn allowed_cpus() -> Option<CpuSet> {
        None
    }
}
