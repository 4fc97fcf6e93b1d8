//! The machine's GPUs.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use chaski::{DeviceInfo, DeviceKind, devices};

use self::ChaskiGpuKind::*;
use crate::args::{Buffer, field};
use crate::model::open;
use crate::options::ChaskiOptions;
use crate::status::{ChaskiStatus, guard};

/// What sort of thing a GPU is.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum ChaskiGpuKind {
    /// A card with memory of its own.
    CHASKI_GPU_DISCRETE = 1,
    /// Part of the processor, which shares its memory.
    CHASKI_GPU_INTEGRATED = 2,
    /// A host's GPU, seen from a virtual machine.
    CHASKI_GPU_VIRTUAL = 3,
    /// A driver that runs on the CPU. It is used only if it is named.
    CHASKI_GPU_SOFTWARE = 4,
}

/// One of the machine's GPUs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ChaskiGpu {
    /// The option "device" takes this, or part of the name.
    pub index: usize,
    /// What sort of thing it is.
    pub kind: ChaskiGpuKind,
    /// Its bytes of memory.
    pub memory: usize,
    /// Its name.
    pub name: [c_char; 256],
    /// Who makes it.
    pub vendor: [c_char; 64],
    /// How it is reached, such as "Vulkan".
    pub api: [c_char; 32],
}

fn describe(device: &DeviceInfo) -> ChaskiGpu {
    ChaskiGpu {
        index: device.index,
        kind: match device.kind {
            DeviceKind::Discrete => CHASKI_GPU_DISCRETE,
            DeviceKind::Integrated => CHASKI_GPU_INTEGRATED,
            DeviceKind::Virtual => CHASKI_GPU_VIRTUAL,
            DeviceKind::Software => CHASKI_GPU_SOFTWARE,
        },
        memory: device.memory,
        name: field(&device.name),
        vendor: field(&device.vendor),
        api: field(&device.api),
    }
}

/// Lists the machine's GPUs. With no driver there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_gpus(
    gpus: *mut ChaskiGpu,
    capacity: usize,
    needed: Option<&mut MaybeUninit<usize>>,
) -> ChaskiStatus {
    guard(|| {
        Buffer::new(gpus, capacity, needed, "gpus")?.fill(&Vec::from_iter(devices().iter().map(describe)))
    })
}

/// Lists those that have room for all of a model, with the options of a model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_gpus_for(
    path: *const c_char,
    options: Option<&ChaskiOptions>,
    gpus: *mut ChaskiGpu,
    capacity: usize,
    needed: Option<&mut MaybeUninit<usize>>,
) -> ChaskiStatus {
    guard(|| {
        let (buffer, info) = (Buffer::new(gpus, capacity, needed, "gpus")?, open(path, options)?);
        buffer.fill(&Vec::from_iter(devices().iter().filter(|device| info.fits_on(device)).map(describe)))
    })
}
