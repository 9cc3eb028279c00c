//! `HSA_OVERRIDE_GFX_VERSION`, which makes a GPU pass for another architecture.

use super::c_number::decimal_unsigned;
use super::{Access, Gpu, Lookup, Processor};
use crate::Version;
use crate::devices::OVERRIDE;

/// The release that added `HSA_OVERRIDE_GFX_VERSION_<node>`, and made 0.0.0 mean no override.
pub const PER_NODE_OVERRIDE_SINCE: Version = Version::new(6, 3);

/// The processor that the runtime takes `gpu` for. `None` if the override is malformed, which stops
/// the runtime from starting.
pub(super) fn apparent_processor(gpu: &Gpu, release: Version, env: Lookup) -> Option<Processor> {
    let per_node = release >= PER_NODE_OVERRIDE_SINCE;
    let own = own_variable(gpu, release).and_then(|name| env(&name));
    let Some(value) = own.or_else(|| env(OVERRIDE)) else {
        return Some(gpu.processor);
    };
    let named = parse(&value)?;
    let cancelled = per_node && named == Processor::new(0, 0, 0);
    Some(if cancelled { gpu.processor } else { named })
}

/// The variable that renames `gpu` alone, if the release has one.
pub(crate) fn own_variable(gpu: &Gpu, release: Version) -> Option<String> {
    let Access::Granted { runtime_node } = gpu.access else { return None };
    (release >= PER_NODE_OVERRIDE_SINCE).then(|| format!("{OVERRIDE}_{runtime_node}"))
}

/// The processor that the runtime reads in an override.
pub(crate) fn parse(value: &str) -> Option<Processor> {
    let mut fields = value.splitn(3, '.');
    let mut field = || u8::try_from(decimal_unsigned(fields.next()?)?).ok();
    let processor = Processor::new(field()?, field()?, field()?);
    (processor.major <= Processor::MAX_MAJOR).then_some(processor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_decimal_fields_may_be_padded_on_the_left() {
        for value in ["10.3.0", " 10. 3.\t0", "010.03.00", "+10.3.-0"] {
            assert_eq!(parse(value), Some(Processor::new(10, 3, 0)), "{value}");
        }
    }

    #[test]
    fn anything_else_is_malformed() {
        for value in [
            "",
            "10.3",
            "10.3.0 ",
            "10.3.0.0",
            "gfx1030",
            "9.0.a",
            "\"10.3.0\"",
            "64.0.0",
            "10.256.0",
        ] {
            assert_eq!(parse(value), None, "{value}");
        }
    }
}
