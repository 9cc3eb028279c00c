//! What can be wrong with one of our variables.

/// Something in the environment that the user should hear about.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Problem {
    #[error("{variable}={value:?} is not understood; the choices are {choices}")]
    NotUnderstood { variable: &'static str, value: String, choices: String },
    #[error("{variable} is not a setting and is ignored; did you mean {nearest}?")]
    NearMiss { variable: String, nearest: &'static str },
}
