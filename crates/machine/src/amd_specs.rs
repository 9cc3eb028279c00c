//! An AMD GPU's memory, name and kind.
//!
//! The runtime learns the last two by questioning the render node. Opening that would wake the GPU,
//! so they come from what the kernel and libdrm publish as files.

use std::path::{Path, PathBuf};

use gpushim_plan::PciAddress;
use gpushim_plan::amd::{Access, Gpu};

use crate::amd::NODES;
use crate::properties::Properties;
use crate::{Error, sysfs};

/// It shares gfx942 with the discrete MI300X, and has no northbridge sensor.
const MI300A: u16 = 0x74a0;

const MAX_NAME_TABLE_BYTES: usize = 1 << 20;

/// Fills in the memory of each GPU, and whether it is integrated.
pub(crate) fn measure(sysroot: &Path, gpus: &mut [Gpu]) -> Result<(), Error> {
    for gpu in gpus {
        gpu.specs.memory = memory(sysroot, gpu)?;
        gpu.specs.integrated =
            gpu.processor.is_apu() || gpu.device_id == MI300A || has_northbridge(sysroot, gpu);
    }
    Ok(())
}

fn memory(sysroot: &Path, gpu: &Gpu) -> Result<Option<u64>, Error> {
    let node = sysroot.join(format!("{NODES}/{}", gpu.node));
    // The runtime reads only as many banks as the node claims, and none of a GPU that it skips.
    let runtime_needs_it = || {
        let banks = Properties::read(&node.join("properties")).map(|p| p.get(["mem_banks_count"]));
        gpu.access != Access::Withheld && !matches!(banks, Ok([0]))
    };
    let bank = node.join("mem_banks/0/properties");
    match Properties::read(&bank).map(|bank| bank.get(["size_in_bytes"])) {
        Ok([size]) => Ok((size != 0).then_some(size)),
        Err(cause) if runtime_needs_it() => Err(cause.at(&bank)),
        Err(_) => Ok(None),
    }
}

/// The kernel gives this voltage sensor to APUs alone, also to those too new for our list.
fn has_northbridge(sysroot: &Path, gpu: &Gpu) -> bool {
    let monitors = sysfs::list(&pci_folder(sysroot, gpu).join("hwmon")).unwrap_or_default();
    monitors.iter().any(|monitor| monitor.join("in1_input").exists())
}

/// Fills in the name of each GPU that libdrm's table has, or whose board carries one.
pub(crate) fn name(sysroot: &Path, gpus: &mut [Gpu]) {
    let table = |prefix| {
        let path = sysroot.join(prefix).join("share/libdrm/amdgpu.ids");
        sysfs::read_at_most(&path, MAX_NAME_TABLE_BYTES).ok()
    };
    let table = table("opt/amdgpu").or_else(|| table("usr")).unwrap_or_default();
    for gpu in gpus {
        let attribute = |name| sysfs::read(&pci_folder(sysroot, gpu).join(name)).ok();
        let listed = attribute("revision").and_then(|revision| {
            let revision = revision.trim().trim_start_matches("0x").to_ascii_uppercase();
            let key = format!("{:04X},\t{revision},\t", gpu.device_id);
            table.lines().find_map(|line| line.strip_prefix(&key)).map(str::to_owned)
        });
        let name = listed.or_else(|| attribute("product_name"));
        gpu.specs.name = name.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
    }
}

/// The partitions of an MI300 carry their number in place of a PCI function. The bus has only the
/// whole card, as function 0.
fn pci_folder(sysroot: &Path, gpu: &Gpu) -> PathBuf {
    let folder = |pci| sysroot.join(format!("sys/bus/pci/devices/{pci}"));
    match folder(gpu.pci) {
        own if gpu.pci.function == 0 || own.exists() => own,
        _ => folder(PciAddress { function: 0, ..gpu.pci }),
    }
}
