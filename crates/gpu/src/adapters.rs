//! Finding the machine's GPUs, without opening any.

use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

/// What sort of device an adapter is, from the most to the least preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdapterKind {
    /// A card with memory of its own.
    Discrete,
    /// One that shares the processor's memory.
    Integrated,
    /// One that a hypervisor provides.
    Virtual,
    /// Its driver does not say.
    Other,
    /// A driver that runs on the processor, far slower than the CPU back end.
    Software,
}

/// A GPU, as its driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdapterInfo {
    /// Its place in [`adapters`].
    pub index: usize,
    /// Such as `NVIDIA GeForce RTX 4090`.
    pub name: String,
    /// Who made it.
    pub vendor: String,
    /// What sort of device it is.
    pub kind: AdapterKind,
    /// `Vulkan` or `Metal`.
    pub api: &'static str,
    /// The driver's name and version.
    pub driver: String,
    /// The bytes that it can hold.
    pub memory: Option<usize>,
    /// Those that this process could still get, if the driver tells.
    pub free_memory: Option<usize>,
}

/// Every GPU that has a driver, the best sort first. With no driver there are none.
pub fn adapters() -> Vec<AdapterInfo> {
    ADAPTERS.iter().enumerate().map(|(index, adapter)| describe(index, adapter)).collect()
}

/// Drivers are loaded when first asked for, and once.
pub(crate) static ADAPTERS: LazyLock<Vec<wgpu::Adapter>> = LazyLock::new(|| {
    let backends = wgpu::Backends::VULKAN | wgpu::Backends::METAL;
    let flags = wgpu::InstanceFlags::empty().with_env();
    let plain = wgpu::InstanceDescriptor::new_without_display_handle();
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor { backends, flags, ..plain });
    let mut adapters = at_once(instance.enumerate_adapters(backends));
    adapters.sort_by_key(|adapter| kind_of(adapter.get_info().device_type));
    // A card with two drivers installed is listed by each.
    let mut buses = std::collections::HashSet::new();
    adapters.retain(|adapter| {
        let bus = adapter.get_info().device_pci_bus_id;
        bus.is_empty() || buses.insert(bus)
    });
    adapters
});

/// wgpu's futures wait only in a browser.
pub(crate) fn at_once<T>(future: impl Future<Output = T>) -> T {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("a native future is ready"),
    }
}

fn kind_of(device: wgpu::DeviceType) -> AdapterKind {
    match device {
        wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
        wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
        wgpu::DeviceType::VirtualGpu => AdapterKind::Virtual,
        wgpu::DeviceType::Other => AdapterKind::Other,
        wgpu::DeviceType::Cpu => AdapterKind::Software,
    }
}

pub(crate) fn describe(index: usize, adapter: &wgpu::Adapter) -> AdapterInfo {
    let (info, (memory, free_memory)) = (adapter.get_info(), memory_of(adapter).unzip());
    let is_metal = info.backend == wgpu::Backend::Metal;
    let vendor = match info.vendor {
        0x1002 => "AMD".into(),
        0x106b => "Apple".into(),
        0x10de => "NVIDIA".into(),
        0x13b5 => "Arm".into(),
        0x5143 => "Qualcomm".into(),
        0x8086 => "Intel".into(),
        0x10005 => "Mesa".into(),
        // Metal gives no number, but its names start with the maker's.
        _ if is_metal => info.name.split(' ').next().unwrap_or_default().into(),
        number => format!("{number:#06x}"),
    };
    AdapterInfo {
        index,
        vendor,
        kind: kind_of(info.device_type),
        api: if is_metal { "Metal" } else { "Vulkan" },
        driver: format!("{} {}", info.driver, info.driver_info).trim().into(),
        name: info.name,
        memory,
        free_memory: free_memory.flatten(),
    }
}

/// The largest heap on the device, and what is left of its budget.
#[cfg(not(target_vendor = "apple"))]
#[allow(unsafe_code, reason = "wgpu does not report memory")]
fn memory_of(adapter: &wgpu::Adapter) -> Option<(usize, Option<usize>)> {
    use ash::{ext, vk};

    // SAFETY: nothing is destroyed through the handle.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (instance, device) = (adapter.shared_instance(), adapter.raw_physical_device());
    // SAFETY: the device is this instance's.
    let memory = unsafe { instance.raw_instance().get_physical_device_memory_properties(device) };
    let heaps = memory.memory_heaps_as_slice().iter().enumerate();
    let local = heaps.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    let (index, heap) = local.max_by_key(|(_, heap)| heap.size)?;
    let has_budget = instance.instance_api_version() >= vk::API_VERSION_1_1
        && adapter.physical_device_capabilities().supports_extension(ext::memory_budget::NAME);
    let free = has_budget.then(|| {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut query = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: as above, and both the call and the extension exist.
        unsafe { instance.raw_instance().get_physical_device_memory_properties2(device, &mut query) };
        budget.heap_budget[index].saturating_sub(budget.heap_usage[index]) as usize
    });
    Some((heap.size as usize, free))
}

/// What Metal advises staying within, and what is left of that.
#[cfg(target_vendor = "apple")]
#[allow(unsafe_code, reason = "wgpu does not report memory")]
fn memory_of(adapter: &wgpu::Adapter) -> Option<(usize, Option<usize>)> {
    use objc2_metal::MTLDevice;

    // SAFETY: nothing is destroyed through the handle.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    let total = adapter.raw_device().recommendedMaxWorkingSetSize() as usize;
    Some((total, Some(total.saturating_sub(adapter.raw_device().currentAllocatedSize()))))
}
