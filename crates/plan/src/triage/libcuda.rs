//! Whether NVIDIA's driver library is there, and suits the kernel's module and the build.

use std::cmp::Ordering;

use super::facts::{Diagnosis, DriverLibrary, Host, Libcuda, LibcudaKind};
use crate::Fix;
use crate::devices::{Hidden, Machine};
use crate::nvidia::code::driver_for_cuda;
use crate::nvidia::{Gpu, NVML_MISMATCH};

pub(super) fn diagnose(host: &Host, machine: &Machine, libcuda: &Libcuda) -> Option<Diagnosis> {
    let Some(first) = &libcuda.first else { return absent(host, machine) };
    match (wrong_libcuda(host, machine, first), &first.kind, &libcuda.own) {
        (Some(cause), ..) => Some(in_the_way(cause, first, libcuda)),
        (_, LibcudaKind::Damaged, _) => {
            let cause = format!(
                "{} is empty or damaged. Reinstall the driver, or remove it from the image",
                first.path.display()
            );
            Some(Diagnosis::problem("no-driver-library", cause))
        }
        (_, LibcudaKind::Driver(_), Some(own)) if host.is_wsl => {
            let cause = format!(
                "{} is of a driver for Linux, and comes before WSL's {}. Uninstall that driver",
                first.path.display(),
                own.display(),
            );
            Some(Diagnosis::problem("driver-mismatch", cause))
        }
        _ => mismatch(host, machine, first, libcuda),
    }
}

fn absent(host: &Host, machine: &Machine) -> Option<Diagnosis> {
    // A container that was given no GPU has that for its one cause.
    machine
        .nvidia
        .iter()
        .find(|gpu| !matches!(gpu.barred, Some(Hidden::Withheld(_))) || !host.is_container)?;
    let problem = |cause: &str| {
        Diagnosis::problem(
            "no-driver-library",
            format!("libcuda.so.1, which comes with NVIDIA's driver, {cause}"),
        )
    };
    Some(match host.is_container {
        true => problem("is not mounted in this container, or not on its search path")
            .paste("docker run --gpus all ..."),
        false => problem(
            "is not installed. Its package may be a separate one, such as Debian's libcuda1",
        ),
    })
}

/// For a start that has failed because the library and the module do not go together.
pub fn mismatch_after_failure(host: &Host, libcuda: &Libcuda) -> Option<Diagnosis> {
    let (first, module) = (libcuda.first.as_ref()?, host.nvidia_module.as_ref()?);
    let cause = format!(
        "{} does not work with the kernel's module, of release {module}",
        first.path.display()
    );
    Some(in_the_way(cause, first, libcuda))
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
