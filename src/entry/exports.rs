//! Our exports of the vendors' names. The loader resolves each module's imports to them, which is
//! how [`super::binding`] finds those imports. Calls come here only from a module that it could not
//! bind.

#![allow(non_snake_case)]

use std::ptr;

use gpushim_abi::Function;
use gpushim_abi::types::Kind;

use super::slots::{self, SLOTS};
use gpushim_host::arch::{Frame, slot_export};
use gpushim_host::contain;

macro_rules! export {
    (Helper $name:ident) => {};
    ($role:ident $name:ident) => {
        slot_export!($name, SLOTS, Function::$name as usize, unbound);
    };
}

macro_rules! export_all {
    ($($api:ident {
        $($role:ident $name:ident $parameters:tt $(-> $result:ty)? $(, since $since:literal)?;)*
    })*) => {
        $($(export!($role $name);)*)*
    };
}

gpushim_abi::with_tables!(export_all);

/// Where a call goes while its slot is empty.
extern "C" fn unbound(frame: &mut Frame) -> usize {
    let function = Function::ALL[frame.carried];
    let caller = frame.return_address;
    match slots::remembered(function, caller).or_else(|| contain(|| slots::bind(function, caller))?)
    {
        Some(route) => {
            frame.carried = ptr::from_ref(route) as usize;
            route.destination()
        }
        None if function.declaration().result == Kind::Int => {
            frame.answer(function.api().no_driver() as usize)
        }
        None => frame.answer(0),
    }
}
