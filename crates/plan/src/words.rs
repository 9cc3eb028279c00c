//! Lists and counts, as masks and messages spell them.

use std::fmt::Display;

/// `items` with `separator` between them.
pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// `items` as a mask lists them.
pub fn comma_list(items: impl IntoIterator<Item = impl Display>) -> String {
    join(items, ",")
}

pub fn count_of_gpus(count: usize) -> String {
    match count {
        0 => "no GPU".to_owned(),
        1 => "1 GPU".to_owned(),
        _ => format!("{count} GPUs"),
    }
}
