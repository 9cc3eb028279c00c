//! Opens the queue of `gpushim_runtime_lazy` when a GPU call returns.
//!
//! While the queue waits, each route has a handler in front of it. Before and after, the calls cost
//! what they always do.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpushim_abi::constants::SUCCESS;
use gpushim_abi::{Api, Function, Role};

use gpushim_c_api::runtime_queue;
use gpushim_c_api::status::{Error, GPUSHIM_ERROR_NO_HOOKS, Result, contained};
use gpushim_host::loader::late;
use gpushim_host::loader::modules::{self, Module};
use gpushim_host::settings;
use gpushim_plan::settings::Mode;
use gpushim_runtimes::{Call, Handler, Next, Route};

/// Whether a CUDA runtime, which may be a static one that we cannot see, is using the driver.
static DRIVER_IS_BELOW: AtomicBool = AtomicBool::new(false);

pub fn check_hooks() -> Result {
    if late::has_joined() && settings().mode != Mode::Off {
        return Ok(());
    }
    // Behind libc, `dlsym` is not ours. That is also where a library ends up that is opened late.
    let markers = [Api::CudaRuntime, Api::CudaDriver, Api::Hip].map(Api::marker);
    let shadows = |module: &&Module| {
        markers.iter().chain([&c"__libc_start_main"]).any(|name| module.function(name).is_some())
    };
    contained(|| {
        modules::with_all(|modules| {
            let mut in_front = modules.iter().take_while(|module| !module.is_ours());
            let Some(module) = in_front.find(shadows) else { return Ok(()) };
            let name = module.dynamic.soname().unwrap_or(c"the program").to_string_lossy();
            let why = format!(
                "{name} comes before libgpushim, so GPU calls can bypass it: link the program \
                 with -lgpushim first, or use `gpushim run`"
            );
            Err(Error::new(GPUSHIM_ERROR_NO_HOOKS, why))
        })
    })
}

/// Called before `route` is given to a caller. `wrap_answer` is the handler for a resolver.
pub fn watch_route(route: &'static Route, wrap_answer: Handler) {
    let is_resolver = route.function.role() == Role::LookUp;
    if is_resolver && route.function.api() == Api::CudaDriver {
        DRIVER_IS_BELOW.store(true, Relaxed);
    }
    match is_resolver {
        _ if !runtime_queue::is_waiting() => {}
        // A resolver that has a hook already wraps its answers.
        true if route.is_hooked() => {}
        true => route.put_in_front(wrap_answer),
        false => route.put_in_front(open_afterwards),
    }
}

extern "C-unwind" fn open_afterwards(call: &Call, next: Next) -> usize {
    let route = call.route();
    let result = runtime_queue::without_opening(|| next.call(call));
    // After a failure, the tasks' own calls could overwrite the last error.
    if is_called_by_program(route.function) && Call::status(result) == SUCCESS {
        runtime_queue::open_if_started();
    }
    if !runtime_queue::is_waiting() {
        route.clear_front();
    }
    result
}

/// Whether the program made this call itself, so that tasks can safely run after it. A CUDA runtime
/// calls the driver while it starts, under a lock that a task would need. By the time that it
/// allocates or waits for the program, it has finished starting.
fn is_called_by_program(function: Function) -> bool {
    match function.role() {
        Role::Register | Role::Describe => false,
        Role::Allocate | Role::AllocateShaped | Role::AllocateAsync | Role::Synchronize => true,
        _ => function.api() != Api::CudaDriver || !DRIVER_IS_BELOW.load(Relaxed),
    }
}
