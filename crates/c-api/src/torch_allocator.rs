//! The stateless allocator, as `torch.cuda.memory.CUDAPluggableAllocator` takes one.

use std::ffi::c_int;
use std::sync::OnceLock;

use gpushim_abi::Api;
use gpushim_abi::constants::OUT_OF_MEMORY;
use gpushim_abi::types::Stream;

use gpushim_host::arch::{Frame, diverted};
use gpushim_host::loader::{cxx, modules};
use gpushim_host::log::warn;
use gpushim_host::{contain, fork};
use gpushim_runtimes::{Memory, Runtime};

diverted!(#[unsafe(no_mangle)] gpushim_torch_alloc => to_allocate);
diverted!(#[unsafe(no_mangle)] gpushim_torch_free => to_free);

/// For the header: the definitions above have no parameters to show.
#[expect(dead_code)]
mod prototypes {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" {
        /// For `torch.cuda.memory.CUDAPluggableAllocator`: allocates through the caller's runtime.
        /// On failure it throws `std::runtime_error` at PyTorch, and gives other callers null.
        pub fn gpushim_torch_alloc(size: usize, device: c_int, stream: *mut c_void) -> *mut c_void;

        /// Frees a block of `gpushim_torch_alloc` once `stream` has finished its earlier work.
        pub fn gpushim_torch_free(
            block: *mut c_void,
            size: usize,
            device: c_int,
            stream: *mut c_void,
        );
    }
}

// Each passes the caller on as one more argument: it tells which runtime is meant.
extern "C" fn to_allocate(frame: &mut Frame) -> usize {
    frame.registers[3] = frame.return_address;
    allocate as *const () as usize
}

extern "C" fn to_free(frame: &mut Frame) -> usize {
    frame.registers[4] = frame.return_address;
    free as *const () as usize
}

/// The memory functions of the first caller's runtime. They are kept, as a process has one PyTorch.
fn memory(caller: usize) -> Option<&'static Memory> {
    static MEMORY: OnceLock<&Memory> = OnceLock::new();
    MEMORY.get().copied().or_else(|| {
        let apis = [Api::CudaRuntime, Api::Hip, Api::CudaDriver];
        let any = || apis.into_iter().find_map(|api| Runtime::reached_from(api, caller));
        let memory = contain(|| Runtime::linked_to(caller).or_else(any))??.memory()?;
        Some(*fork::postponed(|| MEMORY.get_or_init(|| memory)))
    })
}

extern "C-unwind" fn allocate(size: usize, device: c_int, stream: Stream, caller: usize) -> usize {
    let attempt = || {
        let memory = memory(caller).ok_or("no CUDA or HIP runtime is loaded".to_owned())?;
        if memory.is_capturing(stream).inspect_err(|_| memory.forget_error()) == Ok(true) {
            return Err("it cannot allocate while a graph is captured".to_owned());
        }
        memory.allocate_on(Some(device), size).map_err(|status| {
            // PyTorch would blame the next kernel for an error left behind.
            memory.forget_error();
            match status {
                OUT_OF_MEMORY => format!("out of memory for {size} bytes on GPU {device}"),
                _ => format!("error {status} on GPU {device}"),
            }
        })
    };
    if size == 0 {
        return 0;
    }
    attempt().unwrap_or_else(|why| {
        let message = format!("the pluggable allocator failed: {why}");
        // PyTorch would make a tensor out of a null pointer. Other callers expect no exception.
        let is_torch = |module: &modules::Module| {
            let name = module.dynamic.soname().unwrap_or_default().to_bytes();
            name.starts_with(b"libtorch") || name.starts_with(b"libc10")
        };
        if contain(|| modules::with_one(caller, is_torch)) == Some(Some(true)) {
            cxx::throw_runtime_error(caller, &format!("gpushim: {message}"));
        }
        warn!("{message}");
        0
    })
}

extern "C-unwind" fn free(
    block: usize,
    _size: usize,
    device: c_int,
    stream: Stream,
    caller: usize,
) {
    let Some(memory) = memory(caller).filter(|_| block != 0) else { return };
    let freed = memory.places.at_device(Some(device), || {
        // SAFETY: PyTorch has given the block up, and after a failure it is still allocated.
        let free_after = |stream| unsafe { memory.free_after(stream, block) };
        let in_order = memory
            .is_capturing(stream)
            .and_then(|is_capturing| free_after((!is_capturing).then_some(stream)));
        // PyTorch cannot try again, so a stream that it has destroyed must not leak the block.
        in_order.or_else(|_| {
            memory.forget_error();
            free_after(None)
        })
    });
    // This runs in destructors. A fault of the device will show in the program's next call.
    if !matches!(freed, Ok((Ok(()), Ok(())))) {
        memory.forget_error();
    }
}
