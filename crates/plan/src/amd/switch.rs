//! How HIP reads its own on-or-off variables.

use super::Lookup;

/// One of HIP's own switches, if the user gave it a value that HIP understands.
pub fn hip_switch(name: &str, env: Lookup) -> Option<bool> {
    match env(name)?.as_str() {
        "true" => Some(true),
        "false" => Some(false),
        other => other.trim().parse::<i32>().ok().map(|number| number != 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_hip_understands_is_a_choice() {
        let read = |value: &'static str| hip_switch("ANY", &|_| Some(value.to_owned()));
        assert_eq!(["true", "2", "0", "false"].map(read), [true, true, false, false].map(Some));
        assert_eq!(["", "TRUE", "yes"].map(read), [None; 3]);
    }
}
