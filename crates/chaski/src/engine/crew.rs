//! An engine's workers, and the way to each of them.

use std::sync::{Mutex, PoisonError};

use flume::Receiver;

use super::disk::Disk;
use super::router::Router;
use super::stepper::Settings;
use super::task::{Line, Places, Task};
use super::worker::{Inbox, Worker};
use super::{EngineOptions, Stats};
use crate::model::thread_pool;
use crate::scheduler::Job;
use crate::system::{Placement, Topology};
use crate::{Error, Model, Result};

/// Where each worker runs. A lone one that is given no cores is left to the system.
pub(super) fn placements(options: &EngineOptions) -> Result<Vec<Option<Placement>>> {
    if options.cores.is_empty() && options.workers.is_none_or(|count| count == 1) {
        return Ok(vec![None]);
    }
    let placements = Topology::detect().place(options.workers, &options.cores)?;
    for Placement { cpus, nodes, .. } in placements.iter().filter(|placement| placement.nodes.len() > 1) {
        tracing::warn!("CPUs {cpus} span the NUMA nodes {nodes:?}; a worker for each node would be faster");
    }
    Ok(placements.into_iter().map(Some).collect())
}

pub(super) struct Crew {
    workers: Vec<(Worker, Places)>,
    router: Mutex<Router>,
    disk: Option<Disk>,
    /// For each worker.
    parallel: usize,
    /// For all of them.
    queue: usize,
}

impl Crew {
    pub fn start(
        model: &Model,
        placements: Vec<Option<Placement>>,
        settings: Settings,
        options: &EngineOptions,
    ) -> Result<Self> {
        let spawn = |placement: Option<Placement>| {
            let (shared, threads) = (model.pool().clone(), options.threads);
            let pool = move || {
                placement.as_ref().map(Placement::enter).transpose()?;
                threads.or(placement.map(|placement| placement.threads)).map_or(Ok(shared), thread_pool)
            };
            Ok((Worker::spawn(model.clone(), settings.clone(), pool)?, Places::default()))
        };
        let mut crew = Self {
            router: Mutex::new(Router::new(placements.len())),
            workers: placements.into_iter().map(spawn).collect::<Result<_>>()?,
            disk: None,
            parallel: settings.parallel,
            queue: options.queue,
        };
        if let Some(cache) = &options.disk_cache {
            crew.disk = Some(Disk::open(model, cache, crew.inboxes().cloned().collect())?);
        }
        Ok(crew)
    }

    pub fn inboxes(&self) -> impl ExactSizeIterator<Item = &Inbox> {
        self.workers.iter().map(|(worker, _)| &worker.inbox)
    }

    /// Queues the jobs of a request that starts with `prompt`, and gives the end to read from.
    pub fn submit<T>(
        &self,
        (caller, prompt): (&str, &[u32]),
        jobs: impl FnOnce(&Line<T>) -> Vec<Job<Task>>,
    ) -> Result<Receiver<Result<T>>> {
        // Held until the place is taken, so that requests that arrive together count each other.
        let mut router = self.router.lock().unwrap_or_else(PoisonError::into_inner);
        let open: Vec<_> = self.workers.iter().map(|(_, places)| places.taken()).collect();
        let index = if open.len() > 1 { router.route(caller, prompt, &open, self.parallel) } else { 0 };
        let (worker, places) = &self.workers[index];
        let limit = self.parallel.saturating_add(self.queue.div_ceil(open.len()));
        let (line, receiver) = places.open(limit).ok_or(Error::QueueFull { limit: self.queue })?;
        drop(router);
        match &self.disk {
            Some(disk) => disk.submit(index, jobs(&line))?,
            None => worker.inbox.submit(jobs(&line))?,
        }
        Ok(receiver)
    }

    pub fn stats(&self) -> impl Iterator<Item = Stats> {
        self.workers.iter().map(|(worker, _)| worker.stats())
    }

    pub fn stop(&self) {
        self.workers.iter().for_each(|(worker, _)| worker.interrupt());
        self.disk.iter().for_each(Disk::close);
        self.workers.iter().for_each(|(worker, _)| worker.stop());
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.stop();
    }
}
