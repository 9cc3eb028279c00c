//! A call's arguments, in one form for every hooked function.

use std::mem::offset_of;

pub const ARGUMENT_REGISTERS: usize = if cfg!(target_arch = "aarch64") { 8 } else { 6 };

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
