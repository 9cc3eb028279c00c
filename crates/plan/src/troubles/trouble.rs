//! One entry of the index.

/// A cause and its cure, in Markdown.
#[derive(Debug)]
pub struct Trouble {
    /// Its names as a `rule` of `doctor --json`. None, if it is only a note or a line.
    pub rules: &'static [&'static str],
    /// The texts that the user would search for. A hang or a quiet fallback has none.
    pub errors: &'static [&'static str],
    /// What is wrong.
    pub cause: &'static str,
    /// What to do.
    pub cure: &'static str,
}
