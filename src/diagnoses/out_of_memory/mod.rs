//! Out-of-memory explains itself. Frameworks fail and retry as a matter of course, so a failure is
//! only noted. It is said if the process ends in failure before another allocation has succeeded.

mod clerk;
mod layers;
mod measure;
mod request;

pub use layers::layer;
