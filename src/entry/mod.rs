//! Every way into the library. The three doors to a vendor's function are [`binding`], [`dlsym`]
//! and [`proc_address`], and [`wiring`] gives all three the same route. The [`exports`] serve the
//! modules that could not be bound.

mod binding;
mod constructor;
mod dlopen;
mod dlsym;
mod exports;
mod first_call;
mod loads;
mod our_code;
mod own_report;
mod proc_address;
mod sanitizer;
mod slots;
mod wiring;
