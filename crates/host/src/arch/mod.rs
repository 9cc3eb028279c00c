//! All the assembly.
//!
//! Every hooked function takes only integers and pointers, so one [`Frame`] describes any call, and
//! three trampolines serve them all:
//!
//! - `divert` asks a [`Router`] where to go and jumps there. The destination sees the original
//!   return address, from which `dlsym` and `dlopen` take their meaning.
//! - `intercept` calls one of a route's handlers with the frame and the address of the next
//!   handler, and returns its result.
//! - `pass_route` jumps to a handler with the route as a third argument. It saves no frame, so it is
//!   only for functions of two words at most.

#[cfg(not(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_os = "linux",
    target_env = "gnu"
)))]
compile_error!("gpushim runs on x86-64 and aarch64 Linux with glibc");

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod screen;
mod thunk;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::mem::offset_of;

#[cfg(target_arch = "aarch64")]
use aarch64 as convention;
pub use convention::*;
use thunk::THUNKS;
pub use thunk::{THUNK_COUNT, Thunk};
#[cfg(target_arch = "x86_64")]
use x86_64 as convention;

pub use crate::{diverted, screened, slot_export};

/// The processor's numbers for the kinds of relocation that name a function or a variable.
pub struct Relocations {
    /// A pointer in static data.
    pub word: u32,
    /// The program's copy of a library's variable.
    pub copy: u32,
    /// `GLOB_DAT`: an address in the global offset table.
    pub address: u32,
    /// `JUMP_SLOT`: an entry that is only called through, and may be filled at the first call.
    pub call: u32,
}

/// The relocations that fill an import's entry.
pub const IMPORT_RELOCATIONS: [u32; 2] = [RELOCATIONS.address, RELOCATIONS.call];

/// A call's arguments, as a trampoline saved them just below those on the stack.
#[repr(C)]
pub struct Frame {
    /// The word that travels beside the arguments, in a scratch register.
    pub carried: usize,
    pub registers: [usize; ARGUMENT_REGISTERS],
    pub return_address: usize,
}

/// Returns the address to jump to, which gets the frame's words as the router left them.
pub type Router = extern "C" fn(&mut Frame) -> usize;

impl Frame {
    /// Where argument word `index` is, for a frame at the address `frame`.
    pub fn argument_address(frame: usize, index: usize) -> usize {
        match index.checked_sub(ARGUMENT_REGISTERS) {
            None => frame + offset_of!(Self, registers) + index * size_of::<usize>(),
            Some(above) => frame + size_of::<Self>() + above * size_of::<usize>(),
        }
    }

    /// Where the return address is, likewise.
    pub fn return_address_address(frame: usize) -> usize {
        frame + offset_of!(Self, return_address)
    }

    /// The destination for a router that wants the call to return `value`.
    pub fn answer(&mut self, value: usize) -> usize {
        extern "C" fn identity(value: usize) -> usize {
            value
        }
        self.registers[0] = value;
        identity as *const () as usize
    }
}

/// The trampolines know a route as a row of words: where to jump, a handler for `pass_route`, one
/// that stands in front for a while, and then the chain of its layers.
pub const SHORT_HANDLER_OFFSET: usize = size_of::<usize>();
pub const FRONT_OFFSET: usize = 2 * size_of::<usize>();
pub const CHAIN_OFFSET: usize = 3 * size_of::<usize>();
