//! A `properties` file of AMD's topology, read as ROCr's libhsakmt reads it.
//!
//! Kernels and sandboxes differ in what they put there. Being stricter than the runtime would turn
//! the fixes off on a machine where programs run.

use std::path::Path;

use crate::{Cause, MAX_FILE_BYTES, plain_file};

/// Pairs of a name and a decimal number.
pub(crate) struct Properties(Vec<u8>);

impl Properties {
    pub(crate) fn read(path: &Path) -> Result<Self, Cause> {
        // The runtime reads one page, and gives its last byte to a NUL.
        Self::new(plain_file::read_start(path, MAX_FILE_BYTES - 1)?)
    }

    pub(crate) fn new(text: Vec<u8>) -> Result<Self, Cause> {
        if text.is_empty() { Err(Cause::Truncated) } else { Ok(Self(text)) }
    }

    /// The value of each of `names`. One that is missing is 0, and of two the later counts.
    pub(crate) fn get<const N: usize>(&self, names: [&str; N]) -> [u64; N] {
        let mut values = [0; N];
        let mut rest = &self.0[..];
        // The runtime ignores everything from the first pair that it cannot read.
        while let Some((name, value)) = next_pair(&mut rest) {
            if let Some(index) = names.iter().position(|wanted| wanted.as_bytes() == name) {
                values[index] = value;
            }
        }
        values
    }
}

/// What `sscanf` takes from `text` for `%s %llu`.
fn next_pair<'a>(text: &mut &'a [u8]) -> Option<(&'a [u8], u64)> {
    take_while(text, u8::is_ascii_whitespace);
    let name = take_while(text, |&byte| byte != 0 && !byte.is_ascii_whitespace());
    take_while(text, u8::is_ascii_whitespace);
    let sign = text.split_first().filter(|(sign, _)| b"+-".contains(sign)).map(|(&sign, rest)| {
        *text = rest;
        sign
    });
    let digits = take_while(text, u8::is_ascii_digit);
    let append =
        |number: u64, digit: &u8| number.checked_mul(10)?.checked_add((digit - b'0').into());
    let value = match digits.iter().try_fold(0, append) {
        Some(number) if sign == Some(b'-') => number.wrapping_neg(),
        Some(number) => number,
        None => u64::MAX,
    };
    (!digits.is_empty()).then_some((name, value))
}

fn take_while<'a>(text: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *text) = text.split_at(text.iter().take_while(|byte| wanted(byte)).count());
    taken
}
