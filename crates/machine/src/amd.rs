//! AMD GPUs, from the topology that the kernel's compute driver (KFD) publishes.

use std::path::Path;

use gpushim_plan::PciAddress;
use gpushim_plan::amd::{Access, Gpu, Processor, Uuid, Xnack};

use crate::device_file::check_access;
use crate::properties::Properties;
use crate::{Cause, Error, sysfs};

pub(crate) const NODES: &str = "sys/devices/virtual/kfd/kfd/topology/nodes";
const NORETRY: &str = "sys/module/amdgpu/parameters/noretry";
const CAPABILITY_SRAMECC: u64 = 1 << 26;

/// The AMD GPUs in the kernel's order, or none if the driver is not loaded.
///
/// A GPU that a device cgroup denies is left out, since the kernel will not describe it.
///
/// # Errors
///
/// If any node cannot be read: a partial list would give the later GPUs wrong numbers.
pub fn amd_gpus(sysroot: &Path) -> Result<Vec<Gpu>, Error> {
    let nodes = sysroot.join(NODES);
    let count = sysfs::list(&nodes).map_err(|cause| cause.at(&nodes))?.len();
    let mut gpus = read_nodes(sysroot, count as u32, Properties::read)?;
    if !gpus.is_empty() {
        settle_xnack(&mut gpus, noretry(sysroot));
    }
    Ok(gpus)
}

fn read_nodes(
    sysroot: &Path,
    count: u32,
    read: fn(&Path) -> Result<Properties, Cause>,
) -> Result<Vec<Gpu>, Error> {
    let mut gpus = Vec::new();
    let mut skipped = 0;
    for node in 0..count {
        let path = sysroot.join(format!("{NODES}/{node}/properties"));
        match read(&path).and_then(|found| describe(&found, sysroot, node, node - skipped)) {
            Ok(Some(gpu)) => {
                skipped += u32::from(gpu.access == Access::Withheld);
                gpus.push(gpu);
            }
            Ok(None) => {}
            Err(Cause::Io(error)) if error.raw_os_error() == Some(libc::EPERM) => skipped += 1,
            Err(cause) => return Err(cause.at(&path)),
        }
    }
    Ok(gpus)
}

/// `None` for a node that computes nothing, or is only a CPU.
fn describe(
    properties: &Properties,
    sysroot: &Path,
    node: u32,
    runtime_node: u32,
) -> Result<Option<Gpu>, Cause> {
    let [simds, render_minor, target, device_id, domain, location, capability, unique_id] =
        properties.get([
            "simd_count",
            "drm_render_minor",
            "gfx_target_version",
            "device_id",
            "domain",
            "location_id",
            "capability",
            "unique_id",
        ]);
    // The runtime, too, keeps just the low bits of a value that is too wide.
    let (simds, render_minor, device_id) = (simds as u32, render_minor as u32, device_id as u16);
    // It is the one property that the runtime insists on.
    if render_minor == 0 && (simds != 0 || has_gpu_id(sysroot, node)) {
        return Err(Cause::Missing("drm_render_minor"));
    }
    let processor = Processor::of_chip(device_id, target as u32);
    let pci = PciAddress::from_routing_id(domain as u32, location as u16);
    Ok((simds != 0).then(|| Gpu {
        uuid: Uuid::new(unique_id),
        sramecc: capability & CAPABILITY_SRAMECC != 0,
        device_id,
        render_minor,
        access: access(sysroot, render_minor, runtime_node),
        ..Gpu::new(node, processor, pci)
    }))
}

/// Tells a GPU whose properties are damaged from a CPU, whose id is 0.
fn has_gpu_id(sysroot: &Path, node: u32) -> bool {
    let id = sysfs::read(&sysroot.join(format!("{NODES}/{node}/gpu_id")));
    id.is_ok_and(|id| id.trim() != "0")
}

fn access(sysroot: &Path, render_minor: u32, runtime_node: u32) -> Access {
    if check_access(&sysroot.join("dev/kfd")).is_err() {
        return Access::NoDriver;
    }
    let render_node = sysroot.join(format!("dev/dri/renderD{render_minor}"));
    match check_access(&render_node).map_err(|error| error.raw_os_error()) {
        Ok(()) => Access::Granted { runtime_node },
        Err(Some(libc::ENOENT | libc::EPERM)) => Access::Withheld,
        Err(_) => Access::Refused,
    }
}

/// `None` where each chip keeps its default. A sandbox that hides the parameter is no reason to
/// give up on the machine, since few people set it.
fn noretry(sysroot: &Path) -> Option<bool> {
    match sysfs::read(&sysroot.join(NORETRY)).ok()?.trim_end() {
        "-1" => None,
        value => Some(value != "0"),
    }
}

fn settle_xnack(gpus: &mut [Gpu], noretry: Option<bool>) {
    let allowed = gpus.iter().map(|gpu| Xnack::of(gpu.processor, noretry));
    let least = allowed.fold(Xnack::OnByDefault, Ord::min);
    for gpu in gpus {
        gpu.xnack = least;
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io};

    use super::*;

    /// No file that a test can make fails with EPERM, so this one supplies the reads.
    #[test]
    fn a_node_that_the_device_cgroup_denies_is_skipped() {
        let sysroot = tempfile::tempdir().unwrap();
        fs::create_dir_all(sysroot.path().join("dev/dri")).unwrap();
        for device in ["dev/kfd", "dev/dri/renderD129"] {
            fs::write(sysroot.path().join(device), "").unwrap();
        }
        let read = |path: &Path| {
            if path.ends_with("1/properties") {
                return Err(io::Error::from_raw_os_error(libc::EPERM).into());
            }
            let simds = if path.ends_with("0/properties") { 0 } else { 240 };
            Properties::new(format!("simd_count {simds}\ndrm_render_minor 129\n").into())
        };

        let gpus = read_nodes(sysroot.path(), 3, read).unwrap();
        let found: Vec<_> = gpus.iter().map(|gpu| (gpu.node, gpu.access)).collect();
        assert_eq!(found, [(2, Access::Granted { runtime_node: 1 })]);
    }
}
