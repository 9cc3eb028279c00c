//! Makes and destroys the handles and the workspaces.

use std::ptr;

use gpushim_abi::types::Stream;

use super::library::Blas;
use super::thread_device::ThreadDevice;
use crate::foreign::Arg;
use crate::map::Value;
use crate::status::Result;
use gpushim_host::log::warn;
use gpushim_runtimes::check;

struct Workspace {
    owner: &'static ThreadDevice,
    block: usize,
}

struct Handle {
    blas: &'static Blas,
    handle: Arg,
    workspace: Workspace,
}

pub(super) fn workspace(owner: &'static ThreadDevice, bytes: usize) -> Result<Value> {
    let workspace = Workspace::new(owner, bytes)?;
    Ok(Value { pointer: Arg(workspace.block as _), bytes, _owner: Box::new(workspace) })
}

pub(super) fn handle(owner: &'static ThreadDevice, stream: Stream, bytes: usize) -> Result<Value> {
    let (gpu, blas) = (owner.gpu, Blas::of(owner.gpu.runtime.api())?);
    let workspace = Workspace::new(owner, bytes)?;
    let create = || {
        let (mut handle, block) = (ptr::null_mut(), workspace.block);
        // SAFETY: it only stores a handle.
        blas.check("creating a handle", unsafe { (blas.create)(&mut handle) })?;
        let owner = Box::new(Handle { blas, handle: Arg(handle), workspace });
        // SAFETY: the handle is alive, and so is the block for as long. cuBLAS forgets its
        // workspace when it is given a stream, so that comes first.
        unsafe {
            blas.check("setting the stream", (blas.set_stream)(handle, stream))?;
            blas.check("setting the workspace", (blas.set_workspace)(handle, block, bytes))?;
        }
        Ok(Value { pointer: Arg(handle), bytes, _owner: owner })
    };
    gpu.at_device(owner.device, || gpu.with_relaxed_capture(create))
}

impl Workspace {
    fn new(owner: &'static ThreadDevice, bytes: usize) -> Result<Self> {
        let outcome = owner.gpu.memory()?.allocate_on(Some(owner.device), bytes);
        Ok(Self { owner, block: owner.gpu.check("allocating a workspace", outcome)? })
    }
}

/// Runs `destroy` once the whole device is idle. The stream may have been destroyed, so we cannot
/// wait for it alone.
fn when_idle(owner: &ThreadDevice, what: &str, destroy: impl FnOnce() -> Result) {
    let gpu = owner.gpu;
    let destroyed = gpu.at_device(owner.device, || {
        // SAFETY: it takes no argument.
        gpu.check("waiting for the device", check(unsafe { (gpu.calls.synchronize_device)() }))?;
        destroy()
    });
    if let Err(error) = destroyed {
        warn!("a BLAS {what} could not be freed: {}", error.message);
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let gpu = self.owner.gpu;
        // SAFETY: no lease is out, and the work that used the block has finished.
        let free = || gpu.check("freeing", unsafe { gpu.memory()?.free_after(None, self.block) });
        when_idle(self.owner, "workspace", free);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: no lease is out.
        let destroy = || unsafe { (self.blas.destroy)(self.handle.0) };
        when_idle(self.workspace.owner, "handle", || self.blas.check("destroying it", destroy()));
    }
}
