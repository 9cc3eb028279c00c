//! Tells a forked child that the GPU it is about to use was initialised by its parent. The vendors
//! answer such a child with a bare error, or hang.
//!
//! Only a route's first call comes here, and its first after a fork, so no other call pays for it.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpushim_abi::{Api, Function, Role};

use super::caller;
use gpushim_host::arch::{Frame, diverted};
use gpushim_host::fork::Shared;
use gpushim_host::log::{self, Level, warn};
use gpushim_host::{contain, settings};
use gpushim_runtimes::{Route, Runtime};

/// The first use of a platform.
#[derive(Clone, Copy)]
struct FirstUse {
    platform: &'static str,
    /// The function and its return address, unless it was one that we do not export.
    call: Option<(Function, usize)>,
    pid: u32,
    /// Without a driver nothing starts, and a child loses nothing.
    reached_driver: bool,
    warned_pid: u32,
}

/// One for CUDA and one for HIP. A call must not allocate, so their room is here.
static FIRST_USES: Shared<[Option<FirstUse>; 2]> = Shared::new([None; _]);

/// Where `function`'s first call should go, if that call needs an initialised GPU.
pub fn tripwire(function: Function) -> Option<usize> {
    // The other version calls, `cudaDriverGetVersion` and both of HIP's, start their runtime.
    let is_harmless = matches!(function.role(), Role::Register | Role::Describe | Role::LookUp)
        || matches!(function, Function::cuDriverGetVersion | Function::cudaRuntimeGetVersion);
    (!is_harmless && log::shows(Level::Warn)).then_some(on_first_call as *const () as usize)
}

diverted!(on_first_call => first_call);

extern "C" fn first_call(frame: &mut Frame) -> usize {
    // SAFETY: only a jump through a route leads here, and it carries that route.
    let route = unsafe { &*(frame.carried as *const Route) };
    contain(|| note(route.function.api(), Some((route.function, frame.return_address))));
    route.disarm()
}

/// Notes that HIP is starting, through whichever function.
pub fn hip_is_starting() {
    note(Api::Hip, None);
}

fn note(api: Api, call: Option<(Function, usize)>) {
    let (platform, pid) = (api.platform(), process::id());
    // Programs probe the driver with a question, which it refuses until it has been started.
    let is_probe = api == Api::CudaDriver && call.is_some_and(|(f, _)| f.role() == Role::Query);
    let reached_driver = match api {
        Api::CudaRuntime => false,
        Api::CudaDriver => true,
        Api::Hip | Api::Miopen => has_amd_driver(),
    };
    let now = FirstUse { platform, call, pid, reached_driver, warned_pid: pid };
    let inherited = FIRST_USES.with(|uses| {
        let known = &mut uses[usize::from(platform == Api::Hip.platform())];
        match known {
            Some(first) if first.pid != pid && first.reached_driver => {
                // It gives the version whether or not the driver can start.
                if call.is_some_and(|(function, _)| function == Function::cudaDriverGetVersion) {
                    return None;
                }
                return (std::mem::replace(&mut first.warned_pid, pid) != pid).then_some(*first);
            }
            _ if is_probe => {}
            None => *known = Some(now),
            Some(first) if first.pid == pid => first.reached_driver |= reached_driver,
            Some(first) => *first = now,
        }
        None
    });
    if let Some(((function, _), first)) = call.zip(inherited) {
        explain(function, &first);
    }
    rearm_after_forks();
}

/// Joins the path on the stack, since a call must not allocate.
fn has_amd_driver() -> bool {
    let mut path = [0; libc::PATH_MAX as usize];
    let mut rest = &mut path[..];
    let parts = [settings().sysroot.path().as_os_str().as_bytes(), b"/dev/kfd\0"];
    // SAFETY: if all of it fitted, it is a C string.
    parts.iter().all(|part| rest.write_all(part).is_ok())
        && unsafe { libc::access(path.as_ptr().cast(), libc::F_OK) } == 0
}

fn explain(function: Function, first: &FirstUse) {
    let how = first.call.map(|(function, return_address)| {
        let caller =
            caller::at(return_address).map_or("unknown code".to_owned(), |c| c.to_string());
        format!(" with {}, called by {caller}", function.name())
    });
    warn!(
        "{} cannot work in this forked process: its parent, {}, had already initialised {}{}. \
         Fork before that, or start children afresh (in Python, the `spawn` start method)",
        function.name(),
        first.pid,
        first.platform.to_uppercase(),
        how.unwrap_or_default(),
    );
}

fn rearm_after_forks() {
    extern "C" fn in_child() {
        // A signal handler may have forked in the middle of a `malloc`.
        contain(|| Runtime::each_loaded(Runtime::arm));
    }
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.swap(true, Relaxed) {
        // SAFETY: a plain function of a library that is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}
