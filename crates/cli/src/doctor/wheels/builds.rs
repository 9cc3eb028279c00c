//! A framework that was built for the CPU alone, or for the other vendor's GPUs.

use gpushim_machine::libraries::file_name;
use gpushim_machine::wheels::Package;
use gpushim_plan::devices::Vendor;

use super::environment::Environment;
use super::frameworks::Framework;
use super::installer::{Pip, pin};
use super::loading::Examined;
use super::versions;
use crate::doctor::report::{Problem, Report};

/// llama.cpp's back ends that serve any vendor's GPU.
const PORTABLE: [&str; 3] = ["libggml-vulkan", "libggml-opencl", "libggml-sycl"];

pub fn check(environment: &Environment, packages: &[Examined], report: &mut Report) {
    let serves = |one: &Examined| {
        one.vendors.iter().any(|&vendor| environment.survey.machine.has(vendor))
            || one
                .package
                .libraries()
                .iter()
                .any(|f| PORTABLE.iter().any(|s| file_name(f).starts_with(s)))
    };
    let is_gpu_used = packages.iter().any(|one| one.framework.is_some() && serves(one));
    for one in packages {
        let Some(framework) = one.framework else { continue };
        let family = || packages.iter().filter(|other| other.framework == one.framework);
        let is_torch = framework == Framework::Torch;
        let wanted = environment
            .survey
            .vendors()
            .filter(|&vendor| is_torch || environment.computes_on(vendor));
        let Some(vendor) = wanted.last() else { continue };
        // conda and editable installs keep a package's libraries elsewhere, and JAX's plugin speaks
        // for jaxlib.
        if one.package.libraries().is_empty()
            && !(is_torch && has_library(environment, "libtorch_cpu.so"))
            || family().any(|other| serves(other) || other.vendors.len() > one.vendors.len())
            || is_torch && has_conda_torch_for(environment, vendor)
        {
            continue;
        }
        let (rule, own) = match one.vendors.first() {
            Some(other) => ("build-for-other-vendor", format!("{}'s", other.name())),
            None => ("build-for-cpu", "the CPU alone".to_owned()),
        };
        let mut cause = format!(
            "{} is not built for {}'s GPUs, but for {own}",
            one.package.title(),
            vendor.name()
        );
        // Many packages bring a framework for a small model, which is meant to run on the CPU.
        let front = if framework == Framework::Jax { "jax" } else { &one.package.name };
        if !is_torch && (is_gpu_used || environment.dependents(front).next().is_some()) {
            report.notes.push(cause);
            continue;
        }
        let paste = replacement(environment, one.package, framework, vendor);
        if is_torch && paste.is_none() {
            cause += match one.package.installer().as_str() {
                "conda" if vendor == Vendor::Nvidia => {
                    "; conda-forge's pytorch-gpu is, in place of pytorch-cpu"
                }
                _ => "; pytorch.org has the line that installs one that is",
            };
        }
        report.add(Problem::new(rule, cause).paste(paste.unwrap_or_default()));
    }
}

/// conda puts PyTorch's libraries in the environment's `lib`.
fn has_conda_torch_for(environment: &Environment, vendor: Vendor) -> bool {
    let library = if vendor == Vendor::Amd { "libtorch_hip.so" } else { "libtorch_cuda.so" };
    has_library(environment, library)
}

fn has_library(environment: &Environment, library: &str) -> bool {
    environment.inventory.find(|name| name == library).next().is_some()
}

/// The builds for AMD's GPUs are mostly on indexes of their own, one for each release of ROCm.
fn replacement(
    environment: &Environment,
    package: &Package,
    framework: Framework,
    vendor: Vendor,
) -> Option<String> {
    let pip = Pip::for_package(environment, package)?;
    let (cuda, version) = (environment.cuda().unwrap_or(12), &package.version);
    let with_pins =
        |wanted| [vec![wanted], versions::pins_to_keep(environment, &[package])].concat();
    let install = |wanted| pip.install("", &with_pins(wanted));
    let replace = |wanted| pip.replace(package, "", &with_pins(wanted));
    match (framework, vendor) {
        (Framework::LlamaCpp, _) => {
            let switch = if vendor == Vendor::Amd { "HIP" } else { "CUDA" };
            let flags = "--force-reinstall --no-deps --no-cache-dir --no-binary llama-cpp-python";
            Some(format!(
                "export CMAKE_ARGS=-DGGML_{switch}=on && {}",
                pip.install(flags, &[pin(package)])
            ))
        }
        (_, Vendor::Amd) | (Framework::CTranslate2 | Framework::Vllm, _) => None,
        (Framework::Torch, _) => {
            // The default build has no tag, and only `===` tells it from one that has.
            let tag = version.split_once('+').filter(|_| cfg!(target_arch = "x86_64"))?.1;
            // Any other tag is that of someone's own build.
            ["cpu", "rocm", "xpu"].iter().find(|start| tag.starts_with(*start))?;
            let untagged = |other: &Package| {
                let (release, own) = other.version.split_once('+')?;
                (own == tag && other.name.starts_with("torch"))
                    .then(|| format!("{}==={release}", other.name))
            };
            Some(pip.install(
                "",
                &environment.wheels.packages().iter().filter_map(untagged).collect::<Vec<_>>(),
            ))
        }
        (Framework::OnnxRuntime, _) => {
            Some(replace(format!("onnxruntime-gpu[cuda,cudnn]{}", framework.releases_for(cuda)?)))
        }
        (Framework::TensorFlow, _) => Some(replace(format!("tensorflow[and-cuda]=={version}"))),
        (Framework::Jax, _) => Some(install(format!(
            "jax[cuda{cuda}]=={}",
            environment.wheels.package("jax")?.version
        ))),
        (Framework::CuPy, _) => Some(replace(format!("cupy-cuda{cuda}x"))),
    }
}
