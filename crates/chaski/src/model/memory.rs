//! Whether a model and its contexts fit, on each of its devices.

use chaski_program::MemoryUse;

use crate::error::require;
use crate::{DeviceInfo, Error, Model, ModelInfo, ModelOptions, Result, Workload, system};

/// The weights that a loaded model keeps in memory.
pub(super) struct Resident {
    /// For each share of its layout, the bytes that cannot be paged out to their file.
    bytes: Vec<usize>,
    /// Whether the CPU's are packed into memory, and not left in the file.
    pub fits: bool,
}

impl Resident {
    /// Refuses a model that cannot run, given how many `copies` the CPU keeps.
    pub fn checked(info: &ModelInfo, copies: usize) -> Result<Self> {
        let (options, mut smallest) = (info.options(), info.estimates(&Workload::new(1)));
        let (mut fits, mut in_system_memory) = (true, 0);
        // The CPU comes last, since it gets what integrated GPUs leave.
        for (share, needs) in info.layout().shares.iter().zip(&mut smallest).rev() {
            if let Some(gpu) = &share.gpu {
                let device = DeviceInfo::refreshed(gpu.info());
                let (needed, available) = (needs.total(), device.room(options.offload.memory, 0));
                if needed > available {
                    let what = format!("the part of the model that was put on {device}");
                    return Err(Error::DoesNotFit { what, needed, available });
                }
                in_system_memory +=
                    if device.shares_memory() && options.memory.is_none() { needed } else { 0 };
                continue;
            }
            needs.model *= copies;
            let (needed, available) =
                (needs.total(), free_memory(options, 0).saturating_sub(in_system_memory));
            if needed > available {
                let error = Error::DoesNotFit { what: "the model".into(), needed, available };
                if !can_stay_in_file(options) {
                    return Err(error);
                }
                tracing::warn!(
                    "{error}, so its weights will be read from disk as they are used, which is slow"
                );
                (fits, needs.model) = (false, 0);
            }
        }
        Ok(Self { bytes: smallest.iter().map(|needs| needs.model).collect(), fits })
    }
}

fn can_stay_in_file(options: &ModelOptions) -> bool {
    options.mmap
        && !options.mlock
        && options.quantize.is_none()
        && options.memory.is_none()
        && !options.copy_per_node
}

pub(crate) fn free_memory(options: &ModelOptions, taken: usize) -> usize {
    let free = || usize::try_from(system::available_memory()).unwrap_or(usize::MAX);
    options.memory.map_or_else(free, |allowed| allowed.saturating_sub(taken))
}

/// What a context adds to the weights.
fn working(needs: &MemoryUse) -> usize {
    needs.cache.saturating_add(needs.compute)
}

impl Model {
    /// The bytes that each of so many new contexts or `workers` may take, on each device.
    pub(crate) fn spare_memory(&self, workers: usize) -> Vec<usize> {
        let (options, shares) = (self.info().options(), &self.info().layout().shares);
        let spare = shares.iter().zip(&self.0.resident.bytes).map(|(share, &taken)| match &share.gpu {
            Some(gpu) => DeviceInfo::refreshed(gpu.info()).room(options.offload.memory, taken),
            None => free_memory(options, taken),
        });
        spare.map(|bytes| bytes / workers).collect()
    }

    /// What a workload takes of each device's spare memory. Integrated GPUs draw on the CPU's as well.
    fn claims(&self, workload: &Workload) -> Vec<MemoryUse> {
        let (info, shares) = (self.info(), &self.info().layout().shares);
        let mut claims = info.estimates(workload);
        if shares[0].gpu.is_none() && info.options().memory.is_none() {
            let in_system_memory = shares
                .iter()
                .zip(&claims)
                .filter(|(share, _)| share.device().is_none_or(|gpu| gpu.shares_memory()));
            claims[0] = in_system_memory.map(|(_, &claim)| claim).sum();
        }
        claims
    }

    /// The context to use: the one asked for if it fits in `spare`, or else the trained length,
    /// halved until it fits with room left over.
    pub(crate) fn fit_context(
        &self,
        asked: Option<usize>,
        shape: Workload,
        spare: &[usize],
    ) -> Result<usize> {
        let info = self.info();
        let needs = |context| self.claims(&Workload { context, ..shape });
        require!(shape.batch > 0, "the batch must hold at least 1 token");
        let trained = info.description().trained_context;
        let context = asked.or(info.options().context).unwrap_or_else(|| {
            let halves = std::iter::successors(Some(trained.max(1)), |&context| {
                (context > 512).then_some(context / 2)
            });
            let fits = |&context: &usize| {
                needs(context).iter().zip(spare).all(|(needs, spare)| working(needs) <= spare / 4 * 3)
            };
            halves.clone().find(fits).or(halves.last()).unwrap_or(trained)
        });
        require!(context > 0, "the context must hold at least 1 token");
        for ((share, needs), &available) in info.layout().shares.iter().zip(needs(context)).zip(spare) {
            if working(&needs) > available {
                let place = share.device().map_or(String::new(), |device| format!(" on {device}"));
                let what = format!("a context of {context} tokens{place}");
                return Err(Error::DoesNotFit { what, needed: working(&needs), available });
            }
        }
        if info.longest_sequence(context) > trained {
            tracing::warn!(
                "the model was trained on {trained} tokens, so sequences past that may lose quality"
            );
        }
        Ok(context)
    }

    /// The bytes of cache that fill three quarters of `spare` on the device that runs out first, or
    /// else those that `least` takes.
    pub(crate) fn cache_allowance(&self, least: &Workload, spare: &[usize]) -> usize {
        let (total, claims) = (self.info().estimate(least).cache as u128, self.claims(least));
        let allowed = claims
            .iter()
            .zip(spare)
            .filter_map(|(own, spare)| ((spare / 4 * 3) as u128 * total).checked_div(own.cache as u128));
        usize::try_from(allowed.min().unwrap_or(0).max(total)).unwrap_or(usize::MAX)
    }
}
