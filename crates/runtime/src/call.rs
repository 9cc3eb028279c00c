//! A call that has reached one of our handlers.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::mem::{self, MaybeUninit};

use gpushim_abi::types::{Kind, Status, Stream};

use super::Route;
use gpushim_host::arch::{ARGUMENT_REGISTERS, Frame};

/// Returns the call's result. A C++ exception from the vendor's function unwinds through it.
pub type Handler = extern "C-unwind" fn(&Call) -> usize;

/// The most that any function in the tables takes.
const MAX_WORDS: usize = 13;

/// The trampoline's frame, and the caller's stack above it.
#[repr(C)]
pub struct Call {
    frame: Frame,
    /// Arguments as far as the function has any there. The rest is the caller's own business.
    stack: UnsafeCell<[MaybeUninit<usize>; MAX_WORDS - ARGUMENT_REGISTERS]>,
}

/// A function of so many word-sized arguments. One that takes fewer ignores the rest.
macro_rules! call_with_words {
    ($address:expr, $words:expr, $($index:literal)+) => {
        mem::transmute::<usize, unsafe extern "C-unwind" fn($(call_with_words!($index)),+) -> usize>(
            $address,
        )($($words[$index]),+)
    };
    ($index:literal) => { usize };
}

impl Call {
    /// As many words as every processor passes in registers, and as the quick ways forward carry.
    pub const FEW_WORDS: usize = 6;

    pub fn route(&self) -> &'static Route {
        // SAFETY: only a jump through a route leads to a handler, and it carries that route.
        unsafe { &*(self.frame.carried as *const Route) }
    }

    /// An argument word. Above a 32-bit argument, the bits are arbitrary.
    pub fn word(&self, index: usize) -> usize {
        match index.checked_sub(ARGUMENT_REGISTERS) {
            None => self.frame.registers[index],
            // SAFETY: the caller has put that many words on the stack.
            Some(above) if index < self.route().words => unsafe {
                (*self.stack.get())[above].assume_init()
            },
            Some(_) => 0,
        }
    }

    /// The argument word of the parameter `name`.
    pub fn argument(&self, name: &str) -> Option<usize> {
        self.route().function.word_of(name).map(|index| self.word(index))
    }

    /// The stream that the call is ordered on, in the terms of a function without a suffix.
    pub fn stream(&self) -> Option<Stream> {
        let stream = Stream(self.argument("stream")?);
        let own = stream == Stream::NULL && self.route().function.is_per_thread();
        Some(if own { Stream::PER_THREAD } else { stream })
    }

    /// What an allocation that succeeded has stored through its first argument.
    pub fn allocated(&self) -> usize {
        // SAFETY: the vendor has just written there.
        unsafe { (self.word(0) as *const usize).as_ref() }.copied().unwrap_or(0)
    }

    /// The first argument, if it is a C string.
    pub fn text(&self) -> Option<&CStr> {
        let (_, kind, _) = self.route().function.parameters().next()?;
        // SAFETY: the vendor's function asks for a C string there, for the length of the call.
        (kind == Kind::Text && self.word(0) != 0)
            .then(|| unsafe { CStr::from_ptr(self.word(0) as _) })
    }

    /// Makes the call that the caller meant to make.
    #[inline(always)]
    pub fn forward(&self) -> usize {
        // SAFETY: the target gets the caller's own words, in the same places.
        unsafe {
            match self.route() {
                route if route.words > Self::FEW_WORDS => self.forward_with(0, self.word(0)),
                route => call_with_words!(route.target, self.frame.registers, 0 1 2 3 4 5),
            }
        }
    }

    /// The same, with `value` in argument word `changed`.
    ///
    /// # Safety
    /// `value` is as valid there as what the caller passed.
    pub unsafe fn forward_with(&self, changed: usize, value: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.forward_with_all(&[(changed, value)]) }
    }

    /// The same, with several pairs of argument word and value.
    ///
    /// # Safety
    /// As for [`Self::forward_with`].
    pub unsafe fn forward_with_all(&self, changes: &[(usize, usize)]) -> usize {
        let mut words: [usize; MAX_WORDS] = std::array::from_fn(|index| self.word(index));
        for &(changed, value) in changes {
            words[changed] = value;
        }
        // SAFETY: the target gets the words that it would have got, in the same places.
        unsafe { call_with_words!(self.route().target, words, 0 1 2 3 4 5 6 7 8 9 10 11 12) }
    }

    /// The status in a call's result.
    pub fn status(result: usize) -> Status {
        result as Status
    }
}
