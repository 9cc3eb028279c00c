//! A `Requires-Dist` line. Its parts stay text: only the command compares versions.

use gpushim_plan::Version;

/// What one package asks of another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    /// In its normal form.
    pub name: String,
    /// Such as `>=9.8,<10`. It may be empty.
    pub specifiers: String,
    /// Whether it holds only if the user asked for an extra.
    pub is_optional: bool,
}

impl Requirement {
    /// `None` for one that is for another operating system.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let (wanted, marker) = line.trim().split_once(';').unwrap_or((line.trim(), ""));
        let is_of_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let (name, rest) = wanted.split_at(wanted.find(|c| !is_of_name(c)).unwrap_or(wanted.len()));
        let rest = rest.rsplit(']').next().filter(|rest| !rest.contains('@')).unwrap_or_default();

        let marker = marker.to_ascii_lowercase().replace([' ', '"', '\''], "");
        let has_any = |words: &str| words.split(' ').any(|word| marker.contains(word));
        let is_for_others = has_any("==win ==darwin !=linux") && !has_any("==linux");
        (!name.is_empty() && !is_for_others).then(|| Self {
            name: normal_name(name),
            specifiers: rest.replace([' ', '(', ')'], ""),
            is_optional: has_any("extra=="),
        })
    }

    /// The oldest release that it allows, if it names one.
    pub fn lowest(&self) -> Option<Version> {
        let bound = |specifier: &str| {
            let version =
                ["==", ">=", "~="].iter().find_map(|sign| specifier.strip_prefix(sign))?;
            Version::leading(version)
                .or_else(|| Some(Version::new(version.split('.').next()?.parse().ok()?, 0)))
        };
        self.specifiers.split(',').filter_map(bound).max()
    }
}

pub(super) fn normal_name(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_in_real_wheels_gives_the_same_parts() {
        for line in [
            " nvidia-cudnn-cu12<10,>=9.8",
            "nvidia_cudnn_cu12 (<10, >=9.8) ; platform_system == \"Linux\"\r",
            "NVIDIA-cudnn-cu12[a,b] <10,>=9.8; sys_platform == 'win32' or sys_platform == 'linux'",
        ] {
            let requirement = Requirement::parse(line).unwrap();
            assert_eq!(requirement.lowest(), Some(Version::new(9, 8)));
            let (name, specifiers) = ("nvidia-cudnn-cu12".into(), "<10,>=9.8".into());
            assert_eq!(requirement, Requirement { name, specifiers, is_optional: false });
        }
    }

    #[test]
    fn markers_tell_extras_and_other_systems() {
        assert!(Requirement::parse("a ==1 ; extra == 'and-cuda'").unwrap().is_optional);
        assert_eq!(Requirement::parse("a; platform_system == \"Windows\""), None);
        assert_eq!(Requirement::parse("a @ file:///a.whl").unwrap().specifiers, "");
    }
}
