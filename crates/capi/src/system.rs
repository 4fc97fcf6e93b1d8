//! The library's build, and the machine that it runs on.

use std::ffi::c_char;
use std::io::ErrorKind;
use std::mem::MaybeUninit;

use chaski::Error;
use chaski::system::{available_memory, default_threads, pin_thread};
use chaski_cpu::Isa;

use crate::args::{field, give, string};
use crate::status::{ChaskiStatus, guard, invalid};

/// Changes whenever a program that was built with an older header would go wrong.
pub const CHASKI_ABI_VERSION: u32 = 1;

/// What this process may use.
#[repr(C)]
pub struct ChaskiSystem {
    /// The kernels that were chosen for this processor, such as "avx2". One build has them all.
    pub instruction_set: [c_char; 32],
    /// The default count of threads: physical cores, within the affinity mask and the CPU quota.
    pub threads: usize,
    /// The bytes that can be taken without swapping or passing a container's limit.
    pub available_memory: u64,
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn chaski_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The CHASKI_ABI_VERSION that the library was built with. Compare it with the header's.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_abi_version() -> u32 {
    CHASKI_ABI_VERSION
}

/// Describes the processor and the memory.
#[unsafe(no_mangle)]
pub extern "C" fn chaski_system(system: Option<&mut MaybeUninit<ChaskiSystem>>) -> ChaskiStatus {
    give(system, "system", || {
        let isa = Isa::detect().map_err(|error| Error::Device(error.to_string()))?;
        Ok(ChaskiSystem {
            instruction_set: field(isa.name()),
            threads: default_threads(),
            available_memory: available_memory(),
        })
    })
}

/// On Linux, keeps this thread on CPUs such as "0-3,8", and with it the threads of the models and
/// contexts that it then makes. An engine has the option "cores" instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn chaski_pin_thread(cpus: *const c_char) -> ChaskiStatus {
    guard(|| {
        let cpus = string(cpus, "cpus")?.parse().map_err(invalid)?;
        pin_thread(&cpus).map_err(|error| match error.kind() {
            ErrorKind::Unsupported => Error::Unsupported(error.to_string()).into(),
            _ => invalid(format_args!("cannot keep the thread on CPUs {cpus}: {error}")),
        })
    })
}
