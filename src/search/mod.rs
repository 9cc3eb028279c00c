//! The loader's search in this process: the model's view of it, and the real loader's word.

pub mod model;
pub mod real_loader;
