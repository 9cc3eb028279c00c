//! NVIDIA's driver: its device files, and whether its library suits its module.

use std::cmp::Ordering;

use super::facts::{DeviceFile, Diagnosis, DriverLibrary, Host, Libcuda, LibcudaKind};
use crate::devices::{Machine, Vendor};
use crate::nvidia::code::driver_for_cuda;
use crate::nvidia::{Gpu, NVML_MISMATCH};
use crate::{Fix, join};

pub(super) fn diagnose(host: &Host, machine: &Machine, libcuda: &Libcuda) -> Vec<Diagnosis> {
    if !machine.has(Vendor::Nvidia) {
        return Vec::new();
    }
    let Some(first) = &libcuda.first else {
        let cause =
            "libcuda.so.1, which comes with NVIDIA's driver, is not installed or not mounted";
        return vec![
            Diagnosis::problem("no-driver-library", cause.to_owned())
                .paste("docker run --gpus all ..."),
        ];
    };
    let library = match wrong_libcuda(host, machine, first) {
        Some(cause) => Some(in_the_way(cause, first, libcuda)),
        None => mismatch(host, machine, first, libcuda),
    };
    [lost_devices(host).or_else(|| uvm(host, machine)), library].into_iter().flatten().collect()
}

/// Why `library` is known not to work. Any other stays, whatever it is.
pub fn wrong_libcuda(host: &Host, machine: &Machine, library: &DriverLibrary) -> Option<String> {
    let path = library.path.display();
    if library.kind == LibcudaKind::Stub {
        return Some(format!("{path} is NVIDIA's stub, which is only for linking"));
    }
    let LibcudaKind::Compatibility(release) = &library.kind else { return None };
    let module = host.nvidia_module.as_ref().filter(|_| !host.is_jetson)?;
    let numbers = |release: &str| -> Vec<u32> { release.split('.').flat_map(str::parse).collect() };
    let is_consumers = |name: &str| name.contains("GeForce") || name.contains("TITAN");
    let mut usable = machine.nvidia.iter().filter(|gpu| gpu.barred.is_none()).peekable();
    let only_geforces = usable.peek().is_some()
        && usable.all(|gpu| gpu.specs.name.as_deref().is_some_and(is_consumers));
    let why = match numbers(release).cmp(&numbers(module)) {
        Ordering::Less => "is older than",
        Ordering::Greater if only_geforces => "a GeForce cannot use with",
        _ => return None,
    };
    Some(format!(
        "{path} is a compatibility copy of release {release}, which {why} the kernel's {module}"
    ))
}

fn in_the_way(cause: String, first: &DriverLibrary, libcuda: &Libcuda) -> Diagnosis {
    let folder = first.path.parent().unwrap_or(&first.path).display();
    Diagnosis::problem(
        Fix::DriverLibrary.name(),
        match &libcuda.own {
            Some(own) => format!(
                "{cause}, and it comes before {}. Take {folder} off LD_LIBRARY_PATH or out of /etc/ld.so.conf.d",
                own.display(),
            ),
            None => format!(
                "{cause}, and the driver's own libcuda.so.1 is not installed or not mounted"
            ),
        },
    )
}

fn mismatch(
    host: &Host,
    machine: &Machine,
    first: &DriverLibrary,
    libcuda: &Libcuda,
) -> Option<Diagnosis> {
    const RULE: &str = "driver-mismatch";
    let reboot = |cause| Some(Diagnosis::problem(RULE, cause).paste("sudo reboot"));
    match (&first.kind, host.nvidia_module.as_ref().filter(|_| !host.is_jetson)) {
        (LibcudaKind::Driver(release), Some(module)) if release != module => {
            let cause = format!(
                "{} is of release {release}, and the kernel's module of {module}",
                first.path.display()
            );
            match &libcuda.own {
                // It may be a compatibility copy under another name, which a data-centre card can use.
                Some(own) => Some(
                    Diagnosis::problem(
                        RULE,
                        format!("{cause}. If CUDA does not start, put {} before it", own.display()),
                    )
                    .only_if(false),
                ),
                None if host.is_container => Some(Diagnosis::problem(
                    RULE,
                    format!("{cause}. Remove the driver from the image, or reboot the host"),
                )),
                None => reboot(format!("{cause}. The driver was upgraded while it was loaded")),
            }
        }
        _ if machine.nvml_failure.as_deref() == Some(NVML_MISMATCH) => {
            reboot("NVIDIA's libraries are of another release than the kernel's module".to_owned())
        }
        _ => None,
    }
}

fn lost_devices(host: &Host) -> Option<Diagnosis> {
    let files = Some(&host.denied_devices)
        .filter(|files| host.is_container && files.iter().any(|file| file.ends_with("ctl")))?;
    let cause = format!(
        "this container has {}, and may no longer open them, as happens when the host reloads \
         systemd. Restart it, and to prevent this pass each one by name",
        join(files, ", "),
    );
    let flags = join(files.iter().map(|file| format!("--device {file}")), " ");
    Some(
        Diagnosis::problem("container-lost-devices", cause)
            .paste(&format!("docker run --gpus all {flags} ...")),
    )
}

/// On a host the file is made at the first use, so that its absence proves nothing beforehand.
fn uvm(host: &Host, machine: &Machine) -> Option<Diagnosis> {
    let has_gpu_file = machine.nvidia.iter().any(|gpu| gpu.barred.is_none() && gpu.minor.is_some());
    let is_sure =
        host.uvm == DeviceFile::Refuses || host.uvm == DeviceFile::Absent && host.is_container;
    uvm_after_failure(host).filter(|_| is_sure && has_gpu_file)
}

/// For a start that has failed with "unknown error".
pub fn uvm_after_failure(host: &Host) -> Option<Diagnosis> {
    let problem =
        |cause: &str, paste| Some(Diagnosis::problem("nvidia-uvm", cause.to_owned()).paste(paste));
    match host.uvm {
        _ if host.is_wsl || host.is_jetson => None,
        DeviceFile::Absent | DeviceFile::Refuses if host.is_container => problem(
            "CUDA needs /dev/nvidia-uvm, which this container cannot open. Make it on the host, and start the container again",
            "sudo nvidia-modprobe -u -c 0  # on the host",
        ),
        DeviceFile::Absent => problem(
            "CUDA needs /dev/nvidia-uvm, which does not exist",
            "sudo nvidia-modprobe -u -c 0",
        ),
        DeviceFile::Refuses => problem(
            "CUDA needs /dev/nvidia-uvm, which this user cannot open",
            "sudo chmod a+rw /dev/nvidia-uvm",
        ),
        DeviceFile::Opens if host.has_slept => problem(
            "the machine has been suspended, which can break nvidia_uvm. Stop every CUDA program, and reload it",
            "sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm",
        ),
        DeviceFile::Opens => None,
    }
}

/// If `subject`, which uses that major version of CUDA, cannot start on `library`.
pub fn driver_too_old(
    subject: &str,
    cuda: u32,
    library: &DriverLibrary,
    machine: &Machine,
) -> Option<Diagnosis> {
    let (branch, needed) = (library.branch()?, driver_for_cuda(cuda));
    let newest = (11..cuda).rev().find(|&older| driver_for_cuda(older) <= branch);
    let instead = newest.map_or("an older CUDA".to_owned(), |older| format!("CUDA {older}"));
    let is_dropped =
        |gpu: &Gpu| gpu.capability().is_some_and(|own| own < if cuda >= 13 { 75 } else { 50 });
    let way_out = match machine.nvidia.iter().any(is_dropped) {
        true => format!(
            "A newer driver will not help, as that CUDA has dropped this GPU. Install a build for {instead}"
        ),
        false => format!("Upgrade the driver, or install a build for {instead}"),
    };
    let cause = format!(
        "{subject} uses CUDA {cuda}, which needs driver {needed} or later, and this one is {branch}. {way_out}"
    );
    (branch < needed).then(|| Diagnosis::problem("driver-too-old", cause))
}
