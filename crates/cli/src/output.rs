//! What the command writes.

use std::io::{self, Write};

use gpushim_plan::printable;
use serde::Serialize;

use crate::Failure;

pub fn print(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout();
    let written = stdout.write_all(bytes).and_then(|()| stdout.flush());
    written.map_err(|error| Failure::new(1, format!("cannot write the output: {error}")))
}

/// A line on stderr, after which the command goes on.
pub fn warn(line: &str) {
    _ = writeln!(io::stderr(), "gpushim: {}", printable(line));
}

/// JSON lets DEL and the C1 controls stand as they are, but some terminals obey them.
pub fn json(value: &impl Serialize) -> String {
    let mut text = String::new();
    for c in serde_json::to_string_pretty(value).expect("it is plain data").chars() {
        match c {
            '\x7f'..='\u{9f}' => text += &format!("\\u{:04x}", u32::from(c)),
            _ => text.push(c),
        }
    }
    text + "\n"
}
