//! Which processes have a GPU's memory.
//!
//! AMD's compute driver and NVML give the host's pids, which mean nothing in a container. A render
//! node's `fdinfo` gives our own pids and sees games and desktops too, but only our own user's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process;
use std::time::Duration;

use gpushim_plan::PciAddress;
use gpushim_plan::out_of_memory::Holder;

use crate::libraries::file_name;
use crate::plain_file::{entries, text_start};
use crate::{MAX_FILE_BYTES, amd, amd_gpus, nvml};

const KFD_PROCESSES: &str = "sys/devices/virtual/kfd/kfd/proc";
/// The kernel gives its first pid namespace this number.
const HOSTS_PIDS: &str = "pid:[4026531836]";

/// What this process has on an AMD GPU. It reads only a few files.
pub fn own_on_amd(sysroot: &Path, gpu: PciAddress) -> Option<u64> {
    amd_users(sysroot, gpu, [process::id()].into(), &[process::id()]).into_values().next()
}

/// The other processes on an AMD GPU, the largest first.
pub fn others_on_amd(sysroot: &Path, gpu: PciAddress) -> Vec<Holder> {
    let pids = |folder: &str| -> Vec<u32> {
        entries(&sysroot.join(folder)).iter().filter_map(|at| file_name(at).parse().ok()).collect()
    };
    // Ours first, so that a child which has inherited our descriptors is not taken for their owner.
    let visible: Vec<_> = [process::id()].into_iter().chain(pids("proc")).collect();
    named(sysroot, amd_users(sysroot, gpu, pids(KFD_PROCESSES), &visible))
}

/// The same on one of NVIDIA's. In a container they have no pids, and may include this process.
pub fn others_on_nvidia(sysroot: &Path, gpu: PciAddress, limit: Duration) -> Option<Vec<Holder>> {
    let users = by_largest_figure(nvml::users_from_a_child(gpu, limit).ok()?);
    if sees_hosts_pids(sysroot) {
        return Some(named(sysroot, users));
    }
    Some(largest_first(users.into_values().map(|bytes| Holder { pid: None, name: None, bytes })))
}

fn sees_hosts_pids(sysroot: &Path) -> bool {
    sysroot.join("proc/self/ns/pid").read_link().is_ok_and(|link| link == Path::new(HOSTS_PIDS))
}

fn amd_users(
    sysroot: &Path,
    gpu: PciAddress,
    computing: Vec<u32>,
    visible: &[u32],
) -> BTreeMap<u32, u64> {
    let read = |path: String| text_start(&sysroot.join(path), MAX_FILE_BYTES).trim().to_owned();
    let gpus = amd_gpus(sysroot).ok().filter(|_| sees_hosts_pids(sysroot)).unwrap_or_default();
    let node = gpus.iter().find(|each| each.pci == gpu).map(|each| each.node);
    let id = node.map(|node| read(format!("{}/{node}/gpu_id", amd::NODES)));
    let from_kfd = computing.into_iter().filter_map(|pid| {
        Some((pid, read(format!("{KFD_PROCESSES}/{pid}/vram_{}", id.as_ref()?)).parse().ok()?))
    });

    let mut clients = BTreeSet::new();
    let from_fdinfo = visible.iter().filter_map(|&pid| {
        let all = render_nodes(sysroot, pid).filter_map(|path| client(&path, gpu));
        let new = all.filter(|(client, _)| clients.insert(*client)).map(|(_, bytes)| bytes);
        Some((pid, new.reduce(u64::saturating_add)?))
    });
    by_largest_figure(from_kfd.chain(from_fdinfo))
}

/// Two lists that have a process count the same memory, so they are not added.
fn by_largest_figure(figures: impl IntoIterator<Item = (u32, u64)>) -> BTreeMap<u32, u64> {
    let mut users = BTreeMap::new();
    for (pid, bytes) in figures {
        let known = users.entry(pid).or_default();
        *known = bytes.max(*known);
    }
    users
}

/// The `fdinfo` file of each GPU that a process has open.
fn render_nodes(sysroot: &Path, pid: u32) -> impl Iterator<Item = PathBuf> {
    let folder = sysroot.join(format!("proc/{pid}"));
    let is_gpu = |link: &PathBuf| link.read_link().is_ok_and(|file| file.starts_with("/dev/dri"));
    let links = entries(&folder.join("fd")).into_iter().filter(is_gpu);
    links.map(move |link| folder.join("fdinfo").join(file_name(&link)))
}

/// A client's id and its bytes, if it is one of `gpu`'s. Several descriptors can share a client.
fn client(fdinfo: &Path, gpu: PciAddress) -> Option<(u64, u64)> {
    let text = text_start(fdinfo, MAX_FILE_BYTES);
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    (PciAddress::parse(field("drm-pdev:")?)? == gpu).then_some(())?;
    let memory = field("drm-resident-vram:").or(field("drm-memory-vram:"))?;
    let (number, unit) = match memory.split_once(' ') {
        Some((number, "KiB")) => (number, 1 << 10),
        Some((number, "MiB")) => (number, 1 << 20),
        _ => (memory, 1),
    };
    Some((field("drm-client-id:")?.parse().ok()?, number.parse::<u64>().ok()?.checked_mul(unit)?))
}

fn named(sysroot: &Path, users: BTreeMap<u32, u64>) -> Vec<Holder> {
    let others = users.into_iter().filter(|&(pid, bytes)| pid != process::id() && bytes > 0);
    largest_first(others.map(|(pid, bytes)| {
        let name = text_start(&sysroot.join(format!("proc/{pid}/comm")), MAX_FILE_BYTES);
        let name = Some(name.trim_end().to_owned()).filter(|name| !name.is_empty());
        Holder { pid: Some(pid), name, bytes }
    }))
}

fn largest_first(holders: impl Iterator<Item = Holder>) -> Vec<Holder> {
    let mut holders: Vec<_> = holders.collect();
    holders.sort_by_key(|holder| std::cmp::Reverse(holder.bytes));
    holders
}
