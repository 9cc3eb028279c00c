//! Tools that compile kernels at run time. Many programs never need them, so these are only notes.

use std::env;
use std::path::{Path, PathBuf};

use gpushim_machine::libraries::file_name;
use gpushim_machine::plain_file::entries;
use gpushim_plan::devices::Vendor;
use gpushim_plan::{Version, join};

use super::environment::Environment;
use super::frameworks::Framework;
use super::installer::is_on_path;
use super::loading::Examined;

pub fn missing(environment: &Environment, packages: &[Examined]) -> Vec<String> {
    if environment.survey.vendors().next().is_none() {
        return Vec::new();
    }
    let uses_xla = |one: &&Examined| {
        matches!(one.framework, Some(Framework::Jax | Framework::TensorFlow))
            && one.vendors.contains(&Vendor::Nvidia)
            && environment.computes_on(Vendor::Nvidia)
    };
    let for_xla = packages.iter().find(uses_xla).and_then(|user| for_xla(environment, user));
    [for_triton(environment), for_xla, for_miopen(environment)].into_iter().flatten().collect()
}

fn for_triton(environment: &Environment) -> Option<String> {
    let is_triton =
        |name: &str| name.trim_start_matches("pytorch-").trim_end_matches("-rocm") == "triton";
    environment.wheels.packages().iter().find(|package| is_triton(&package.name))?;
    let has_compiler = env::var_os("CC").is_some() || is_on_path("gcc") || is_on_path("clang");
    let has_headers = environment.python.headers.join("Python.h").exists();
    let lacking = lacking([
        (has_compiler, "a C compiler (gcc)"),
        (has_headers, "Python.h (python3-dev or python3-devel)"),
    ])?;
    Some(format!("Triton, and so torch.compile, cannot build its kernels without {lacking}"))
}

fn for_xla(environment: &Environment, user: &Examined) -> Option<String> {
    let flags = env::var("XLA_FLAGS").unwrap_or_default();
    let chosen =
        flags.split_whitespace().filter_map(|flag| flag.strip_prefix("--xla_gpu_cuda_data_dir="));
    let named = ["CUDA_HOME", "CUDA_ROOT", "CUDA_DIR"].into_iter().filter_map(env::var_os);
    let usual = ["usr/local/cuda", "opt/cuda"]
        .map(|one| environment.survey.settings.sysroot.path().join(one));
    let in_wheels =
        environment.python.folders.iter().flat_map(|site| entries(&site.join("nvidia")));
    let toolkits: Vec<_> = (chosen.map(PathBuf::from).chain(named.map(PathBuf::from)))
        .chain(usual)
        .chain([environment.python.prefix.clone()])
        .chain(in_wheels)
        .collect();
    let has = |file: &str| toolkits.iter().any(|toolkit| toolkit.join(file).exists());
    // JAX has libdevice built in.
    let has_libdevice =
        user.framework == Some(Framework::Jax) || has("nvvm/libdevice/libdevice.10.bc");
    let lacking = lacking([
        (has("bin/ptxas") || is_on_path("ptxas"), "ptxas"),
        (has_libdevice, "libdevice"),
    ])?;
    let package = match user.package.cuda().unwrap_or(12) {
        13.. => "nvidia-cuda-nvcc".to_owned(),
        cuda => format!("nvidia-cuda-nvcc-cu{cuda}"),
    };
    Some(format!(
        "{} may not compile for the GPU without {lacking}, from the package {package}",
        user.package.title()
    ))
}

/// Its compiler takes the C++ headers of the newest GCC, and before ROCm 5.5 it needs some.
fn for_miopen(environment: &Environment) -> Option<String> {
    let hip = environment.inventory.hip_release()?;
    let root = environment.survey.settings.sysroot.path();
    let targets = entries(&root.join("usr/lib/gcc"));
    let release = |folder: PathBuf| file_name(&folder).parse::<u32>().ok();
    let newest = targets.iter().flat_map(|target| entries(target)).filter_map(release).max()?;
    let has_headers = Path::exists(&root.join(format!("usr/include/c++/{newest}")));
    ((Version::new(5, 3)..Version::new(5, 5)).contains(&hip) && !has_headers).then(|| {
        format!("MIOpen cannot build its kernels without GCC {newest}'s C++ headers (libstdc++-{newest}-dev)")
    })
}

fn lacking(tools: [(bool, &str); 2]) -> Option<String> {
    let names = tools.into_iter().filter(|(is_there, _)| !is_there).map(|(_, name)| name);
    Some(join(names, " and ")).filter(|list| !list.is_empty())
}
