//! HIP 7.2's virtual-memory heap has two faults that have to be kept from happening.
//!
//! - A request that runs out of memory keeps all that it had mapped, and leaves a freed node in a
//!   list, so that the exit aborts. We make room, or refuse, before HIP sees the request. What HIP
//!   might be able to serve is never refused.
//! - Its first mapping creates the device's null stream under the pool's lock, which deadlocks with
//!   a thread that waits for an event. We create that stream first.

use std::time::{Duration, Instant};
use std::{mem, thread};

use gpushim_abi::constants::SUCCESS;
use gpushim_abi::types::Stream;
use gpushim_plan::FixState;

use super::blocks::{self, Block};
use super::claims::{Claim, note_wait};
use super::common::{MAX_WAIT, POLL_INTERVAL, announce, mebibytes, state};
use super::pool::Pool;
use crate::fixes::support::{lenders, out_of_memory};
use gpushim_abi::arguments::Allocation;
use gpushim_host::log::Level;
use gpushim_runtimes::{Call, Next};

/// The heap maps memory in pieces of this size.
const PIECE: usize = 32 << 20;
/// What it adds to each block.
const PADDING: usize = 256;

pub fn allocate(call: &Call, next: Next, pool: &Pool) -> usize {
    let Some(stream) = call.stream() else { return next.call(call) };
    let Allocation { size, .. } = call.arguments();
    let may_act = state(pool.runtime) == FixState::Applied;
    // The outlook's claim lasts until HIP has taken the memory.
    match (Request { pool, stream, size, may_act }).prepare() {
        Some(Outlook { may_fit: false, .. }) if may_act => out_of_memory::refuse(call),
        // `hip-pool-reuse` then asks again, on the stream that has the block.
        Some(Outlook { needs_a_loan: true, .. })
            if may_act && lenders::are_needed(pool.runtime) =>
        {
            out_of_memory::refuse(call)
        }
        _ => next.call(call),
    }
}

struct Request<'a> {
    pool: &'a Pool,
    stream: Stream,
    size: usize,
    /// False in a dry run.
    may_act: bool,
}

struct Outlook {
    claim: Claim,
    /// False only if HIP is sure to fail.
    may_fit: bool,
    /// Whether a trim or a wait could make it more likely to fit.
    may_improve: bool,
    /// It fits only in a block that another stream has freed, and may not be done with.
    needs_a_loan: bool,
}

impl Request<'_> {
    /// `None` if HIP would not answer a question.
    fn prepare(&self) -> Option<Outlook> {
        if self.may_act {
            self.pool.create_null_stream()?;
        }
        let claim = self.claim();
        if claim.is_covered_by(self.pool.free_on_device()?) {
            return Some(Outlook { claim, may_fit: true, may_improve: false, needs_a_loan: false });
        }
        drop(claim);
        self.make_room()
    }

    /// For the most that HIP will take from the device.
    fn claim(&self) -> Claim {
        // No GPU has this much, and no sum of such claims overflows.
        let size = self.size.min(1 << 44);
        Claim::new(self.pool.device, (size + PADDING).next_multiple_of(PIECE))
    }

    #[cold]
    fn make_room(&self) -> Option<Outlook> {
        let deadline = Instant::now() + MAX_WAIT;
        let mut outlook = self.look(false)?;
        let (could_fit, could_improve) = (outlook.may_fit, outlook.may_improve);
        let mut pause = Duration::ZERO;
        while self.may_act && outlook.may_improve {
            drop(outlook);
            thread::sleep(mem::replace(&mut pause, POLL_INTERVAL));
            // Unmapping waits for the null stream, which may be waiting for this thread.
            let trimmed = self.pool.null_stream_is_idle()? && self.pool.trim().is_some();
            outlook = self.look(trimmed)?;
            let is_futile = outlook.may_fit && outlook.claim.last_wait_ran_out;
            if !outlook.may_improve || is_futile || Instant::now() >= deadline {
                note_wait(self.pool.device, outlook.may_improve);
                break;
            }
        }

        let is_rescue = !could_fit && could_improve && (outlook.may_fit || !self.may_act);
        let (level, cause) = match outlook.may_fit {
            _ if is_rescue => (Level::Warn, "held idle memory, and so had no room for"),
            false => (Level::Info, "would leak all free memory in failing to find"),
            true if could_improve => (Level::Info, "may have had no room for"),
            true => return Some(outlook),
        };
        let asked = mebibytes(self.size);
        announce(self.pool.runtime, level, format_args!("HIP's pool {cause} {asked} MiB"));
        Some(outlook)
    }

    fn look(&self, just_trimmed: bool) -> Option<Outlook> {
        let claim = self.claim();
        // In this order, memory that another thread gives back meanwhile is never missed.
        let cached = self.cached_blocks();
        let idle = self.pool.idle()?;
        let free = self.pool.free_on_device()? / PIECE * PIECE;

        let reusable =
            || cached.iter().filter(|(_, size)| blocks::is_reusable_for(*size, self.size));
        let is_ours =
            |block: &Block| [Some(block.allocated_on), block.freed_on].contains(&Some(self.stream));
        let is_sure = claim.is_covered_by(free) || reusable().any(|(block, _)| is_ours(block));
        // Mapped, and part of no block. Whether it lies where HIP will look, we cannot tell.
        let loose = idle.saturating_sub(cached.iter().map(|(_, size)| size).sum());
        let may_fit = reusable().next().is_some() || free + loose > self.size;

        // A block that a trim has left is still in use.
        let is_lent =
            |block: &Block| just_trimmed || lenders::all().any(|own| block.freed_on == Some(own));
        let needs_a_loan =
            !is_sure && free + loose <= self.size && reusable().any(|(block, _)| is_lent(block));

        let is_within_reach = free + idle >= if may_fit { claim.bytes } else { self.size };
        let has_more_to_give = !just_trimmed || !cached.is_empty() || claim.ahead > 0;
        Some(Outlook {
            claim,
            may_fit,
            needs_a_loan,
            may_improve: !is_sure && is_within_reach && has_more_to_give,
        })
    }

    /// Freed blocks, which the pool keeps whole until their stream is done with them and it is
    /// trimmed or waited for.
    fn cached_blocks(&self) -> Vec<(Block, usize)> {
        // A question about a block fails if another thread has it released at that moment.
        let had_no_error = self.pool.memory.last_error() == Some(SUCCESS);
        let cached = blocks::still_held(self.pool, true);
        if had_no_error {
            self.pool.memory.forget_error();
        }
        cached
    }
}
