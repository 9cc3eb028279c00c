//! What the kernel's files say of the drivers. A file that cannot be read says nothing.

use std::path::Path;

use gpushim_plan::amd::{Gpu, Processor};
use gpushim_plan::triage::{DeviceFile, Gfx1151, Host};

use super::pci;
use crate::MAX_FILE_BYTES;
use crate::amd::NODES;
use crate::device_file::check_access;
use crate::libraries::file_name;
use crate::plain_file::{entries, read_start, text_start};
use crate::properties::Properties;

const SECURE_BOOT: &str =
    "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
const CONTAINER_MARKS: &str =
    ".dockerenv run/.containerenv run/systemd/container run/secrets/kubernetes.io .singularity.d";
const MAX_MOUNTS_BYTES: usize = 1 << 20;

/// Everything. `amd` are the GPUs in AMD's topology.
pub fn host(sysroot: &Path, amd: &[Gpu]) -> Host {
    let text = |file: &str| text_start(&sysroot.join(file), MAX_FILE_BYTES).trim().to_owned();
    let kernel = text("proc/sys/kernel/osrelease");
    let uvm = match check_access(&sysroot.join("dev/nvidia-uvm")) {
        Ok(()) => DeviceFile::Opens,
        Err(error) if error.raw_os_error() == Some(libc::ENOENT) => DeviceFile::Absent,
        Err(_) => DeviceFile::Refuses,
    };
    Host {
        cards: pci::cards(sysroot, &kernel),
        kernel,
        // Four bytes of attributes come before the value.
        secure_boot: read_start(&sysroot.join(SECURE_BOOT), 5)
            .is_ok_and(|bytes| bytes.get(4) == Some(&1)),
        denied_devices: denied_devices(sysroot),
        uvm,
        has_slept: text("sys/power/suspend_stats/success")
            .parse()
            .is_ok_and(|times: u32| times > 0),
        shared_memory: shared_memory(&text_start(&sysroot.join("proc/mounts"), MAX_MOUNTS_BYTES)),
        gfx1151: amd
            .iter()
            .find(|gpu| gpu.processor == Processor::new(11, 5, 1))
            .and_then(|gpu| gfx1151(sysroot, gpu)),
        is_container: CONTAINER_MARKS.split(' ').any(|mark| sysroot.join(mark).exists()),
        ..nvidia_host(sysroot)
    }
}

/// Only what it takes to judge a `libcuda`, which every CUDA program has to wait for.
pub fn nvidia_host(sysroot: &Path) -> Host {
    let text = |file: &str| text_start(&sysroot.join(file), MAX_FILE_BYTES);
    let is_release = |word: &&str| {
        word.contains('.') && word.split('.').all(|number| number.parse::<u32>().is_ok())
    };
    let release_in =
        |file| text(file).lines().next()?.split_whitespace().find(is_release).map(str::to_owned);
    Host {
        nvidia_module: release_in("proc/driver/nvidia/version")
            .or_else(|| release_in("sys/module/nvidia/version")),
        is_wsl: sysroot.join("dev/dxg").exists(),
        is_jetson: ["etc/nv_tegra_release", "dev/nvmap"]
            .iter()
            .any(|file| sysroot.join(file).exists()),
        ..Host::default()
    }
}

fn denied_devices(sysroot: &Path) -> Vec<String> {
    let is_denied = |file: &Path| {
        check_access(file).is_err_and(|error| error.raw_os_error() == Some(libc::EPERM))
    };
    let files = entries(&sysroot.join("dev"))
        .into_iter()
        .filter(|file| file_name(file).starts_with("nvidia"));
    // The names go into a line for the shell.
    let is_plain =
        |file: &Path| file_name(file).chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    files
        .filter(|file| is_plain(file) && is_denied(file))
        .map(|file| format!("/dev/{}", file_name(&file)))
        .collect()
}

fn shared_memory(mounts: &str) -> Option<u64> {
    // The last mount hides the others.
    let line = mounts.lines().rfind(|line| line.split(' ').nth(1) == Some("/dev/shm"))?;
    let size = line
        .split([' ', ','])
        .find_map(|option| option.strip_prefix("size=")?.strip_suffix('k'))?;
    // A size of zero means no limit.
    size.parse::<u64>().ok()?.checked_mul(1024).filter(|&bytes| bytes > 0)
}

fn gfx1151(sysroot: &Path, gpu: &Gpu) -> Option<Gfx1151> {
    let text = |file: &str| text_start(&sysroot.join(file), MAX_FILE_BYTES);
    let [save_area] = Properties::read(&sysroot.join(format!("{NODES}/{}/properties", gpu.node)))
        .ok()?
        .get(["cwsr_size"]);
    let firmware = text(&format!("sys/bus/pci/devices/{}/fw_version/mes_fw_version", gpu.pci));
    Some(Gfx1151 {
        is_kernel_fixed: save_area > 0,
        saves_waves: text("sys/module/amdgpu/parameters/cwsr_enable").trim() != "0",
        // The bits above hold the version of its interface.
        mes_firmware: u32::from_str_radix(firmware.trim().trim_start_matches("0x"), 16)
            .ok()
            .map(|whole| whole & 0xfff),
    })
}
