//! Metal starts a queue's command buffers in order, but a later one can finish first. PyTorch's
//! synchronize waits only for the last, which after `commitAndContinue` may well be empty.
//!
//! These are our methods on the command buffers.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::OnceLock;

use gpushim_plan::{Fix, FixState};
use gpushim_sync::Work;

use crate::attempt::{Error, attempt};
use crate::watch::{hangs, outcomes, report};
use gpushim_host::log::{self, Level};
use gpushim_host::{contain, fork, settings};
use gpushim_metal::objc::{Action, Object, Runtime, Selector};
use gpushim_metal::{CommandBuffer, Queue, Status};

const FIX: Fix = Fix::MetalSync;

/// Every driver's buffers inherit from it, and `MPSCommandBuffer` forwards to them. Asking a buffer
/// for its class would need no private name, but making one would start the GPU.
const BASE_CLASS: &CStr = c"_MTLCommandBuffer";

const HOOKS: [(&CStr, Action); 3] =
    [(c"enqueue", enqueue), (c"commit", commit), (c"waitUntilCompleted", wait_until_completed)];

struct Metal {
    runtime: &'static Runtime,
    enqueue: Action,
    commit: Action,
    wait: Action,
}

static METAL: OnceLock<Metal> = OnceLock::new();

thread_local! {
    /// While we wait for earlier buffers, those waits come through our hook too.
    static CATCHING_UP: Cell<bool> = const { Cell::new(false) };
}

/// Returns false while the runtime does not know Metal's class. It may not as Metal is loaded, but
/// does by the time that Metal loads a GPU's driver, which is before there can be any buffer.
pub fn install() -> Result<bool, Error> {
    if METAL.get().is_some() {
        return Ok(true);
    }
    let Some(runtime) = Runtime::loaded() else { return Ok(false) };
    let Some(class) = runtime.class(BASE_CLASS) else { return Ok(false) };
    log::gpu_in_use();
    let [Some(enqueue), Some(commit), Some(wait)] =
        HOOKS.map(|(name, _)| class.implementation(name))
    else {
        return Err("this Metal's command buffers are not built as we know them".into());
    };
    if fork::postponed(|| METAL.set(Metal { runtime, enqueue, commit, wait })).is_ok() {
        // SAFETY: the MTLCommandBuffer protocol declares all three so.
        HOOKS.into_iter().for_each(|(name, hook)| unsafe { class.hook(name, hook) });
    }
    Ok(true)
}

fn metal() -> &'static Metal {
    METAL.wait()
}

/// Runs our side of a hook. Metal's side stays outside, since it may throw.
///
/// # Safety
/// `receiver` is that of a hooked method.
unsafe fn with_queue(receiver: Object, work: impl FnOnce(&Queue, CommandBuffer)) {
    attempt(FIX, || {
        // SAFETY: the caller's promise.
        let buffer = unsafe { CommandBuffer::retain(metal().runtime, receiver) };
        if let Some(queue) = buffer.queue().map(Queue::at) {
            work(&queue, buffer);
        }
        Ok(())
    });
}

unsafe extern "C-unwind" fn enqueue(receiver: Object, selector: Selector) {
    // SAFETY: the runtime gives a hook a live buffer, and Metal's method gets the same arguments.
    unsafe {
        with_queue(receiver, |queue, buffer| {
            if buffer.status() == Status::NotEnqueued {
                queue.enqueuing(&buffer);
            }
        });
        (metal().enqueue)(receiver, selector);
    }
}

/// The buffer is noted first, because another thread's wait on it can end before this call does.
unsafe extern "C-unwind" fn commit(receiver: Object, selector: Selector) {
    report::begin();
    // SAFETY: as for `enqueue`. The caller's reference outlasts the call.
    unsafe {
        with_queue(receiver, |queue, buffer| queue.committing(buffer));
        (metal().commit)(receiver, selector);
        with_queue(receiver, |queue, buffer| queue.committed(&buffer));
    }
}

/// Metal's own wait comes first, since another thread may have yet to commit the buffer.
unsafe extern "C-unwind" fn wait_until_completed(receiver: Object, selector: Selector) {
    // SAFETY: as for `commit`.
    unsafe {
        let _in_call = hangs::limit().and_then(|_| hangs::enter(name_of_wait(receiver)));
        (metal().wait)(receiver, selector);
        if !CATCHING_UP.replace(true) {
            with_queue(receiver, open_if_started);
            CATCHING_UP.set(false);
        }
    }
}

/// What the watchdog calls the wait. Only the program can tell whether a commit is still to come.
///
/// # Safety
/// As for [`with_queue`].
unsafe fn name_of_wait(receiver: Object) -> &'static CStr {
    // SAFETY: the caller's promise.
    let status = || unsafe { CommandBuffer::retain(metal().runtime, receiver) }.status();
    match contain(status) {
        Some(Status::NotEnqueued | Status::Enqueued) => {
            c"waitUntilCompleted of an uncommitted buffer"
        }
        _ => c"waitUntilCompleted",
    }
}

fn open_if_started(queue: &Queue, finished: CommandBuffer) {
    let ahead = queue.running_ahead_of(&finished);
    if !ahead.is_empty() {
        let state = settings().state_of(FIX, true);
        let cause = "a wait on a Metal command buffer ended while earlier ones were still running";
        outcomes::acted(FIX, state, Level::Warn, cause);
        if state == FixState::Applied {
            ahead.iter().for_each(|buffer| _ = buffer.wait());
        }
    }
    queue.release_finished();
}
