//! NVIDIA's device files and services.

use super::facts::{DeviceFile, Diagnosis, Host};
use crate::devices::Machine;
use crate::join;

pub(super) fn diagnose(host: &Host, machine: &Machine) -> Option<Diagnosis> {
    lost_devices(host).or_else(|| uvm(host, machine))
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

/// For a start that has failed with "system not yet initialized".
pub fn fabric_after_failure() -> Diagnosis {
    let cause =
        "GPUs that NVSwitches connect need NVIDIA's fabric manager, of the driver's own release";
    Diagnosis::problem("fabric-manager", cause.to_owned())
        .paste("sudo systemctl restart nvidia-fabricmanager")
}
