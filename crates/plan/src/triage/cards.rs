//! A card that its vendor's driver does not have.

use super::facts::{Card, Diagnosis, Host};
use crate::devices::{Machine, Vendor};
use crate::join;

pub(super) fn diagnose(vendor: Vendor, host: &Host, machine: &Machine) -> Vec<Diagnosis> {
    let is_served = |card: &&Card| match vendor {
        Vendor::Amd => machine.amd.iter().any(|gpu| gpu.pci.is_on_card_of(card.pci)),
        Vendor::Nvidia => card.driver.as_deref() == Some("nvidia"),
    };
    let idle: Vec<_> =
        host.cards.iter().filter(|card| card.vendor == vendor && !is_served(card)).collect();
    // With one GPU at work, another may be meant for a display or for a virtual machine. And most
    // desktops have an integrated one that nobody means to compute on.
    let has_other = machine.has(Vendor::Nvidia)
        || machine.amd.iter().any(|gpu| vendor == Vendor::Amd || !gpu.specs.integrated);
    let is_nvidia_first =
        vendor == Vendor::Amd && host.cards.iter().any(|card| card.vendor == Vendor::Nvidia);

    // One for each driver, since a machine's cards share their trouble.
    let mut found = Vec::new();
    for (index, card) in idle.iter().enumerate() {
        if idle[..index].iter().all(|earlier| earlier.driver != card.driver) {
            let places =
                idle.iter().filter(|other| other.driver == card.driver).map(|other| other.pci);
            let subject = format!("the {} card at {}", vendor.name(), join(places, ", "));
            let one = of_card(card, &subject, host);
            // A container cannot tell whether the host's card was meant for it.
            let is_problem = one.is_problem && !has_other && !is_nvidia_first && !host.is_container;
            found.push(one.only_if(is_problem));
        }
    }
    found
}

fn of_card(card: &Card, subject: &str, host: &Host) -> Diagnosis {
    let module = if card.vendor == Vendor::Amd { "amdgpu" } else { "nvidia" };
    let problem = |rule, cause| Diagnosis::problem(rule, format!("{subject} {cause}"));
    let (rule, state) = match card.driver.as_deref() {
        None => ("no-driver", "has no driver".to_owned()),
        Some(other @ ("vfio-pci" | "pci-stub" | "pciback")) => {
            return problem("wrong-driver", format!("is given to {other}, for a virtual machine"))
                .only_if(false);
        }
        Some("radeon") => {
            return problem(
                "wrong-driver",
                "has the radeon driver, and is too old for ROCm".to_owned(),
            )
            .only_if(false);
        }
        Some("amdgpu") => {
            let cause = "has amdgpu, which offers no compute node for it. The kernel or the firmware may be \
                         too old for the card: `sudo dmesg | grep -i kfd` says why";
            return problem("no-compute-node", cause.to_owned());
        }
        Some(other) => {
            ("wrong-driver", format!("has the {other} driver, which cannot compute with it"))
        }
    };
    let kernel = &host.kernel;
    match (card.has_module, &card.driver) {
        (Some(false), _) => problem(
            rule,
            format!(
                "{state}, and kernel {kernel} has no {module} module. Install {}'s driver, or if it is \
             installed, build it for this kernel",
                card.vendor.name(),
            ),
        ),
        (_, driver) if host.secure_boot => problem(
            rule,
            format!(
                "{state}. Secure Boot is on, so the {module} module loads only if it is signed with an \
             enrolled key{}",
                driver
                    .as_ref()
                    .map(|other| format!(", and only if {other} is blacklisted"))
                    .unwrap_or_default(),
            ),
        ),
        (_, Some(other)) => {
            problem(rule, format!("{state}. Blacklist {other}, rebuild the initramfs and reboot"))
        }
        (_, None) => {
            problem(rule, format!("{state}: the {module} module is not loaded, or has refused it"))
                .paste(&format!("sudo modprobe {module}; sudo dmesg | tail"))
        }
    }
}
