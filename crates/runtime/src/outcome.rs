//! A vendor's status as a `Result`.

use std::mem::MaybeUninit;

use gpushim_abi::constants::SUCCESS;
use gpushim_abi::types::Status;

/// `Err` holds the vendor's status.
pub type Outcome<T = ()> = Result<T, Status>;

#[inline(always)]
pub fn check(status: Status) -> Outcome {
    #[cold]
    fn failed(status: Status) -> Outcome {
        Err(status)
    }
    if status == SUCCESS { Ok(()) } else { failed(status) }
}

/// What `query` stores through its pointer.
#[inline(always)]
pub fn ask<T>(query: impl FnOnce(*mut T) -> Status) -> Outcome<T> {
    let mut answer = MaybeUninit::uninit();
    check(query(answer.as_mut_ptr()))?;
    // SAFETY: a query that succeeds has stored its answer.
    Ok(unsafe { answer.assume_init() })
}
