//! Every way into the library. The three doors to a vendor's function are [`exports`], [`dlsym`]
//! and [`proc_address`], and [`wiring`] gives all three the same route.

mod constructor;
mod dlopen;
mod dlsym;
mod exports;
mod first_call;
mod loads;
mod own_report;
mod proc_address;
mod sanitizer;
mod slots;
mod wiring;
