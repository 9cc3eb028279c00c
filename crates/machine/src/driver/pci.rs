//! The GPUs on the PCI bus, whether or not a driver has them.

use std::path::Path;

use gpushim_plan::PciAddress;
use gpushim_plan::devices::Vendor;
use gpushim_plan::triage::Card;

use crate::MAX_FILE_BYTES;
use crate::libraries::file_name;
use crate::plain_file::{entries, read, text_start};

/// A kernel's list of its modules has about 1 MB.
const MAX_MODULE_LIST_BYTES: usize = 16 << 20;

/// Reading a device's vendor, class and driver does not wake it.
pub(super) fn cards(sysroot: &Path, kernel: &str) -> Vec<Card> {
    let card = |folder: &Path| {
        let field = |name| text_start(&folder.join(name), MAX_FILE_BYTES);
        let (vendor, module) = match field("vendor").trim() {
            "0x10de" => (Vendor::Nvidia, "nvidia"),
            "0x1002" => (Vendor::Amd, "amdgpu"),
            _ => return None,
        };
        // A display controller, or a processing accelerator.
        ["0x03", "0x12"].iter().find(|class| field("class").starts_with(*class))?;
        let driver = folder.join("driver").read_link().ok().map(|link| file_name(&link).to_owned());
        let has_module =
            (driver.as_deref() != Some(module)).then(|| has_module(sysroot, kernel, module));
        Some(Card {
            pci: PciAddress::parse(file_name(folder))?,
            vendor,
            driver,
            has_module: has_module.flatten(),
        })
    };
    entries(&sysroot.join("sys/bus/pci/devices")).iter().filter_map(|folder| card(folder)).collect()
}

/// How many GPUs have an IOMMU that translates their addresses, and does not just pass them on.
pub fn translated_gpus(sysroot: &Path) -> usize {
    let is_translated = |card: &&Card| {
        let group = sysroot.join(format!("sys/bus/pci/devices/{}/iommu_group/type", card.pci));
        text_start(&group, MAX_FILE_BYTES).starts_with("DMA")
    };
    cards(sysroot, "").iter().filter(is_translated).count()
}

fn has_module(sysroot: &Path, kernel: &str, module: &str) -> Option<bool> {
    let folder = sysroot.join("lib/modules").join(kernel);
    let list = read(&folder.join("modules.dep"), MAX_MODULE_LIST_BYTES).ok()?;
    let built_in = read(&folder.join("modules.builtin"), MAX_MODULE_LIST_BYTES).unwrap_or_default();
    // Debian calls NVIDIA's `nvidia-current`.
    let is_it = |line: &str| {
        let name = file_name(line.split(':').next().unwrap_or_default().as_ref());
        let name = name.split('.').next().unwrap_or_default();
        name == module
            || name
                .strip_prefix(module)
                .is_some_and(|rest| rest.starts_with("-current") || rest.starts_with("-tesla"))
    };
    Some([list, built_in].iter().any(|text| String::from_utf8_lossy(text).lines().any(is_it)))
}
